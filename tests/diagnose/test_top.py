import io

from rich.console import Console

from gpuhpa_adapter.diagnose.render.terminal import show
from gpuhpa_adapter.diagnose.render.top import TopTable
from gpuhpa_adapter.diagnose.top import Row, sort_rows


def pod(name, gpus, utilization, reason=None):
    return Row("Pod", "ml", name, gpus, gpus, utilization, 50.0, 300.0, reason)


def drawn(refreshes, encoding="utf-8", **options):
    file = io.TextIOWrapper(io.BytesIO(), encoding)
    console = Console(file=file, color_system=None, **{"width": 200} | options)
    table = TopTable("pods", console, namespaces=False, history=True)
    show(console, [table.update(rows) for rows in refreshes][-1])
    file.seek(0)
    return file.read().splitlines()


def test_idle_counts_gpus_and_an_unknown_load_is_not_idle():
    rows = [pod("unknown", 8, None), pod("busy", 8, 100), pod("small", 1, 0), pod("large", 8, 50)]
    assert [row.name for row in sort_rows(rows, "idle")] == ["large", "small", "busy", "unknown"]


def test_a_nodes_unallocated_gpus_are_not_idle():
    assert Row("Node", None, "n", allocated=2, gpus=8, utilization=12.5).idle_gpus == 1
    assert Row("Node", None, "n", allocated=None, gpus=8, utilization=12.5).idle_gpus is None


def test_an_unknown_reading_leaves_a_gap_in_the_sparkline():
    refreshes = [[pod("a", 1, load)] for load in (0, None, 100, 70)]
    assert "███████░░░  70%  ▁ █▆ " in drawn(refreshes)[1]
    assert "#######...  70%  _ #+ " in drawn(refreshes, "ascii")[1]


def test_a_row_fits_an_80_column_terminal():
    assert len(drawn([[pod("inference-84f89-d7gp7", 1, 100)]], width=80, force_terminal=True)) == 2


def test_a_reason_is_printed_as_text():
    assert r"[red]lost\x1b[2J" in drawn([[pod("a", 1, None, "[red]lost\x1b[2J")]])[1]
