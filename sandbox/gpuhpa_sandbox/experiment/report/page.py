"""The frame of a self-contained HTML page, and its small parts."""

from collections.abc import Iterable, Sequence
from html import escape

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 1220px; margin: 0 auto; padding: 8px 16px 48px; }
h2 { margin-top: 2em; border-bottom: 1px solid #ccc; }
p, li { max-width: 62em; }
.scroll { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 3px 14px; border-bottom: 1px solid #e2e2e2; text-align: right;
         white-space: nowrap; }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
small { color: #666; }
.notice { background: #fff6dd; padding: 8px 12px; }
.met { color: #00694d; } .missed { color: #b3261e; }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(290px, 1fr)); }
.charts svg { width: 100%; max-width: 500px; height: auto; }
"""


def page(title: str, body: Iterable[str]) -> str:
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,"><title>{escape(title)}</title><style>{_STYLE}</style>'
        f"</head><body><h1>{escape(title)}</h1>\n" + "\n".join(body) + "\n</body></html>\n"
    )


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are HTML."""
    head = "".join(f"<th>{escape(header)}</th>" for header in headers)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f'<div class="scroll"><table><tr>{head}</tr>{body}</table></div>'


def bullets(items: Iterable[str]) -> str:
    """Items are HTML."""
    return f"<ul>{''.join(f'<li>{item}</li>' for item in items)}</ul>"


def chart_rows(rows: Iterable[Sequence[str]]) -> str:
    return "".join(f'<div class="charts">{"".join(row)}</div>' for row in rows)


def mark(is_good: bool, text: str) -> str:
    return f'<b class="{"met" if is_good else "missed"}">{escape(text)}</b>'
