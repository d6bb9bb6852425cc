"""Renders the page's templates. All text is escaped, and no script runs but the page's own file."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from fastapi.responses import HTMLResponse, RedirectResponse
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markdown_it import MarkdownIt
from markupsafe import Markup

from tillwise.orchestration.airflow.page.addresses import airflow_path, page_path
from tillwise.pipeline.uploads import by_name
from tillwise.tracking.runs import DESCRIPTION

PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", "Referrer-Policy": "same-origin"}
_POLICY = (
    "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; "
    "form-action 'self'; frame-ancestors 'self'; base-uri 'none'"
)
# The pipeline's advice names the command line's options. Here there are lists and boxes.
_IN_THE_LIST = {"with": "in the list of columns", "add": "choose it in the list of columns"}
_ADVICE: dict[str, Any] = {
    r"To change one, use --column\.": "You can change them in the lists.",
    r"(Then add|To take the first, add) --column .*": "Choose it in the list of columns.",
    r"(with|add) --column ('[^']*'|\S*[^\s.,])": lambda found: _IN_THE_LIST[found[1]],
    r"choose one, as in .*, or with the setting sheet": "name one in the setting sheet",
    r"Give a source for (.+?) too, as in --input .*": r"Upload \1 too.",
    r"(give|Score with) --version (\d+)": r"\1 \2 as the setting version",
    r"give one with --version": "give one as the setting version",
    r" ?`tillwise status` lists its versions, and `tillwise promote` can choose any\.": "",
}
_markdown = MarkdownIt("js-default").disable(
    "image"
)  # which treats HTML as text, and refuses scripts as links


def advice(message: str) -> str:
    for pattern, replacement in _ADVICE.items():
        message = re.sub(pattern, replacement, message)
    return by_name(message)


def markdown(text: str) -> Markup:
    # The policy allows no inline style.
    return Markup(by_name(_markdown.render(text).replace('style="text-align:right"', 'class="number"')))


def ago(moment: str | datetime) -> str:
    then = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    seconds = (datetime.now(UTC) - then).total_seconds()
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if (count := int(seconds // length)) > 0:
            return f"{count} {unit}{'s' * (count > 1)} ago"
    return "just now"


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"page": page_path, "airflow": airflow_path, "DESCRIPTION": DESCRIPTION}
_templates.filters |= {
    "advice": advice,
    "ago": ago,
    "markdown": markdown,
    "words": lambda name: name.replace("_", " ").capitalize(),
}


def render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    text = _templates.get_template(f"{template}.html").render(values)
    return HTMLResponse(text, status, PRIVATE | {"Content-Security-Policy": _POLICY})


def go_to(*parts: object) -> RedirectResponse:
    return RedirectResponse(page_path(*parts), 303)
