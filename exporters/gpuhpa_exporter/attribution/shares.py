"""One pod's part of a device that others may use too."""

from collections import defaultdict
from dataclasses import dataclass, field

from gpuhpa_common.catalogue import UTILIZATION
from gpuhpa_common.windows import Track

# Percentage points of load that belong to no known pod, above which a window is withheld.
_MAX_UNTRACED = 3.0
_STALE_AFTER = 4.0


@dataclass
class Share:
    tracks: defaultdict[str, Track] = field(default_factory=lambda: defaultdict(Track))
    # Load that might be this pod's. Leaving such seconds out would keep only the idle ones.
    untraced: Track = field(default_factory=Track)
    # The latest obstacle to a split.
    obstacle: str | None = None

    def live_tracks(self, now: float) -> dict[str, Track]:
        return {name: it for name, it in self.tracks.items() if now - it.newest < _STALE_AFTER}

    def is_trusted(self, series: str, window: int, since: float) -> bool:
        doubt = self.untraced.mean(window, since) if series == UTILIZATION else None
        return doubt is None or doubt.value <= _MAX_UNTRACED
