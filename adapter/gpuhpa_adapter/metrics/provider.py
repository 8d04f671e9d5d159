"""Answers a parsed query from memory. It knows nothing of HTTP."""

from collections.abc import Callable
from dataclasses import dataclass, field

from gpuhpa_adapter.apitypes.absence import Absence, Cause
from gpuhpa_adapter.apitypes.metric_selector import MetricOptions
from gpuhpa_adapter.apitypes.resources import NODES, PODS, ResourceType
from gpuhpa_adapter.apitypes.selectors import Selector
from gpuhpa_adapter.apitypes.values import Value
from gpuhpa_adapter.cluster.state import ClusterState
from gpuhpa_adapter.metrics.parts import Question, quoted
from gpuhpa_adapter.metrics.pods import pod_values
from gpuhpa_adapter.metrics.totals import group_value, is_missed, node_value
from gpuhpa_adapter.sources.store import ReadingStore
from gpuhpa_common.catalogue import Metric

_MAX_WARNINGS = 16


@dataclass(frozen=True, slots=True)
class Query:
    resource: ResourceType
    namespace: str
    # One object's name, or a selector for several.
    which: str | Selector
    metric: Metric
    options: MetricOptions


@dataclass(slots=True)
class Answer:
    """With no values there is at least one absence. Its name is empty if nothing matched."""

    values: list[tuple[str, Value]] = field(default_factory=list)
    absences: list[tuple[str, Absence]] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Provider:
    def __init__(
        self,
        cluster: ClusterState,
        store: ReadingStore,
        warm_up: float,
        count_discarded: Callable[[str], None],
    ) -> None:
        self._cluster = cluster
        self._store = store
        self._warm_up = warm_up
        self._count_discarded = count_discarded

    def resource_named(self, spelling: str) -> ResourceType | None:
        return self._cluster.resource_named(spelling)

    def answer(self, query: Query, now: float) -> Answer:
        question = self._question(query, now)
        answer = (
            self._pods(query, question)
            if query.resource is PODS
            else self._objects(query, question)
        )
        return answer if answer.values or answer.absences else self._no_match(query)

    def answer_for_summing(self, query: Query, now: float) -> Answer:
        """Pod values that the caller adds up: all of them or none, as one missing would be a 0."""
        assert isinstance(query.which, Selector)
        pods = self._cluster.pods.select(query.namespace, query.which)
        if not pods:
            return self._no_match(query)
        values, absences = pod_values(self._question(query, now), pods)
        unheard = [(pod, absence) for pod, absence in absences if is_missed(absence, by_sum=True)]
        if unheard or not values:
            return Answer(absences=[(pod.name, absence) for pod, absence in unheard or absences])
        if query.metric.is_sum:
            devices = [part.device for each in values for part in each.parts if not part.is_share]
            if len(set(devices)) < len(devices):
                twice = Absence(Cause.SHARED, "the pods share GPUs, which a sum would count twice")
                return Answer(absences=[("", twice)])
        return Answer([(each.name, each.value) for each in values])

    def _question(self, query: Query, now: float) -> Question:
        return Question(
            query.metric,
            query.options,
            now,
            self._warm_up,
            self._cluster,
            self._store,
            self._count_discarded,
        )

    def _pods(self, query: Query, question: Question) -> Answer:
        if isinstance(query.which, Selector):
            pods = self._cluster.pods.select(query.namespace, query.which)
        else:
            pod = self._cluster.pods.get(query.namespace, query.which)
            pods = [pod] if pod else []
        values, absences = pod_values(question, pods)
        return Answer(
            [(each.name, each.value) for each in values],
            [(pod.name, absence) for pod, absence in absences],
        )

    def _objects(self, query: Query, question: Question) -> Answer:
        if isinstance(query.which, Selector):
            owners = self._cluster.owners(query.resource).select(query.namespace, query.which)
            names = sorted(owner.name for owner in owners)
        else:
            names = [query.which]
        answer = Answer()
        for name in names:
            result = self._object(query, question, name)
            if isinstance(result, Absence):
                answer.absences.append((name, result))
            elif result is not None:
                answer.values.append((name, result))
        if query.resource is NODES and self._store.duplicates:
            answer.warnings = self._duplicate_warnings(set(names), question.now)
        return answer

    def _object(self, query: Query, question: Question, name: str) -> Value | Absence | None:
        if query.resource is NODES:
            is_known = name in self._store.reports or self._cluster.has_node(name)
            return node_value(question, name) if is_known else None
        pods = self._cluster.pods_of(query.resource, query.namespace, name)
        return None if pods is None else group_value(question, pods)

    def _duplicate_warnings(self, asked: set[str], now: float) -> list[str]:
        warnings = []
        for device, nodes in self._store.duplicates.items():
            fresh = [each.node for each in self._store.also_reporting(device, "", now)]
            if len(fresh) > 1 and nodes & asked:
                text = quoted(f"{device} is reported by nodes {', '.join(fresh)}")
                warnings.append(f"{Cause.DUPLICATE_GPU}: {text}")
        return warnings[:_MAX_WARNINGS]

    def _no_match(self, query: Query) -> Answer:
        resource = query.resource
        noun = "pod" if resource is PODS else resource.kind
        if isinstance(query.which, str):
            text = f"there is no {noun} named {query.which}"
        elif resource is not PODS and not self._cluster.is_complete(resource):
            text = f"the adapter may not list {resource.qualified_name}, so ask for one by name"
        else:
            text = f"no {noun} matches the selector {str(query.which)!r}"
        return Answer(absences=[("", Absence(Cause.NO_MATCH, text))])
