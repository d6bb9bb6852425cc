"""A run as a folder: what `evaluate` hands to `register`, and what `fit` and Python's `save` write.

Every bundle has `model/`, and one that leaves the store has its dataset in `features/`. An evaluated bundle
adds `RECORD`, the `RESULTS` and any workbook. One that was only fitted has `JOB` in their place, and is
evaluated as it is registered.
"""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import pandas as pd
from pydantic import BaseModel

from tillwise.data.state import State
from tillwise.errors import DamagedError, InputError, reading_stored, refuse_newer
from tillwise.files import DRAFT_PREFIX, Files, drafting, keep_private, publish, read_files, replacing
from tillwise.models.contract import Check, Metrics
from tillwise.models.noise import Replicates, paired_margin
from tillwise.models.stored import MANIFEST, StoredModel, load_dataset, load_example
from tillwise.pipeline.job import Job
from tillwise.pipeline.training.trials import Curve, Trial
from tillwise.pipeline.training.workbook import WORKBOOK, own_workbook, place_workbook
from tillwise.report.blocks import Grid, Section

FORMAT_VERSION = 1
RECORD, JOB = "run.json", "job.json"
RESULTS = ("report.html", "metrics.json", "predictions.parquet")
CONTENTS = (RECORD, JOB, "model", "features", *RESULTS)  # first the two that mark a bundle as whole


class Verdict(BaseModel):
    checks: list[Check]
    champion: int | None  # the champion when the gate ran
    holds: list[str] = []  # why a person must look before it replaces the champion
    advice: str = ""  # one sentence: how it compares with the champion, and what to do
    beside_champion: list[Grid] = []  # the two versions' data, and their scores

    @property
    def passed(self) -> bool:
        return not any(check.passed is False and not check.only_for for check in self.checks)

    @property
    def failed_tasks(self) -> dict[str, str]:
        """The tasks that failed checks of their own, each with its reasons."""
        failed = [check for check in self.checks if check.passed is False]
        tasks = dict.fromkeys(task for check in failed for task in check.only_for)
        return {task: " ".join(check.reason for check in failed if task in check.only_for) for task in tasks}

    @property
    def reasons(self) -> list[str]:
        """Why it failed, or else all that the gate found."""
        return [check.reason for check in self.checks if self.passed or check.passed is False]


class Training(BaseModel):
    settings: dict[str, Any]
    device: str
    trials: list[Trial]
    curve: Curve
    study_cases: list[dict[str, Any]]


class Record(BaseModel):
    format_version: int = FORMAT_VERSION
    job: Job
    training: Training
    evaluated_at: str
    notes: list[str]
    left_out: dict[str, dict[str, int]]
    metrics: Metrics
    baselines: dict[str, Metrics]
    replicates: dict[str, Replicates] = {}
    checks: list[Check] = []  # the model's own
    ablations: list[str] = []
    headline: str
    sections: list[Section]
    sweep: Section | None
    verdict: Verdict | None = None

    @property
    def scores(self) -> dict[str, Metrics]:
        return {"model": self.metrics, **self.baselines}

    def noise(self, baseline: str, metric: str) -> float:
        """Give the gap to a baseline that chance could open."""
        return paired_margin(self.replicates.get("model", {}), self.replicates.get(baseline, {}), metric)

    def save(self, folder: Path) -> None:
        (folder / RECORD).write_text(self.model_dump_json(), encoding="utf-8")
        (folder / "metrics.json").write_text(json.dumps(self.scores, indent=2), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            written = json.loads((folder / RECORD).read_bytes())
        except (OSError, ValueError):
            raise InputError(
                f"{folder} is not a bundle. Give a folder made by `tillwise fit --out`, or by `save`."
            ) from None
        refuse_newer("bundle", written["format_version"], FORMAT_VERSION)
        return cls(**written)


def is_evaluated(bundle: Path) -> bool:
    return (bundle / RECORD).exists() or not (bundle / JOB).exists()


def load_job(bundle: Path) -> Job:
    if is_evaluated(bundle):
        return Record.load(bundle).job
    with opening(bundle):
        return Job.model_validate_json((bundle / JOB).read_bytes())


def copy_results(source: Path, folder: Path) -> None:
    """Copy the files that users read into an empty folder of ours."""
    for name in [*RESULTS, *[WORKBOOK] * (source / WORKBOOK).exists()]:
        shutil.copyfile(source / name, folder / name)


def publish_results(source: Path, out: Path) -> None:
    """Copy them into a user's folder, where each appears whole or not at all."""
    for name in RESULTS:
        with replacing(out / name) as draft:
            shutil.copyfile(source / name, draft)
    place_workbook(source, out)


def read_bundle(bundle: Path) -> Files:
    """Take a bundle's files into memory, and no others that share its folder."""
    files: Files = {}
    for path in (bundle / name for name in CONTENTS):
        if path.is_dir():
            files |= {f"{path.name}/{name}": data for name, data in read_files(path).items()}
        elif path.exists():
            files[path.name] = path.read_bytes()
    if workbook := own_workbook(bundle):
        files[WORKBOOK] = workbook.read_bytes()
    return files


@contextmanager
def draft_bundle(out: Path) -> Iterator[Path]:
    """Give a place to write a bundle, which then replaces any in `out`."""
    abandoned = set(out.glob(f"{DRAFT_PREFIX}*"))
    if out.is_file() or (set(out.glob("*")) - abandoned and not (out / "model" / MANIFEST).exists()):
        raise InputError(f"{out} holds other files. Give a new folder, or an earlier bundle to replace.")
    for folder in abandoned:
        shutil.rmtree(folder)
    with drafting(out) as drafts:
        yield (draft := drafts / "bundle")
        for path in draft.rglob("*"):
            keep_private(path)  # it holds the training rows
        # The mark goes first and returns last, so a half-replaced bundle is never taken for a whole one.
        for name in CONTENTS:
            if (out / name).exists():
                (out / name).rename(drafts / name)
        place_workbook(draft, out)
        for name in reversed(CONTENTS):
            if (draft / name).exists():
                publish(draft / name, out / name)


def check_whole(bundle: Path, job: Job) -> None:
    """Open every part, so that a bundle that was copied badly registers nothing."""
    with opening(bundle):
        StoredModel.load(bundle / "model")
        load_dataset(job.kind, bundle / "features")
        State.load(bundle / "model" / "profile")
        if is_evaluated(bundle):
            pd.read_parquet(bundle / "predictions.parquet")
        for task in job.spec.tasks:
            load_example(bundle / "model", task)


@contextmanager
def opening(bundle: Path) -> Iterator[None]:
    """Word the failure to read a part that is missing or cut short."""
    try:
        with reading_stored():
            yield
    except DamagedError as error:
        raise InputError(f"{bundle} is incomplete ({error}). Copy the whole folder again.") from None
