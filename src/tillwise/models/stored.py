"""A fitted model on disk, with all that it needs to take raw rows, and example rows with their answers."""

import json
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from tillwise.data.frames import Remarks
from tillwise.data.options import ReadOptions
from tillwise.data.read import Reading, read_each, read_frame, read_table
from tillwise.data.schema import Column, Columns, Kind, Table, standing_in, with_made
from tillwise.data.sources import Source
from tillwise.data.state import State
from tillwise.errors import InputError, reading_stored, refuse_newer
from tillwise.files import Files, write_files
from tillwise.models.contract import Dataset, Model, Tables
from tillwise.models.kinds import dataset_class, model_class, spec_of
from tillwise.models.own_headers import with_own_headers
from tillwise.models.scoring import CHUNK_ROWS, Scorer
from tillwise.models.spec import Spec, Task
from tillwise.models.stand_in import made_from, span_days
from tillwise.settings import Options, pick

FORMAT_VERSION = 1
MANIFEST = "tillwise.json"


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION  # of this folder's layout
    kind: str
    kind_format_version: int  # of the model's own state
    code_version: str
    synthetic: bool
    device: str
    settings: dict[str, Any]
    usual: dict[str, str] = {}  # the decimal_mark and date_order that training was given, or inferred
    span_days: int | None = None  # of the order lines that its table was made from, if it was
    columns: Columns  # as in training
    attributes: dict[str, dict[str, Kind]]  # table -> further column -> its type in training

    def headers(self, table: Table) -> dict[str, str]:
        """Give the user's headers for a table. One that was not in training borrows from the others."""
        names = {column.name for column in table.columns}
        borrowed = {n: h for each in self.columns.values() for n, h in each.items() if n in names and h}
        return borrowed | self.columns.get(table.like or table.name, {})


@dataclass(frozen=True)
class StoredModel:
    manifest: Manifest
    model: Model

    @property
    def spec(self) -> Spec:
        return spec_of(self.manifest.kind)

    @property
    def settings(self) -> dict[str, Any]:
        """Those that it was trained with. One added since has the value that its migration gave it."""
        held = getattr(self.model, "settings", None)
        return (held.model_dump(mode="json") if isinstance(held, BaseModel) else {}) | self.manifest.settings

    @cached_property
    def scoring_settings(self) -> Options:
        return pick(self.spec.scoring_settings, self.settings)

    def with_settings(self, given: Mapping[str, Any]) -> Self:
        """Take those of `given` that can be changed at scoring, in place of training's."""
        trained = dict(self.scoring_settings)
        asked = dict(pick(self.spec.scoring_settings, {**trained, **given}))
        if asked == trained:
            return self
        manifest = self.manifest.model_copy(update={"settings": self.manifest.settings | asked})
        return type(self)(manifest, self.model.with_settings(asked))

    @classmethod
    def from_files(cls, files: Files, within: str = ".") -> Self:
        with tempfile.TemporaryDirectory() as folder:
            return cls.load(write_files(files, Path(folder)) / within)

    def save(self, folder: Path) -> None:
        save_model(self.manifest.kind, self.model, folder / "predictor")
        (folder / MANIFEST).write_text(self.manifest.model_dump_json(indent=2), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        manifest = read_manifest(folder)
        return cls(manifest, load_model(manifest.kind, folder / "predictor"))

    def reading(self, task: Task, name: str) -> dict[str, Any]:
        """Give the reader's arguments for one of the task's tables, so that it is read as in training."""
        table = next(table for table in task.tables if table.name == name)
        declared = {column.name for column in table.columns}
        trained = self.manifest.attributes.get(table.like or name, {}) if table.attributes else {}
        needed, learned = self.model.needed_columns(name), self.model.learned_columns(table.like or name)
        # Attributes keep their types, whatever a few rows might suggest.
        pinned = [
            Column(n, kind, optional=n not in needed, blanks=True, attribute=True, unused=n not in learned)
            for n, kind in trained.items()
            if n not in declared
        ]
        return {
            "table": replace(table, columns=(*table.columns, *pinned)),
            "remembered": self.manifest.headers(table),
            "usual": self.manifest.usual,
            "pass_through": task.row_for_row and table is task.tables[0],
        }

    def read(
        self,
        task: Task,
        sources: Mapping[str, Source],
        columns: Columns | None = None,
        options: ReadOptions | None = None,
        strict: bool = False,
    ) -> dict[str, Reading]:
        """Read those of the task's tables that are given, with the headers and types seen in training."""

        def read(table: Table) -> Reading:
            source, how = sources[table.name], self.reading(task, table.name)
            how |= {"columns": (columns or {}).get(table.name), "options": options}
            return (
                read_table(source, **how)
                if isinstance(source, str)
                else read_frame(source, table.name, strict=strict, **how)
            )

        readings = read_each(task.tables, sources, read)
        if ledger := standing_in(task.tables, readings):
            return self._made_from(ledger, readings.pop(ledger.name), task) | readings
        return readings

    def _made_from(self, ledger: Table, lines: Reading, task: Task) -> dict[str, Reading]:
        made, name = (
            made_from(ledger, lines.frame, lines.columns, task.tables, self.settings),
            task.tables[0].name,
        )
        if lacking := [
            column for column in self.model.needed_columns(name) if column not in made[name].frame
        ]:
            raise InputError(
                f"This version needs {', '.join(lacking)}, which {ledger.name} does not give. "
                f"Score {name} instead."
            )
        # Rows with no dates are totals, which grow with the time that they cover.
        days, trained = span_days(lines.frame), self.manifest.span_days
        if trained and "date" not in made[name].frame and not trained / 2 <= days <= 2 * trained:
            raise InputError(
                f"{ledger.name} covers {days:,} days, and this version learned from {trained:,}, so their "
                "totals cannot be compared. Give about as long a time, or train again."
            )
        return made | {name: replace(made[name], notes=lines.remarks + made[name].notes)}

    def score(self, raw: Mapping[str, pd.DataFrame], chunk_rows: int = CHUNK_ROWS) -> pd.DataFrame:
        """Score raw tables. Their names choose the task."""
        task = choose_task(self.spec, raw)
        readings = self.read(task, raw, strict=True)
        answer = Scorer(self.model, task, chunk_rows).score(frames_of(readings))
        return with_own_headers(answer, task, readings[task.tables[0].name].columns)


def frames_of(readings: Mapping[str, Reading]) -> Tables:
    return {name: reading.frame for name, reading in readings.items()}


def save_model(kind: str, model: Model, folder: Path) -> None:
    State.of(model, spec_of(kind).format_version).save(folder)


@reading_stored()
def load_model(kind: str, folder: Path) -> Model:
    return model_class(kind).from_state(State.load(folder), spec_of(kind).format_version)


def save_dataset(kind: str, dataset: Dataset, folder: Path) -> None:
    state = State.of(dataset, spec_of(kind).format_version)
    remarks = state.facts.pop("remarks")
    state.save(folder)
    (folder / "remarks.json").write_text(json.dumps(remarks), encoding="utf-8")


def load_dataset(kind: str, folder: Path) -> Dataset:
    dataset = dataset_class(kind).from_state(State.load(folder), spec_of(kind).format_version)
    return replace(dataset, remarks=load_remarks(folder))


def load_remarks(folder: Path) -> Remarks:
    return Remarks(**json.loads((folder / "remarks.json").read_bytes()))


@reading_stored()
def read_manifest(folder: Path) -> Manifest:
    written = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    refuse_newer("model", written["format_version"], FORMAT_VERSION)
    manifest = Manifest(**written)
    refuse_newer("model", manifest.kind_format_version, spec_of(manifest.kind).format_version)
    return manifest


def check_readable(folder: Path) -> None:
    """Read every file of a stored model, without the libraries that it needs to predict."""
    read_manifest(folder)
    for part in (folder / "predictor", folder / "profile", *folder.glob("examples/*")):
        State.load(part)


def choose_task(spec: Spec, given: Iterable[str]) -> Task:
    names = set(given)
    for task in spec.tasks:
        needed = {table.name for table in task.tables if not table.optional}
        if needed <= with_made(task.tables, names) <= {table.name for table in task.tables}:
            return task
    ways = [
        " and ".join(f"{table.name} (optional)" if table.optional else table.name for table in task.tables)
        for task in spec.tasks
    ]
    raise InputError(
        f"This model does not score {' with '.join(sorted(names)) or 'without a table'}. "
        f"Give {'; or '.join(ways)}."
    )


def save_examples(model: StoredModel, examples: Mapping[str, Tables], folder: Path) -> None:
    for task, tables in examples.items():
        State(frames={**tables, "answer": model.score(tables)}).save(folder / "examples" / task)


def load_example(folder: Path, task: Task) -> tuple[Tables, pd.DataFrame]:
    frames = State.load(folder / "examples" / task.name).frames
    answer = frames.pop("answer")
    return frames, answer


def difference(answer: pd.DataFrame, expected: pd.DataFrame, tolerance: float) -> str | None:
    """Say why two answers differ, or give None if they agree."""
    if answer.shape != expected.shape or set(answer.columns) != set(expected.columns):
        return f"it has {answer.shape} rows and columns, not {expected.shape}"
    for name in expected.columns:
        ours, theirs = answer[name].reset_index(drop=True), expected[name].reset_index(drop=True)
        if theirs.dtype.kind in "biuf":
            same = np.isclose(ours.astype(float), theirs.astype(float), tolerance, tolerance, equal_nan=True)
        else:
            same = (ours == theirs).fillna(False) | (ours.isna() & theirs.isna())
        if not same.all():
            return f"{name} differs in {np.sum(~same)} of {len(same)} rows"
    return None
