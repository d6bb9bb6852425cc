"""The parts of the report that every model shares: data, gate and settings."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.pipeline.training.baselines import baselines_section
from tillwise.pipeline.training.bundle import Record, Verdict
from tillwise.pipeline.training.extract import Extracted
from tillwise.pipeline.training.trials import best_settings
from tillwise.report.blocks import Block, Grid, Section, show
from tillwise.report.page import render

SYNTHETIC = "Synthetic data: this run used the made-up sample shop, and says nothing about your own."
HELD = "A person must look before this version replaces the champion."


def write_report(record: Record, folder: Path) -> None:
    job = record.job
    sections = [
        data_section(job.tables, Remarks(record.notes, record.left_out)),
        *record.sections[:1],
        baselines_section(record),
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
    grid = Grid.of("Every setting", pd.DataFrame(rows, columns=["setting", "value", "from", "meaning"]))
    return Section("Settings", [replace(grid, folded=True), trace])
