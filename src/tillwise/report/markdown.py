"""Markdown for the Airflow and MLflow UIs, in which users' text stays text."""

import re

from tillwise.report.blocks import Grid

# What either UI would take for markup, a link, a mention, an emoji, a formula or an ellipsis.
_MARKUP = re.compile(
    r"[\\`*\[\]<>&|~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)|^[-+=]|(?<=www)\.|\.(?=\.\.)|^\d+(?=[.)](?: |$))"
)


def literal(text: str) -> str:
    """Keep text from being read as Markdown. Entities do that, as MLflow would show most backslashes."""
    return _MARKUP.sub(lambda found: "".join(f"&#{ord(c)};" for c in found[0]), " ".join(text.split()))


def table(grid: Grid) -> str:
    rule = ["---:" if numeric else "---" for numeric in grid.numeric]
    rows = [list(map(literal, row)) for row in [grid.header, *grid.rows]]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])
