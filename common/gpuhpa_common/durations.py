"""Durations as users write them: 500ms, 15s, 2m, 1h30m."""

import re

_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?)(ms|s|m|h|d)"


def parse_duration(text: str) -> float:
    """Returns seconds. A bare number is refused, apart from 0, because its unit is a guess."""
    text = text.strip()
    if text == "0":
        return 0.0
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"{text!r} is not a duration; write it like 500ms, 15s or 2m")
    return sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(_PART, text))


def format_duration(seconds: float) -> str:
    """Rounded for a message; `parse_duration` reads it back."""
    if 0 < seconds < 1:
        return f"{round(seconds * 1000)}ms"
    rest = round(seconds)
    parts = []
    for unit in "dhms":
        amount, rest = divmod(rest, int(_SECONDS[unit]))
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts[:2]) or "0s"
