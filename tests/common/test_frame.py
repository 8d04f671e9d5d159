import contextlib
import itertools

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhpa_common.frame import (
    MAX_HOLDINGS,
    Frame,
    FrameError,
    FrameReader,
    Mean,
    decode_frame,
    encode_frame,
    unpack_series,
)
from tests.support.frames import device, frame, holding

SAMPLE = frame("n1", [device("GPU-a", 87.5)], [holding("w", "GPU-a")])
WIRE = encode_frame(SAMPLE)

# Version 1 as it was first released, spelt out so that a renamed field fails here.
FIRST_RELEASE = {
    "version": 1,
    "node": "n1",
    "wall_time": 1.0e9,
    "monotonic_time": 5.0,
    "devices_problem": None,
    "holdings_problem": None,
    "devices": [
        {
            "id": "MIG-a",
            "readings": {"gpu_utilization": [0.25, [[15, 87.5, 14.0, 15.0]]]},
            "memory_total": 1024,
            "parent": "GPU-a",
            "partitioned": True,
            "problem": "lost",
            "absent": {"gpu_sm_activity": "needs Hopper"},
        }
    ],
    "holdings": [
        {
            "namespace": "ml",
            "pod": "w",
            "containers": ["main"],
            "device": "MIG-a",
            "whole": {"readings": {}, "first_use_age": 3.0, "since_first_use": {}},
            "shared_age": 0.0,
            "own": {"readings": {}},
            "unsplit_reason": "MPS",
            "problem": "unresolved",
        }
    ],
}


def test_the_first_releases_frame_loses_nothing_in_either_direction():
    decoded = decode_frame(msgspec.msgpack.encode(FIRST_RELEASE))
    assert msgspec.msgpack.decode(encode_frame(decoded)[4:]) == FIRST_RELEASE


def test_a_newer_exporters_additions_are_skipped():
    longer = [0.25, [[15, 87.5, 14.0, 15.0, "new"], [900, 1.0, 900.0, 900.0]], "new"]
    gpu = {"id": "GPU-a", "readings": {"gpu_utilization": longer, "gpu_new": {}}, "new": [1]}
    decoded = decode_frame(msgspec.msgpack.encode(FIRST_RELEASE | {"devices": [gpu], "new": {}}))
    series = unpack_series(decoded.devices[0].readings["gpu_utilization"])
    assert series.means[0] == Mean(15, 87.5, 14, 15)


@pytest.mark.parametrize("rest", [FIRST_RELEASE, {"devices": "another shape"}])
def test_another_version_is_refused_by_name(rest):
    with pytest.raises(FrameError, match="frame version 2 and this adapter reads 1"):
        decode_frame(msgspec.msgpack.encode(rest | {"version": 2}))


def test_too_many_holdings_are_refused():
    crowded = frame("n1", [], [holding("w", "GPU-a")] * (MAX_HOLDINGS + 1))
    with pytest.raises(FrameError, match="the limits are"):
        FrameReader().feed(encode_frame(crowded))


@given(st.lists(st.integers(0, 3 * len(WIRE)), max_size=8))
def test_frames_survive_being_cut_anywhere(cuts):
    stream, reader = WIRE * 3, FrameReader()
    edges = [0, *sorted(cuts), len(stream)]
    pieces = [stream[start:end] for start, end in itertools.pairwise(edges)]
    assert [each for piece in pieces for each in reader.feed(piece)] == [SAMPLE] * 3


@given(st.integers(0, len(WIRE) - 1), st.binary(min_size=1, max_size=4))
def test_damage_gives_a_frame_or_a_frame_error(position, damage):
    with contextlib.suppress(FrameError):
        for each in FrameReader().feed(WIRE[:position] + damage + WIRE[position + len(damage) :]):
            assert isinstance(each, Frame)
            for gpu in each.devices:
                assert all(unpack_series(packed) for packed in gpu.readings.values())
