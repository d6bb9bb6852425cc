"""Trains three models from one export of order lines, and sums them up on one page."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from tillwise.errors import InputError
from tillwise.files import replacing
from tillwise.pipeline import runner
from tillwise.pipeline.config.request import TrainRequest
from tillwise.pipeline.config.shop import QUESTION, SHOP
from tillwise.pipeline.runs import close_owned
from tillwise.pipeline.training.report import alerts
from tillwise.pipeline.training.workbook import workbook_notes
from tillwise.progress import Progress
from tillwise.report import markdown
from tillwise.report.blocks import Block, Link, Section
from tillwise.report.page import render
from tillwise.tracking.runs import DESCRIPTION, Run


class Outcome(BaseModel):
    """What became of one model. Without a version, `lines` say why."""

    model: str
    title: str
    lines: list[str]
    job: str | None = None  # its URI
    version: int | None = None
    awaits_approval: bool = False
    report_url: str = ""  # in MLflow
    report_location: str = ""  # without a server, where that is possible


def train(request: TrainRequest, owner: str, progress: Progress, out: Path | None = None) -> Outcome:
    """Train one model. An export that is no use for it, as one with no returns, must not stop the others."""
    title, folder = request.spec.title, out and out / request.model
    try:
        registered = runner.run(request, folder, progress, owner)
    except InputError as error:
        close_owned(owner, "FAILED", str(error), request.model)
        return Outcome(
            model=request.model, title=title, lines=["It was not trained.", *str(error).splitlines()]
        )
    record, run = registered.record, registered.run
    return Outcome(
        model=request.model,
        title=title,
        lines=[*alerts(record), record.headline, registered.standing, *workbook_notes(folder)],
        job=record.job.uri,
        version=registered.version.number,
        awaits_approval=registered.awaits_approval,
        report_url=run.report_url,
        report_location=f"{request.model}/report.html" if out else run.report_location,
    )


def publish(outcomes: Sequence[Outcome], out: Path | None = None) -> Run:
    """Keep the page as a run of its own, and in `out`. Refuses if no model was trained."""
    if not (trained := sum(outcome.version is not None for outcome in outcomes)):
        raise InputError("\n".join(dict.fromkeys(line for each in outcomes for line in each.lines[1:])))
    sections, note = [], []
    for each in outcomes:
        blocks: list[Block] = [
            *each.lines,
            *([Link("The report", each.report_location)] if each.version else []),
        ]
        sections.append(Section(each.title, blocks))
        heading = f"[{each.title}]({each.report_url})" if each.version else each.title
        note += [f"**{heading}**", *map(markdown.literal, each.lines)]
    page = render(
        "Your shop",
        QUESTION,
        f"{trained} of {len(outcomes)} models were trained and registered.",
        [],
        sections,
    )
    # MLflow shows a page in a sandbox, whose links lead nowhere, so the run's description has them too.
    run = Run.create(SHOP, {"role": "summary", DESCRIPTION: "\n\n".join(note)})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "report.html").write_text(page, encoding="utf-8")
        run.log_folder(Path(folder))
    run.close("FINISHED")
    if out:
        with replacing(out / "report.html") as draft:
            draft.write_text(page, encoding="utf-8")
    return run
