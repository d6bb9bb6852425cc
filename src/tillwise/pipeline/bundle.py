"""An evaluated run as a folder: what `evaluate` hands to `register`, and what `fit` writes."""

import json
import shutil
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from tillwise.errors import InputError
from tillwise.models.contract import Metrics
from tillwise.models.stored import refuse_newer
from tillwise.pipeline.job import Job
from tillwise.pipeline.train import Training
from tillwise.report.blocks import Section

FORMAT_VERSION = 1
RECORD = "run.json"
RESULTS = ("report.html", "metrics.json", "predictions.parquet")


class Check(BaseModel):
    name: str
    passed: bool
    reason: str


class Verdict(BaseModel):
    checks: list[Check]
    champion: int | None  # the champion when the gate ran

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)

    @property
    def reasons(self) -> list[str]:
        """Why it failed, or else why it passed."""
        return [check.reason for check in self.checks if check.passed == self.passed]


class Record(BaseModel):
    format_version: int = FORMAT_VERSION
    job: Job
    training: Training
    evaluated_at: str
    notes: list[str]
    left_out: dict[str, dict[str, int]]
    metrics: Metrics
    baselines: dict[str, Metrics]
    headline: str
    sections: list[Section]
    sweep: Section | None
    verdict: Verdict | None = None

    @property
    def scores(self) -> dict[str, Metrics]:
        return {"model": self.metrics, **self.baselines}

    def save(self, folder: Path) -> None:
        (folder / RECORD).write_text(self.model_dump_json(), encoding="utf-8")
        (folder / "metrics.json").write_text(json.dumps(self.scores, indent=2), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        try:
            written = json.loads((folder / RECORD).read_bytes())
        except (OSError, ValueError):
            raise InputError(
                f"{folder} is not a bundle. Give a folder made by `tillwise fit --out`."
            ) from None
        refuse_newer("bundle", written["format_version"], FORMAT_VERSION)
        return cls(**written)


def copy_results(source: Path, out: Path) -> None:
    """Each file appears whole or not at all."""
    out.mkdir(parents=True, exist_ok=True)
    for name in RESULTS:
        Path(shutil.copyfile(source / name, out / f".{name}.part")).replace(out / name)
