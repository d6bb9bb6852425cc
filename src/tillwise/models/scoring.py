"""Scores a task's tables in chunks, so that a model's working memory stays bounded."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.models.contract import AGGREGATES, Callbacks, Model, Tables
from tillwise.models.spec import Task
from tillwise.progress import Progress

CHUNK_ROWS = 250_000
_QUIET = Callbacks().progress


@dataclass(frozen=True)
class Scorer:
    """Scores in two passes: `aggregate`, then `predict`. Spark runs each on every part of a large table."""

    model: Model
    task: Task
    chunk_rows: int = CHUNK_ROWS

    def score(
        self, tables: Tables, progress: Progress = _QUIET, notes: list[str] | None = None
    ) -> pd.DataFrame:
        """Run both passes over tables that are in memory, and add the model's own to `notes`."""
        chunks = self.cut(tables[self.task.tables[0].name].reset_index(drop=True))
        others, remarks = with_aggregates(tables, self.aggregate(chunks, tables)), Remarks()
        remarks.note(*self.model.notes(self.task.name, others))
        combine = self.model.combiner(self.task.name, others)
        answer = self.predict(chunks, others, progress).reset_index(drop=True)
        answer = combine(answer, remarks) if combine else answer
        if notes is not None:
            notes += remarks.sentences()
        return answer

    def aggregate(self, chunks: list[pd.DataFrame], others: Tables) -> list[pd.DataFrame]:
        """Collect the model's summary of each chunk, if it makes any."""
        found = (self.model.partial_aggregate(self.task.name, self._with(each, others)) for each in chunks)
        return [summary for summary in found if summary is not None]

    def predict(
        self, chunks: list[pd.DataFrame], others: Tables, progress: Progress = _QUIET
    ) -> pd.DataFrame:
        """Predict for chunks of the task's first table. A row-for-row answer keeps their index, sorted."""
        task, answers = self.task, []
        for chunk in chunks:
            answer = self.model.predict(task.name, self._with(chunk, others))
            if task.row_for_row:
                kept = chunk.drop(columns=answer.columns, errors="ignore")
                answer = pd.concat([kept, answer.set_axis(chunk.index)], axis=1)
            answers.append(answer)
            progress("Scoring", len(answers), len(chunks))
        return pd.concat(answers).sort_index() if task.row_for_row else pd.concat(answers)

    def cut(self, rows: pd.DataFrame) -> list[pd.DataFrame]:
        """Cut chunks of about `chunk_rows`, in which rows that share a key stay together and in order."""
        columns = [name for name in self.task.key if name in rows]
        if len(rows) <= self.chunk_rows or (self.task.key and not columns):
            return [rows]
        if columns:
            group = rows.groupby(columns, sort=False, dropna=False).ngroup().to_numpy()
        else:
            group = np.arange(len(rows))
        sizes = np.bincount(group)
        chunk_of_group = (np.cumsum(sizes) - sizes) // self.chunk_rows
        return [chunk for _, chunk in rows.groupby(chunk_of_group[group])]

    def _with(self, chunk: pd.DataFrame, others: Tables) -> Tables:
        return {**others, self.task.tables[0].name: chunk.reset_index(drop=True)}


def with_aggregates(tables: Tables, aggregates: Iterable[pd.DataFrame]) -> Tables:
    """Add the stacked partial aggregates to the tables, if there are any."""
    found = list(aggregates)
    return {**tables, AGGREGATES: pd.concat(found, ignore_index=True)} if found else tables
