"""The features step. Unchanged data, data settings and code reuse its result."""

import json
from pathlib import Path

from tillwise.data.parts import Parts
from tillwise.models.contract import Features
from tillwise.pipeline.drift import profile
from tillwise.pipeline.extract import load_tables
from tillwise.pipeline.job import Job
from tillwise.progress import Progress


def build_features(job: Job, progress: Progress) -> None:
    def write(folder: Path) -> None:
        progress("Building features", 0, 1)
        tables = load_tables(job.tables, job.store)
        save_features(job.recipe.features(tables, job.data_settings), folder)
        profile(tables, {name: table.kinds for name, table in job.tables.items()}).save(folder / "profile")

    if not job.store.make(job.features_entry, write):
        progress("Reusing the features of an earlier run", 0, 1)


def job_features(job: Job) -> Features:
    with job.store.open(job.features_entry) as folder:
        return load_features(folder)


def save_features(features: Features, folder: Path) -> None:
    features.save(folder)
    remarks = {"notes": features.notes, "left_out": features.left_out}
    (folder / "remarks.json").write_text(json.dumps(remarks), encoding="utf-8")


def load_features(folder: Path) -> Features:
    parts = Parts.load(folder)
    return Features(
        parts.frames, parts.arrays, parts.facts, **json.loads((folder / "remarks.json").read_bytes())
    )
