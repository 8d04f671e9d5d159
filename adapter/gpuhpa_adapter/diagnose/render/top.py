"""The table of `gpuhpa top`."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from gpuhpa_adapter.diagnose.render.terminal import table, text
from gpuhpa_adapter.diagnose.top import Row

# Below this many columns, bars and sparklines are half as long.
_WIDE = 120


class TopTable:
    """Remembers each row's recent utilization, for the sparklines of --watch."""

    def __init__(self, subject: str, console: Console, *, namespaces: bool, history: bool) -> None:
        ascii_only = console.options.ascii_only
        self._bar_cells = 5 if console.is_terminal and console.width < _WIDE else 10
        self._history_cells = 2 * self._bar_cells
        self._full, self._empty = "#." if ascii_only else "█░"
        self._levels = "_.:-=+*#" if ascii_only else "▁▂▃▄▅▆▇█"
        self._history: dict[tuple[object, ...], deque[float | None]] = {}
        columns: list[tuple[bool, str, Callable[[Row], Text]]] = [
            (namespaces, "NAMESPACE", lambda row: text(row.namespace or "")),
            (subject == "jobs", "KIND", lambda row: text(row.kind)),
            (True, "NAME", lambda row: text(row.name)),
            (True, "GPUS", lambda row: _figure(row.gpus, "{}")),
            (subject == "nodes", "ALLOCATED", lambda row: _figure(row.allocated, "{}")),
            (True, "UTILIZATION", lambda row: self._bar(row.utilization)),
            (history, "HISTORY", lambda row: self._sparkline(self._history[_key(row)])),
            (True, "MEMORY", lambda row: self._bar(row.memory)),
            (True, "POWER", lambda row: _figure(row.power, "{:.0f} W")),
            (True, "IDLE", lambda row: _figure(row.idle_gpus, "{:.1f}")),
        ]
        self._columns = {header: cell for wanted, header, cell in columns if wanted}

    def update(self, rows: Sequence[Row]) -> Table:
        self._history = {
            _key(row): self._history.get(_key(row), deque(maxlen=self._history_cells))
            for row in rows
        }
        for row in rows:
            self._history[_key(row)].append(row.utilization)
        columns = dict(self._columns)
        if any(row.reason for row in rows):
            columns["WHY NO VALUE"] = lambda row: text(row.reason or "", "yellow")
        return table(list(columns), ([cell(row) for cell in columns.values()] for row in rows))

    def _bar(self, percent: float | None) -> Text:
        if percent is None:
            return Text("-")
        filled = round(percent / 100 * self._bar_cells)
        rest = self._empty * (self._bar_cells - filled)
        return Text.assemble((self._full * filled, "green"), (rest, "dim"), f" {percent:3.0f}%")

    def _sparkline(self, values: Iterable[float | None]) -> Text:
        top = len(self._levels) - 1
        marks = (" " if v is None else self._levels[round(v / 100 * top)] for v in values)
        return Text("".join(marks).ljust(self._history_cells), "cyan")


def _key(row: Row) -> tuple[object, ...]:
    return row.kind, row.namespace, row.name


def _figure(value: float | None, form: str) -> Text:
    return Text("-" if value is None else form.format(value))
