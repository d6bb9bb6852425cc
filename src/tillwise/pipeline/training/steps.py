"""The steps that call a model: features, train, study and evaluate. Each adds one entry to the store."""

import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from tillwise.data.formats.output import to_workbook
from tillwise.models.contract import Metrics, Model, Trained
from tillwise.models.kinds import dataset_class
from tillwise.models.stored import (
    Manifest,
    StoredModel,
    load_model,
    read_manifest,
    save_dataset,
    save_examples,
    save_model,
)
from tillwise.pipeline.job import Job
from tillwise.pipeline.training.bundle import WORKBOOK, Record, Training
from tillwise.pipeline.training.extract import load_tables
from tillwise.pipeline.training.profile import profile
from tillwise.pipeline.training.report import write_report
from tillwise.pipeline.training.trials import Curve, Trial, best_settings, finite
from tillwise.progress import Progress
from tillwise.settings import Settings


def build_features(job: Job, progress: Progress) -> None:
    """Make the dataset, unless an earlier run had the same rows, data settings and code."""

    def write(folder: Path) -> None:
        progress("Building features", 0, 1)
        tables = load_tables(job.tables, job.store)
        save_dataset(job.kind, dataset_class(job.kind).from_tables(tables, job.data_settings), folder)
        kinds = {name: table.kinds for name, table in job.tables.items()}
        profile(tables, kinds, job.spec).save(folder / "profile")

    if not job.store.make(job.features_entry, write):
        progress("Reusing the features of an earlier run", 0, 1)


def train(job: Job, progress: Progress, fitted: Path | None = None) -> Training:
    """Fit without the test rows, and then on all of them, unless `fitted` holds that second model already."""

    def write(folder: Path) -> None:
        trials, callbacks = _finished_trials(job), job.callbacks(progress)
        tuned = best_settings(job, trials)
        settings = job.portable(read_manifest(fitted).settings) if fitted else job.settings(tuned)
        curve: Curve = []

        def record(step: int, values: Metrics, prefix: str = "") -> None:
            curve.append((int(step), {prefix + name: value for name, value in finite(values).items()}))

        progress("Training", 0, 1)
        held_out = job.trainer.fit(settings, replace(callbacks, curve=record))
        save_model(job.kind, held_out, folder / "held_out")
        if fitted:
            shutil.copytree(fitted, folder / "model")
        else:
            progress("Refitting on all rows", 0, 1)
            refitting = replace(callbacks, curve=lambda step, values: record(step, values, "refit_"))
            _store_model(job, settings, job.trainer.refit(settings, held_out, refitting), folder / "model")
        training = Training(
            settings=settings.model_dump(mode="json"),
            device=read_manifest(folder / "model").device,
            trials=trials,
            curve=curve,
            study_cases=job.trainer.study_cases(settings),
        )
        (folder / "training.json").write_text(training.model_dump_json(), encoding="utf-8")

    job.store.make(job.entry("trained"), write)
    with job.store.open(job.entry("trained")) as folder:
        return _training(folder)


def train_on_all(job: Job, progress: Progress, folder: Path) -> None:
    """Fit the final model alone, with nothing to test it against, and store it in `folder`."""
    progress("Training", 0, 1)
    _store_model(job, job.settings(), job.trainer.fit_all(job.settings(), job.callbacks(progress)), folder)


def study(job: Job, case: int) -> None:
    """Run one of the trainer's side experiments."""

    def write(folder: Path) -> None:
        with job.store.open(job.entry("trained")) as trained:
            training, held_out = _training(trained), load_model(job.kind, trained / "held_out")
        settings = job.spec.settings(**training.settings)
        rows = job.trainer.study(settings, held_out, training.study_cases[case])
        rows.to_parquet(folder / "rows.parquet")

    job.store.make(job.entry(f"study-{case}"), write)


def evaluate(job: Job, progress: Progress) -> None:
    """Gather the test metrics, baselines and figures into a bundle."""
    from tillwise.pipeline.training.sweep_report import sweep_section  # the other steps need no Matplotlib

    def write(folder: Path) -> None:
        progress("Evaluating against the baselines", 0, 1)
        training, trained = _load_trained(job)
        evaluation = job.trainer.evaluate(trained, job.callbacks(progress))
        record = Record(
            job=job,
            training=training,
            evaluated_at=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            notes=job.dataset.remarks.notes,
            left_out=job.dataset.remarks.left_out,
            metrics=finite(evaluation.metrics),
            baselines={name: finite(metrics) for name, metrics in evaluation.baselines.items()},
            replicates=evaluation.replicates,
            checks=evaluation.checks,
            ablations=evaluation.ablations,
            headline=evaluation.headline,
            sections=evaluation.sections,
            sweep=sweep_section(job, training.trials),
        )
        record.save(folder)
        write_report(record, folder)
        evaluation.predictions.to_parquet(folder / "predictions.parquet", index=False)
        if evaluation.sheets:
            (folder / WORKBOOK).write_bytes(to_workbook(evaluation.sheets, WORKBOOK))
        with job.store.open(job.entry("trained")) as source:
            shutil.copytree(source / "model", folder / "model")

    job.store.make(job.entry("bundle"), write)


def _load_trained(job: Job) -> tuple[Training, Trained[Settings, Model]]:
    with job.store.open(job.entry("trained")) as folder:
        training = _training(folder)
        held_out, final = load_model(job.kind, folder / "held_out"), StoredModel.load(folder / "model").model
    studied = []
    for case in range(len(training.study_cases)):
        with job.store.open(job.entry(f"study-{case}")) as folder:
            studied.append(pd.read_parquet(folder / "rows.parquet"))
    rows = pd.concat(studied, ignore_index=True) if studied else pd.DataFrame()
    settings = job.spec.settings(**training.settings)
    return training, Trained(settings, held_out, final, rows)


def _store_model(job: Job, settings: Settings, final: Model, folder: Path) -> None:
    declared = {table.name: {column.name for column in table.columns} for table in job.spec.tables}
    manifest = Manifest(
        kind=job.kind,
        kind_format_version=job.spec.format_version,
        code_version=job.code_version,
        synthetic=job.synthetic,
        device=final.device,
        settings=settings.model_dump(mode="json"),
        usual={k: shown for table in job.tables.values() for k, shown in table.usual.items()}
        | {k: job.given[k] for k in ("decimal_mark", "date_order") if job.given.get(k, "auto") != "auto"},
        span_days=next((table.span_days for table in job.tables.values() if table.span_days), None),
        columns={name: dict.fromkeys(t.unmapped, "") | t.headers for name, t in job.tables.items()},
        attributes={
            name: {column: kind for column, kind in table.kinds.items() if column not in declared[name]}
            for name, table in job.tables.items()
        },
    )
    model = StoredModel(manifest, final)
    model.save(folder)
    save_examples(model, job.dataset.examples(), folder)
    with job.store.open(job.features_entry) as features:
        shutil.copytree(features / "profile", folder / "profile")


def _finished_trials(job: Job) -> list[Trial]:
    if not job.trials:
        return []
    from tillwise.pipeline.training.sweep import finished_trials  # `fit` runs where Optuna is not installed

    return finished_trials(job)


def _training(folder: Path) -> Training:
    return Training.model_validate_json((folder / "training.json").read_bytes())
