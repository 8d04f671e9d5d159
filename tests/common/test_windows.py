import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuhpa_common.windows import Track


def track_of(values, period=1.0, start=1000.0):
    track = Track()
    for position, value in enumerate(values, 1):
        track.add(value, start + position * period, period)
    return track


def test_two_seconds_on_and_two_off_reads_half_over_a_minute():
    track = track_of([100 if tick // 12 % 2 else 0 for tick in range(1000)], period=1 / 6)
    mean = track.mean(60)
    assert (mean.value, mean.covered, mean.span) == (pytest.approx(50, abs=0.01), 60, 60)


def test_samples_weigh_by_their_length():
    track = Track()
    track.add(100, 1, 1)
    track.add(0, 4, 3)
    assert track.mean(5).value == 25


def test_a_gap_is_uncovered_and_holds_no_value():
    track = track_of([100, 100])
    track.add(0, 1012, 1)
    mean = track.mean(15)
    assert (round(mean.value), mean.covered, mean.span) == (67, 3, 12)


def test_a_late_sample_leaves_no_gap_unless_one_was_discarded_before_it():
    late, after_discard = track_of([10]), track_of([10])
    after_discard.skip(1002)
    for track in (late, after_discard):
        track.add(10, 1002.8, 1)
    assert (late.mean(5).covered, after_discard.mean(5).covered) == (2.8, 1.8)


def test_a_repeated_or_earlier_sample_is_ignored():
    track = track_of([10, 10])
    assert track.add(90, 1002, 1) == track.add(90, 1001.5, 1) == 0
    assert track.mean(5).value == 10


def test_a_mean_begins_no_earlier_than_asked():
    track = track_of([100, 100, 20, 20])
    mean = track.mean(60, since=1002.5)
    assert (mean.value, mean.span) == (20, 1.5)
    assert track.mean(60, since=1004) is None


def test_a_series_carries_its_age_and_ends_with_the_longest_window():
    track = track_of([5])
    assert track.series(now=1008).age == 7
    assert track.series(now=1400) is None


def test_the_first_use_is_where_the_first_busy_sample_began():
    track = track_of([50, 0, 0, 30, 30])
    assert track.first_above_zero(1001) == 1003
    assert track.first_above_zero(1005) is None


def test_a_long_run_stays_small_and_exact():
    track = track_of([77_777_777_777] * 20_000 + [0] * 40, period=1 / 6, start=3e7)
    assert len(track) < 2100
    assert track.mean(5).value == 0
    assert track_of([100] * 20_000, period=1 / 6, start=3e7).mean(300).value == 100


@given(
    st.lists(st.tuples(st.integers(0, 100), st.integers(1, 40)), min_size=1, max_size=80),
    st.sampled_from([5, 15, 60, 300]),
)
def test_means_match_a_second_by_second_count(steps, window):
    track, seconds, now = Track(), {}, 0
    for value, advance in steps:
        now += advance
        track.add(value, now, 2)
        length = advance if advance <= 4 and seconds else 2
        seconds |= dict.fromkeys(range(now - length, now), value)
    inside = [value for second, value in seconds.items() if second >= now - window]
    mean = track.mean(window)
    assert mean.covered == len(inside)
    assert math.isclose(mean.value, sum(inside) / len(inside), abs_tol=1e-3)
