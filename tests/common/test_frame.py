import contextlib
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.msgpack import decode, encode

from gpuhpa_common.frame import Mean
from gpuhpa_common.wire import (
    MAX_HOLDINGS,
    FrameError,
    FrameReader,
    decode_frame,
    encode_frame,
    pack_frame,
    pick_series,
    unpack_layout,
)
from tests.support.frames import device, frame, holding, unpack_frame

SAMPLE = frame("n1", [device("GPU-a", 87.5)], [holding("w", "GPU-a")])
WIRE = encode_frame(SAMPLE)

# Version 1 as it was first released, spelt out so that a renamed field fails here.
READINGS = {"gpu_utilization": encode([0.25, [[15, 87.5, 14.0, 15.0]]])}
GPU = {
    "id": "MIG-a",
    "memory_total": 1024,
    "parent": "GPU-a",
    "partitioned": True,
    "problem": "lost",
    "absent": {"gpu_sm_activity": "needs Hopper"},
}
HOLDING = {
    "namespace": "ml",
    "pod": "w",
    "containers": ["main"],
    "device": "MIG-a",
    "whole": {"readings": READINGS, "first_used_at": 3.0, "since_first_use": {}},
    "shared_age": 0.0,
    "own": {"readings": {}},
    "unsplit_reason": "MPS",
    "problem": "unresolved",
}
LAYOUT = {
    "devices": [GPU],
    "holdings": [HOLDING],
    "devices_problem": "no driver",
    "holdings_problem": "no kubelet",
}
FIRST_RELEASE = {
    "version": 1,
    "node": "n1",
    "wall_time": 1.0e9,
    "monotonic_time": 5.0,
    "layout": encode(LAYOUT),
    "readings": [encode(READINGS)],
}


def test_the_first_releases_frame_loses_nothing_in_either_direction():
    decoded = unpack_frame(decode_frame(encode(FIRST_RELEASE)))
    assert decode(encode_frame(decoded)[4:]) == FIRST_RELEASE


def test_a_newer_exporters_additions_are_skipped():
    longer = [0.25, [[15, 87.5, 14.0, 15.0, "new"], [900, 1.0, 900.0, 900.0]], "new"]
    readings = encode({"gpu_new": {}, "gpu_utilization": encode(longer)})
    layout = LAYOUT | {
        "devices": [GPU | {"new": [1]}],
        "holdings": [HOLDING | {"new": 1}],
        "new": 1,
    }
    additions = {"layout": encode(layout), "readings": [readings], "new": {}}
    decoded = decode_frame(encode(FIRST_RELEASE | additions))
    assert unpack_layout(decoded.layout) == unpack_layout(FIRST_RELEASE["layout"])
    assert pick_series(decoded.readings[0], "gpu_utilization").means[0] == Mean(15, 87.5, 14, 15)
    assert pick_series(decoded.readings[0], "gpu_power_watts") is None


@pytest.mark.parametrize("rest", [FIRST_RELEASE, {"layout": "another shape"}])
def test_another_version_is_refused_by_name(rest):
    with pytest.raises(FrameError, match="frame version 2 and this adapter reads 1"):
        decode_frame(encode(rest | {"version": 2}))


def test_too_many_holdings_are_refused():
    crowded = frame("n1", [], [holding("w", "GPU-a")] * (MAX_HOLDINGS + 1))
    with pytest.raises(FrameError, match="the limits are"):
        unpack_layout(pack_frame(crowded).layout)


@given(st.lists(st.integers(0, 3 * len(WIRE)), max_size=8))
def test_frames_survive_being_cut_anywhere(cuts):
    stream, reader = WIRE * 3, FrameReader()
    edges = [0, *sorted(cuts), len(stream)]
    pieces = [stream[start:end] for start, end in itertools.pairwise(edges)]
    assert [unpack_frame(each) for piece in pieces for each in reader.feed(piece)] == [SAMPLE] * 3


@given(st.integers(0, len(WIRE) - 1), st.binary(min_size=1, max_size=4))
def test_damage_gives_a_frame_or_a_frame_error(position, damage):
    with contextlib.suppress(FrameError):
        for each in FrameReader().feed(WIRE[:position] + damage + WIRE[position + len(damage) :]):
            assert all(isinstance(gpu.id, str) for gpu in unpack_layout(each.layout).devices)
            for readings in each.readings:
                series = pick_series(readings, "gpu_utilization")
                assert series is None or isinstance(series.age, float)
