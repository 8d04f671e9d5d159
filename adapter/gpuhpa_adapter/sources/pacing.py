"""When streams may be dialled. Handshakes take milliseconds of CPU, and queries must go on."""

import math

from gpuhpa_common.frame import FRAME_INTERVAL

DIALS_A_SECOND = 150
# Hundreds of dead exporters keep the queue full for good, which must not keep a CA alive.
LONGEST_DEFERRAL = 300.0


class Pacer:
    def __init__(self) -> None:
        self._next_dial = 0.0
        self._next_redial = 0.0
        self.ca_removed_at = -math.inf

    def take_turn(self, now: float) -> float:
        """Seconds to wait before dialling."""
        turn = max(now, self._next_dial)
        self._next_dial = turn + 1 / DIALS_A_SECOND
        return turn - now

    def take_redial(self, now: float) -> bool:
        """Whether to close a stream from before a CA's removal now, or let it go on for a while.

        Closed all at once, or while exporters close theirs, thousands would wait to reconnect.
        """
        is_busy = self._next_dial > now + FRAME_INTERVAL
        if now < self._next_redial or (is_busy and now < self.ca_removed_at + LONGEST_DEFERRAL):
            return False
        self._next_redial = max(self._next_redial, now - FRAME_INTERVAL) + 1 / DIALS_A_SECOND
        return True
