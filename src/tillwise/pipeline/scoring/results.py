"""Keeps the answer of a scoring DAG's run in the artifact store, from where a browser can download it."""

from collections.abc import Iterator
from typing import Self

import pandas as pd
from pydantic import BaseModel

from tillwise.data.formats.output import WRITERS
from tillwise.errors import InputError
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.uploads import keep_private, keep_text, read_text
from tillwise.report.blocks import Grid

SHELF = "results"
FIRST_ROWS = 10


class Result(BaseModel):
    run_id: str  # in MLflow
    version: int
    rows: int
    first_rows: Grid
    notes: list[str]
    warnings: list[str]

    @classmethod
    def find(cls, run_id: str) -> Self | None:
        store, entry = ArtifactStore(), _entry(run_id, "summary")
        return cls.model_validate_json(read_text(store, entry)) if store.has(entry) else None


def keep(run_id: str, version: int, answer: pd.DataFrame, notes: list[str], warnings: list[str]) -> None:
    store, first = ArtifactStore(), Grid.of("", answer.head(FIRST_ROWS))
    keep_private(store, _entry(run_id, "parquet"), lambda folder: answer.to_parquet(folder / "scores"))
    result = Result(
        run_id=run_id, version=version, rows=len(answer), first_rows=first, notes=notes, warnings=warnings
    )
    keep_text(store, _entry(run_id, "summary"), result.model_dump_json())


def is_exported(run_id: str, suffix: str) -> bool:
    return ArtifactStore().has(_entry(run_id, suffix))


def export(run_id: str, suffix: str) -> None:
    """Write the scores as `csv` or `xlsx`, once. It holds all of them in memory."""
    store = ArtifactStore()
    with store.open(_entry(run_id, "parquet")) as folder:
        answer = pd.read_parquet(folder / "scores")
    try:
        data = WRITERS[f".{suffix}"](answer, "The scores")
    except InputError as error:
        raise InputError(str(error).replace("Write .csv or .parquet", "Download the CSV file")) from None
    keep_private(store, _entry(run_id, suffix), lambda folder: (folder / "scores").write_bytes(data))


def stream(run_id: str, suffix: str) -> Iterator[bytes]:
    with ArtifactStore().open(_entry(run_id, suffix)) as folder, (folder / "scores").open("rb") as file:
        while block := file.read(2**18):
            yield block


def _entry(run_id: str, part: str) -> str:
    return f"{SHELF}/{run_id}/{part}"
