import heapq
import random

import pytest

from gpuhpa_adapter.sources.pacing import DIALS_A_SECOND, LONGEST_DEFERRAL, Pacer


def test_dials_are_spread_out():
    pacer = Pacer()
    waits = [pacer.take_turn(100) for _ in range(2 * DIALS_A_SECOND + 1)]
    assert (waits[0], waits[-1]) == (0, pytest.approx(2))


def test_a_cas_removal_on_5000_nodes_leaves_none_unheard_for_long():
    """Each exporter closes its stream too, when its Secret arrives within the next minute."""
    chance, pacer, waits = random.Random(0), Pacer(), []
    pacer.ca_removed_at = 0
    frames = [(chance.random(), chance.uniform(0, 60), True) for _ in range(5000)]
    heapq.heapify(frames)
    while frames:
        now, closes_at, is_old = heapq.heappop(frames)
        if now >= closes_at:
            waits.append(pacer.take_turn(now))
        elif is_old and pacer.take_redial(now):
            waits.append(pacer.take_turn(now))
            heapq.heappush(frames, (now + waits[-1], closes_at, False))
        else:
            heapq.heappush(frames, (now + 1 if is_old else closes_at, closes_at, is_old))
    assert len(waits) > 7000
    assert max(waits) < 2


def test_a_queue_that_stays_full_does_not_put_the_redial_off_for_good():
    pacer = Pacer()
    pacer.ca_removed_at = 0
    for _ in range(10 * DIALS_A_SECOND):
        pacer.take_turn(LONGEST_DEFERRAL - 1)
    assert not pacer.take_redial(LONGEST_DEFERRAL - 1)
    assert pacer.take_redial(LONGEST_DEFERRAL)
