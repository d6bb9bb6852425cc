"""Renders sections as one HTML file that opens offline and runs no script."""

import re
from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tillwise.report.blocks import Figure, Grid, Link, Section

LEAST_SCALE = 0.68  # of a chart; any smaller and its text could not be read, so it scrolls


def render(
    title: str, subtitle: str, headline: str, alerts: Sequence[str], sections: Sequence[Section]
) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["figure"] = lambda block: isinstance(block, Figure)
    environment.tests["grid"] = lambda block: isinstance(block, Grid)
    environment.tests["link"] = lambda block: isinstance(block, Link)
    environment.filters["inline"] = lambda svg: svg[svg.index("<svg") :]
    environment.filters["least_width"] = _least_width
    environment.filters["column_kinds"] = _column_kinds
    return environment.get_template("page.html").render(
        title=title, subtitle=subtitle, headline=headline, alerts=alerts, sections=sections
    )


def _least_width(svg: str) -> int:
    width = re.search(r'<svg[^>]* width="([\d.]+)pt"', svg)
    return int(LEAST_SCALE * float(width[1])) if width else 0


def _column_kinds(grid: Grid) -> list[str]:
    """Say how each column wraps. A browser would break Chinese text after every character."""
    kinds = []
    for position, numeric in enumerate(grid.numeric):
        longest = max((len(row[position]) for row in grid.rows), default=0)
        kinds.append(
            "number" if numeric else "long" if longest > 40 else "phrase" if longest > 12 else "word"
        )
    return kinds
