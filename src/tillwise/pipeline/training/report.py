"""The parts of the report that every model shares: data, baselines, gate and settings."""

import math
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path

import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.models.noise import Standing, printed_standing
from tillwise.models.spec import Objective
from tillwise.pipeline.training.bundle import Record, Verdict
from tillwise.pipeline.training.extract import Extracted
from tillwise.pipeline.training.trials import best_settings
from tillwise.report.blocks import Block, Grid, Section, show
from tillwise.report.page import render

CHAMPION_SETTINGS = "champion_settings"  # the baseline that the gate adds
SYNTHETIC = "Synthetic data: this run used the made-up sample shop, and says nothing about your own."
HELD = "A person must look before this version replaces the champion."
_WORDS: dict[Standing, str] = {  # the worst standing is the one to tell
    "worse": "The baseline {} beats the model",
    "level": "The model is level with the baseline {}",
    "better": "The model beats every baseline",
}


def write_report(record: Record, folder: Path) -> None:
    job = record.job
    sections = [
        data_section(job.tables, Remarks(record.notes, record.left_out)),
        *record.sections[:1],
        Section("Against the baselines", [*standings(record), *comparisons(record)]),
        *record.sections[1:],
        *([_gate(record.verdict)] if record.verdict else []),
        *([record.sweep] if record.sweep else []),
        _settings(record),
    ]
    subtitle = f"{job.model} · {job.spec.question} · {record.evaluated_at}"
    page = render(
        job.spec.title, subtitle, record.headline, alerts(record), [s for s in sections if s.blocks]
    )
    (folder / "report.html").write_text(page, encoding="utf-8")


def alerts(record: Record) -> list[str]:
    found, verdict = [SYNTHETIC] * record.job.synthetic + record.job.alerts, record.verdict
    if verdict is None:
        return found
    if not verdict.passed:
        return [*found, " ".join(["This version failed the gate.", *verdict.reasons])]
    for reasons, tasks in groupby(verdict.failed_tasks, verdict.failed_tasks.get):
        found.append(f"It failed the gate for {' and '.join(tasks)}, and passed for the rest. {reasons}")
    return found + [" ".join([HELD, *verdict.holds])] * bool(verdict.holds)


def standings(record: Record) -> list[str]:
    """Write a sentence for each objective, which claims no lead that is within the noise."""
    return [_standing(record, objective) for objective in record.job.spec.objectives]


def _standing(record: Record, objective: Objective) -> str:
    metric = objective.metric
    own = (CHAMPION_SETTINGS, *record.ablations)
    rivals = {name: m[metric] for name, m in record.baselines.items() if metric in m and name not in own}
    if metric not in record.metrics or not rivals:
        return f"{metric} could not be measured on the test rows."
    ours = record.metrics[metric]

    def against(name: str) -> Standing:
        theirs = rivals[name]
        return printed_standing(ours, theirs, objective.lead(ours, theirs), record.noise(name, metric))

    best = min(
        rivals, key=lambda name: (list(_WORDS).index(against(name)), objective.lead(ours, rivals[name]))
    )
    return (
        f"{_WORDS[against(best)].format(best)} on {metric} ({objective.better} is better): "
        f"{show(ours)} for the model, {show(rivals[best])} for {best}."
    )


def comparisons(record: Record, most_metrics: int | None = None) -> list[Grid]:
    """Tabulate the model beside the baselines of each objective, on the metrics that they share."""
    grids = []
    for objective in record.job.spec.objectives:
        metric = objective.metric
        rows = {name: scores for name, scores in record.scores.items() if metric in scores or name == "model"}
        rivals = [scores for name, scores in rows.items() if name not in ("model", CHAMPION_SETTINGS)]
        shared = [name for name in record.metrics if any(name in scores for scores in rivals)]
        names = list(dict.fromkeys([metric, *(objective.shown_with or shared)]))[:most_metrics]
        cells = [[row, *(scores.get(name, math.nan) for name in names)] for row, scores in rows.items()]
        grids.append(Grid.of("", pd.DataFrame(cells, columns=["", *names])))
    return grids


def data_section(tables: Mapping[str, Extracted], remarks: Remarks) -> Section:
    rows = []
    for name, table in tables.items():
        later = remarks.left_out.get(name, {})
        reasons = [f"{n:,}: {why}" for why, n in [*table.left_out.items(), *later.items()] if n]
        rows.append(
            (name, table.source, table.rows_read, table.rows - sum(later.values()), "; ".join(reasons))
        )
    counts = pd.DataFrame(rows, columns=["table", "source", "rows read", "rows used", "left out"])
    blocks: list[Block] = [Grid.of("", counts)] if rows else []
    return Section(
        "The data", [*blocks, *(note for table in tables.values() for note in table.notes), *remarks.notes]
    )


def _gate(verdict: Verdict) -> Section:
    results = {True: "passed", False: "FAILED", None: "not run"}
    checks = pd.DataFrame(
        [(check.name, results[check.passed], check.reason) for check in verdict.checks],
        columns=["check", "result", "reason"],
    )
    grid = Grid.of(f"This version {'passed' if verdict.passed else 'failed'}", checks)
    return Section("The gate", [*filter(None, [verdict.advice]), *verdict.beside_champion, grid])


def _settings(record: Record) -> Section:
    job, training = record.job, record.training
    origins = {
        "you": job.given,
        "the sweep": best_settings(job, training.trials),
        "the champion": job.inherited,
    }
    rows = [
        (
            name,
            show(value) if isinstance(value, float) else str(value),
            next((origin for origin, names in origins.items() if name in names), "default"),
            job.spec.settings.model_fields[name].description,
        )
        for name, value in training.settings.items()
        if name in job.spec.settings.model_fields
    ]
    trace = f"Data fingerprint {job.fingerprint}, code {job.code_version}, trained on {training.device}."
    return Section(
        "Settings", [Grid.of("", pd.DataFrame(rows, columns=["setting", "value", "from", "meaning"])), trace]
    )
