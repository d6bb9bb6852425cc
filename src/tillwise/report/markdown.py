"""Markdown for the Airflow and MLflow UIs, in which users' text stays text."""

import re

from tillwise.report.blocks import Grid


def literal(text: str) -> str:
    return re.sub(r"([!-/:-@\[-`{-~])", r"\\\1", " ".join(text.split()))


def table(grid: Grid) -> str:
    rule = ["---:" if numeric else "---" for numeric in grid.numeric]
    rows = [list(map(literal, row)) for row in [grid.header, *grid.rows]]
    return "\n".join(f"| {' | '.join(row)} |" for row in [rows[0], rule, *rows[1:]])
