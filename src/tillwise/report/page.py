"""Renders sections as one HTML file that opens offline and runs no script."""

from collections.abc import Sequence
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from tillwise.report.blocks import Figure, Grid, Link, Section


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
    return environment.get_template("page.html").render(
        title=title, subtitle=subtitle, headline=headline, alerts=alerts, sections=sections
    )
