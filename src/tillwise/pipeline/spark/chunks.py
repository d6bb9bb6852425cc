"""What Spark's executors do with chunks: frames that are indexed by their rows' positions in the table."""

import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import pandas as pd

from tillwise.errors import InputError
from tillwise.models.contract import Predictor, Tables
from tillwise.models.scoring import CHUNK_ROWS, cut, score_chunk
from tillwise.models.spec import Task
from tillwise.models.stored import StoredModel

Numbered = Iterator[tuple[int, pd.DataFrame]]


@dataclass
class Scorer:
    """Travels as the stored model's own files, and loads them once in each Python process."""

    files: dict[str, bytes]
    task: Task

    @classmethod
    def of(cls, folder: Path, task: Task) -> Self:
        paths = [path for path in folder.rglob("*") if path.is_file()]
        return cls({str(path.relative_to(folder)): path.read_bytes() for path in paths}, task)

    @cached_property
    def predictor(self) -> Predictor:
        with tempfile.TemporaryDirectory() as folder:
            for name, data in self.files.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(data)
            return StoredModel.load(Path(folder)).predictor

    def survey(self, rows: pd.DataFrame) -> list[pd.DataFrame]:
        found = [self.predictor.survey(self.task.name, c.reset_index(drop=True)) for c in self._cut(rows)]
        return [survey for survey in found if survey is not None]

    def score(self, rows: pd.DataFrame, others: Tables) -> pd.DataFrame:
        answer = pd.concat([score_chunk(self.predictor, self.task, c, others) for c in self._cut(rows)])
        return answer.sort_index() if self.task.row_for_row else answer

    def _cut(self, rows: pd.DataFrame) -> list[pd.DataFrame]:
        return cut(rows, self.task.key, CHUNK_ROWS)


def by_key(rows: pd.DataFrame, key: list[str], buckets: int) -> Numbered:
    """pandas' hash is the same in every process, which Python's is not."""
    return _split(rows, pd.util.hash_pandas_object(rows[key], index=False) % buckets)


def by_position(rows: pd.DataFrame, bucket_rows: int) -> Numbered:
    return _split(rows, rows.index // bucket_rows)


def _split(rows: pd.DataFrame, bucket: pd.Series | pd.Index) -> Numbered:
    return ((int(number), part) for number, part in rows.groupby(bucket.to_numpy()))


def joined(parts: Iterable[tuple[int, pd.DataFrame]]) -> list[pd.DataFrame]:
    """One bucket's rows, if it has any, in the table's order."""
    frames = [rows for _, rows in parts]
    return [pd.concat(frames).sort_index()] if frames else []


def check_unique(rows: pd.DataFrame, columns: list[str], source: str) -> None:
    """For repeats that lay in different pieces, where the reader could not see them."""
    ids = rows[columns].dropna()
    if (repeated := ids.duplicated()).any():
        shared = ", ".join(f"{name} '{value}'" for name, value in ids[repeated].iloc[0].items())
        raise InputError(
            f"{source}, row {repeated.idxmax() + 1}: {shared} is already in an earlier row. "
            "Keep one row for each, or add them up."
        )
