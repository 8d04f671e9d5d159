"""Profiling counters can lapse, and then read 0 under full load."""

# Lower than this, two counters that are read at slightly different times may fairly disagree.
_CLEARLY_BUSY = 20.0

LAPSED = "the profiling counters read 0 while the GPU is busy, so they have stopped"


def has_lapsed(utilization: float | None, profiled_activity: float | None) -> bool:
    return profiled_activity == 0 and utilization is not None and utilization >= _CLEARLY_BUSY
