"""The short cut for settled pods answers as the rules do."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from gpuhpa_adapter.metrics import pods
from gpuhpa_common.catalogue import METRICS
from gpuhpa_common.frame import Usage
from tests.adapter.world import WARM_UP, World, ago
from tests.support.frames import device, holding, readings

GPUS = ("GPU-a", "GPU-b", "GPU-c")
PODS = ("v", "w")
LONG_USED = Usage(first_used_at=ago(3000))
USED_LATE = Usage(None, ago(WARM_UP), readings(22))


def seldom(usual, *others):
    return st.sampled_from([usual] * 4 * len(others) + list(others))


pod_changes = st.fixed_dictionaries(
    {
        "name": st.sampled_from(PODS),
        "node": seldom("n1", "n2"),
        "age": seldom(3600, 10, WARM_UP - 5, WARM_UP + 5),
        "ready": seldom(True, False),
        "status": seldom({}, {"phase": "Succeeded"}),
        "deletionTimestamp": seldom(None, "2030-01-01T00:00:00Z"),
    }
)
holds = st.fixed_dictionaries(
    {
        "whole": seldom(LONG_USED, USED_LATE, Usage(), Usage(readings(11), ago(3000))),
        "shared_age": seldom(None, 0, 30),
        "containers": seldom(("main",), ("side",)),
        "problem": seldom(None, "unresolved"),
    }
)
holders = seldom(
    [("v", "GPU-a"), ("w", "GPU-b"), ("w", "GPU-c")],
    [("v", "GPU-a"), ("w", "GPU-a")],
    [("v", "GPU-c"), ("w", "GPU-unknown")],
)
layouts = st.tuples(holders, holds, seldom(None, "GPU-c"), seldom(None, "the GPU is lost"))
figures = st.fixed_dictionaries(
    {
        "load": seldom(40, 0, 90, 101),
        "age": seldom(0, 8, 11),
        "covered": seldom(None, 3),
    }
)
steps = st.one_of(
    st.tuples(st.just("pod"), pod_changes),
    st.tuples(st.just("layout"), layouts),
    st.tuples(st.just("frame"), figures),
    st.tuples(st.just("frame"), figures),
    st.tuples(st.just("wait"), st.sampled_from([1, 11])),
    st.tuples(st.just("twin"), st.booleans()),
)
questions = st.fixed_dictionaries(
    {
        "metric": seldom("gpu_utilization", *METRICS),
        "window": seldom(15, 5, 300),
        "whole_device": seldom(False, True),
        "container": seldom(None, "side"),
    }
)


def report(world, layout, load, **timing):
    pairs, hold, parent, problem = layout
    devices = [device(gpu, load + offset, **timing) for offset, gpu in enumerate(GPUS)]
    devices[0].parent, devices[1].problem = parent, problem
    world.report(devices, [holding(pod, gpu, **hold) for pod, gpu in pairs])


def forget_what_was_worked_out(world):
    for each in world.store.reports.values():
        each.memo.clear()
        each.layout.memo.clear()


def after(age, then, *, whole=LONG_USED, parent=None, **question):
    """Pod v, of that age, is asked about; then comes a frame with that load, and the question."""
    history = [(("pod", {"name": "v", "age": age}), {}), (("frame", {"load": then}), question)]
    return example(([("v", "GPU-a")], {"whole": whole}, parent, None), history)


@after(WARM_UP + 5, 40, whole=USED_LATE)
@after(WARM_UP + 5, 40, window=300)
@after(WARM_UP - 5, 0)
@after(3600, 40, parent="GPU-c", metric="gpu_power_watts")
@settings(max_examples=300)
@given(layouts, st.lists(st.tuples(steps, questions), min_size=4, max_size=12))
def test_it_answers_as_an_adapter_that_remembers_nothing(layout, history):
    worlds = remembering, forgetting = World(), World()
    forgetting.now = remembering.now
    for world in worlds:
        for name in PODS:
            world.pod(name)
        world.pod("twin", "n2")
        report(world, layout, 50)
    remembering.ask("pods/*")
    for (kind, step), question in history:
        layout = step if kind == "layout" else layout
        for world in worlds:
            if kind == "pod":
                world.pod(**step)
            elif kind == "wait":
                world.now += step
            elif kind == "twin":
                gpu = "GPU-a" if step else "GPU-z"
                world.report([device(gpu, 5)], [holding("twin", gpu)], node="n2")
            if kind != "wait":
                report(world, layout, **(step if kind == "frame" else {"load": 60}))
        for subject in ("pods/*", "namespaces/ml"):
            forget_what_was_worked_out(forgetting)
            assert remembering.ask(subject, **question) == forgetting.ask(subject, **question)
    assert remembering.discarded == forgetting.discarded


def test_a_settled_pod_takes_the_short_cut_and_follows_each_frame(world, monkeypatch):
    world.busy_pods([40])
    assert world.value("pods/w0") == 40
    monkeypatch.delattr(pods, "life_of")
    world.report([device("GPU-0", 70)], [holding("w0", "GPU-0")], node="n0")
    assert world.value("pods/w0") == 70


def test_updates_to_a_pod_do_not_pile_up(world):
    world.busy_pods([40])
    for _ in range(50):
        world.pod("w0", "n0")
        assert world.value("pods/w0") == 40
    assert len(world.store.reports["n0"].layout.memo) <= 3
