"""Finding room for pods: from what is free, or by cutting workers from jobs that must give way."""

import bisect
import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpuhpa_adapter.training.planner.ledger import Account, Ledger, Need, add
from gpuhpa_adapter.training.planner.view import Job


@dataclass(slots=True, eq=False)
class Holding:
    """What one job has at this point in the pass."""

    job: Job
    order: int
    needs: list[Need]
    gpus_per_worker: int
    # Where it ran as the pass began.
    nodes: set[Account]
    # Its placed workers that stay.
    kept: list[list[Account]]
    added: int = 0
    # Of those added, how many could start now.
    ready: int = 0
    # The last claim that cut it.
    cut_by: "Right | None" = None
    rankings: "list[list[Holding]]" = field(default_factory=list)

    @property
    def count(self) -> int:
        return len(self.kept) + self.added

    def rank(self) -> tuple[int, int, int]:
        """The order in which jobs give way: lowest priority, then most GPUs, then newest."""
        return self.job.priority, -len(self.kept) * self.gpus_per_worker, -self.order


class Right(NamedTuple):
    """What a claimant may take. Jobs of lower priority always yield, down to their floors."""

    claimant: str
    priority: int
    # Jobs of the same priority yield only while they keep this many GPUs.
    peers_keep: float = math.inf

    def spare_workers(self, donor: Holding) -> int:
        if donor.added or donor.job.priority > self.priority:
            return 0
        keep = donor.job.floor
        if donor.job.priority == self.priority:
            if self.peers_keep == math.inf or donor.job.key == self.claimant:
                return 0
            keep = max(keep, math.ceil(self.peers_keep / donor.gpus_per_worker))
        return len(donor.kept) - keep


class Claims:
    def __init__(self, ledger: Ledger, holdings: Sequence[Holding]) -> None:
        self._ledger = ledger
        self._donors = [each for each in holdings if len(each.kept) > each.job.floor]
        self._rankings: dict[Hashable, list[Holding]] = {}
        # For claims that failed, the least that peers kept. A like claim need not search again.
        self._hopeless: dict[Hashable, float] = {}
        self._cuts: list[tuple[Holding, list[Account], Right | None]] = []

    def claim(self, needs: Sequence[Need], right: Right | None) -> bool | None:
        """Takes room for all the pods and says whether they could start now, or returns None.

        A claim that fails changes nothing. With no `right`, only free room is taken.
        """
        taken: list[tuple[Need, Account]] = []
        ready = True
        self._cuts.clear()
        for need in needs:
            node = None if need.charges and need.exhausted_quota() else self._ledger.find_node(need)
            if node is None and right is not None:
                node = self._make_room(needs, need, right)
            if node is None:
                self._roll_back(taken)
                return None
            ready &= self._ledger.take(need, node)
            taken.append((need, node))
        return ready

    def _make_room(self, needs: Sequence[Need], need: Need, right: Right) -> Account | None:
        # Once a claim has cut workers it has passed this check, and a large gang's key is dear.
        if not self._cuts and self._hopeless.get(_key(needs, right), math.nan) <= right.peers_keep:
            return None
        node = None
        if self._free_quota(need, right):
            node = self._ledger.find_node(need) or self._free_node(need, right)
        if node is None:
            self._hopeless[_key(needs, right)] = right.peers_keep
        return node

    def _free_quota(self, need: Need, right: Right) -> bool:
        while quota := need.exhausted_quota():
            ranking = self._ranking(quota, lambda donor: _is_charged_to(donor, quota))
            donor = next((each for each in ranking if right.spare_workers(each) > 0), None)
            if donor is None:
                return False
            self._cut(donor, right)
        return True

    def _free_node(self, need: Need, right: Right) -> Account | None:
        """Clears the node that needs the shallowest cuts. A job can only lose its last workers."""
        ranking = self._ranking(need.eligible, lambda donor: _competes(donor, need))
        scarcest, wanted = (need.pool.gpus or need.requests or (("", 0),))[0]
        short: dict[Account, int] = {}
        depths: dict[Holding, int] = {}
        for donor, depth in _spare_workers(ranking, right):
            depths[donor] = depth
            # Counting one resource is enough to rule out nearly every node.
            for index, node in enumerate(donor.kept[-depth]):
                missing = short.get(node)
                if missing is None:
                    missing = wanted - node.free.get(scarcest, 0)
                short[node] = missing = missing - donor.job.worker[index].requests.get(scarcest, 0)
                if missing <= 0 and (cuts := _cuts_that_clear(node, need, depths)):
                    for each in cuts:
                        self._cut(each, right)
                    return node
        return None

    def _ranking(self, key: Hashable, belongs: Callable[[Holding], bool]) -> list[Holding]:
        if key not in self._rankings:
            ranking = self._rankings[key] = sorted(filter(belongs, self._donors), key=Holding.rank)
            for donor in ranking:
                donor.rankings.append(ranking)
        return self._rankings[key]

    def _cut(self, donor: Holding, right: Right) -> None:
        _leave_rankings(donor)
        nodes = donor.kept.pop()
        self._cuts.append((donor, nodes, donor.cut_by))
        donor.cut_by = right
        _enter_rankings(donor)
        for need, node in zip(donor.needs, nodes, strict=True):
            self._ledger.release(need, node)

    def _roll_back(self, taken: list[tuple[Need, Account]]) -> None:
        for need, node in taken:
            self._ledger.untake(need, node)
        for donor, nodes, cut_by in reversed(self._cuts):
            _leave_rankings(donor)
            donor.kept.append(nodes)
            donor.cut_by = cut_by
            _enter_rankings(donor)
            for need, node in zip(donor.needs, nodes, strict=True):
                self._ledger.release(need, node, -1)


def _key(needs: Sequence[Need], right: Right) -> Hashable:
    return right.priority, *(need.signature for need in needs)


def _spare_workers(ranking: list[Holding], right: Right) -> Iterator[tuple[Holding, int]]:
    """Within each priority: every job's last worker, then every job's last but one, and so on."""
    for priority, tier in itertools.groupby(ranking, lambda donor: donor.job.priority):
        if priority > right.priority:
            return
        donors: list[tuple[Holding, int]] = []
        for donor in tier:
            if priority == right.priority and -donor.rank()[1] <= right.peers_keep:
                break
            if (spare := right.spare_workers(donor)) > 0:
                donors.append((donor, spare))
                yield donor, 1
        depth = 2
        while donors := [(donor, spare) for donor, spare in donors if spare >= depth]:
            for donor, _ in donors:
                yield donor, depth
            depth += 1


def _cuts_that_clear(node: Account, need: Need, depths: dict[Holding, int]) -> list[Holding]:
    """A job is named once for each worker that it must lose. Empty if that would not be enough."""
    if node.position not in need.eligible or not need.may_use(node):
        return []
    trial = Account(dict(node.free), {})
    deepest: dict[Holding, int] = {}
    for donor, limit in depths.items():
        if node not in donor.nodes:
            continue
        for depth in range(1, limit + 1):
            for held, holder in zip(donor.needs, donor.kept[-depth], strict=True):
                if holder is node:
                    deepest[donor] = depth
                    add(trial.free, held.requests)
    if not trial.covers(need.requests):
        return []
    return [donor for donor, depth in deepest.items() for _ in range(depth)]


def _is_charged_to(donor: Holding, quota: Account | None) -> bool:
    return any(account is quota for need in donor.needs for account, _ in need.charges)


def _competes(donor: Holding, need: Need) -> bool:
    return any(node.position in need.eligible for node in donor.nodes)


def _leave_rankings(donor: Holding) -> None:
    for ranking in donor.rankings:
        del ranking[bisect.bisect_left(ranking, donor.rank(), key=Holding.rank)]


def _enter_rankings(donor: Holding) -> None:
    for ranking in donor.rankings:
        bisect.insort(ranking, donor, key=Holding.rank)
