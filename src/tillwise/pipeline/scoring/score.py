"""Scores a user's tables with a registered version, and writes the answer whole or not at all."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from tillwise.data.options import ReadOptions
from tillwise.data.read import Reading
from tillwise.data.sources import Source, is_database, redact
from tillwise.data.state import State
from tillwise.data.write import check_destination, write_table
from tillwise.errors import InputError
from tillwise.models.contract import Tables
from tillwise.models.own_headers import with_own_headers
from tillwise.models.scoring import Scorer
from tillwise.models.spec import Task
from tillwise.models.stored import StoredModel, choose_task, frames_of, load_example
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.config.options import MonitorOptions
from tillwise.pipeline.config.request import ScoreRequest
from tillwise.pipeline.overwrite import VERSION_COLUMN, protect_all_inputs, protect_others_file
from tillwise.pipeline.promotion.aliases import note_moves
from tillwise.pipeline.scoring import results
from tillwise.pipeline.scoring.monitoring import Findings, monitor
from tillwise.pipeline.uploads import by_name
from tillwise.progress import Progress
from tillwise.report.markdown import literal
from tillwise.settings import pick
from tillwise.tracking.registry import Registry, Version
from tillwise.tracking.runs import DESCRIPTION, Run


@dataclass(frozen=True)
class Scored:
    run: Run
    version: int
    rows: int
    out: str  # safe to show
    notes: list[str]
    findings: Findings

    def lines(self) -> list[str]:
        live = [
            f"Live accuracy of {name}: "
            + ", ".join(f"{metric} {value:.4g}" for metric, value in metrics.items())
            for name, metrics in self.findings.live.items()
        ]
        written = f"Wrote {self.rows:,} rows from version {self.version} to {self.out}"
        return [*self.notes, *self.findings.warnings, *live, written]


def resolve_version(request: ScoreRequest) -> Version:
    registry = Registry(request.model)
    note_moves(registry)
    if request.version is not None:
        return registry.version(request.version)
    if (champion := registry.champion()) is None:
        raise InputError(
            f"{request.model} has no champion. Train it, promote a version, or give one with --version."
        )
    if champion.synthetic and request.overrides.inputs:
        raise InputError(
            f"The champion of {request.model} was trained on the sample shop, so its scores for your "
            f"table would mean nothing. Train it on your data, or give --version {champion.number}."
        )
    return champion


@dataclass(frozen=True)
class Scoring:
    """One request with the version that serves it: all that scoring here and on Spark have in common."""

    request: ScoreRequest
    version: Version
    folder: Path  # the version's files
    model: StoredModel

    @classmethod
    @contextmanager
    def open(cls, request: ScoreRequest) -> Iterator[Self]:
        version = resolve_version(request)
        with Registry(request.model).files(version.number) as folder:
            model = StoredModel.load(folder).with_settings(request.overrides.settings)
            yield cls(request, version, folder, model)

    @property
    def read_options(self) -> ReadOptions:
        return pick(ReadOptions, self.request.overrides.settings)

    def read(self, task: Task, sources: Mapping[str, Source]) -> tuple[dict[str, Reading], list[str]]:
        """Read these of the task's tables, and tell what the reader has to say of them."""
        readings = self.model.read(task, sources, self.request.overrides.columns, self.read_options)
        return readings, [remark for reading in readings.values() for remark in reading.remarks]

    def open_run(self, task: Task, owner: str, **params: str) -> Run:
        tags = {"role": "scoring", "owner": owner, "task": task.name, "synthetic": self.version.synthetic}
        tags["gate"] = "failed" if self.version.caveats(task.name) else "passed"
        run = Run.create(f"{self.request.model}_score", tags)
        sources = self.request.overrides.addresses
        params |= {f"input.{name}": by_name(redact(source)) for name, source in sources.items()}
        run.log(dict(self.model.scoring_settings, version=self.version.number, task=task.name, **params), {})
        return run

    def monitor(self, run: Run, task: Task, tables: Tables, answer: pd.DataFrame | None) -> Findings:
        options = pick(MonitorOptions, self.request.overrides.settings)
        profile = State.load(self.folder / "profile")
        return monitor(self.request.model, run, self.model, profile, task, tables, answer, options)

    def close_run(
        self, run: Run, rows: int, out: str, notes: list[str], findings: Findings, page_url: str | None = None
    ) -> Scored:
        caveats = self.version.caveats(run.tags["task"])
        description = [
            *(f"**Warning.** {literal(warning)}" for warning in [*caveats, *findings.warnings]),
            f"Version {self.version.number} scored {rows:,} rows.",
        ]
        # The link comes first, because a long description is cut short.
        links = [f"[Download the scores]({page_url})"] if page_url else []
        run.tag({"version": self.version.number, DESCRIPTION: "\n\n".join([*links, *description])})
        run.log({"out": redact(out)}, {"rows_scored": rows})
        run.close("FINISHED")
        return Scored(run, self.version.number, rows, redact(out), [*caveats, *notes], findings)


def score_tables(
    request: ScoreRequest, owner: str, progress: Progress, page_url: str | None = None
) -> Scored:
    """Score in this process. With no tables, a synthetic version scores its own example.

    With `page_url`, a copy of the answer is kept for that page to offer, and MLflow's run links to it.
    """
    sources = request.overrides.inputs
    task = choose_task(request.spec, sources) if sources else request.spec.tasks[0]
    if request.out:
        check_out(request)
    with Scoring.open(request) as scoring:
        progress("Reading", 0, 1)
        if not sources and scoring.version.synthetic:
            readings = scoring.model.read(task, load_example(scoring.folder, task)[0])
            notes = ["Scored rows of the sample shop."]
        else:
            readings, notes = scoring.read(choose_task(request.spec, sources), sources)
        tables = frames_of(readings)
        answer = stamp(
            Scorer(scoring.model.model, task).score(tables, progress, notes), scoring.version.number
        )
        run = scoring.open_run(task, owner)
        out = request.out or f"{ArtifactStore().uri}/outputs/{request.model}-{run.id}.parquet"
        progress("Writing", 0, 1)
        # An SQL table is refilled only while its columns stay the same, so they must not follow the export's.
        headers = readings[task.tables[0].name].columns
        own = {} if is_database(out) else headers
        write_table(with_own_headers(answer, task, own, out.lower().endswith(".parquet")), out)
        progress("Comparing with the training data", 0, 1)
        findings = scoring.monitor(run, task, tables, answer)
        if page_url:
            version, shown = scoring.version, with_own_headers(answer, task, headers)
            results.keep(
                run.id, version.number, shown, notes, [*version.caveats(task.name), *findings.warnings]
            )
        return scoring.close_run(run, len(answer), out, notes, findings, page_url)


def check_out(request: ScoreRequest) -> None:
    assert request.out
    protect_all_inputs([request.out], request.overrides.addresses.values())
    check_destination(request.out)
    if request.unattended:
        protect_others_file(request.out)


def stamp(answer: pd.DataFrame, version: int) -> pd.DataFrame:
    return answer.assign(**{VERSION_COLUMN: version})
