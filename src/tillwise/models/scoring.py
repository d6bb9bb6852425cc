"""Scores a task's tables in chunks, so that a model's working memory stays bounded."""

import numpy as np
import pandas as pd

from tillwise.models.contract import Context, Predictor, Tables
from tillwise.models.spec import Task

CHUNK_ROWS = 250_000


def score(
    predictor: Predictor,
    task: Task,
    tables: Tables,
    chunk_rows: int = CHUNK_ROWS,
    context: Context | None = None,
) -> pd.DataFrame:
    rows = tables[task.tables[0].name].reset_index(drop=True)
    chunks = cut(rows, task.key, chunk_rows)
    surveys = [predictor.survey(task.name, chunk.reset_index(drop=True)) for chunk in chunks]
    if surveys[0] is not None:
        tables = {**tables, "survey": pd.concat(surveys, ignore_index=True)}
    answers = []
    for chunk in chunks:
        answers.append(score_chunk(predictor, task, chunk, tables))
        if context:
            context.progress("Scoring", len(answers), len(chunks))
    answer = pd.concat(answers)
    return (answer.sort_index() if task.row_for_row else answer).reset_index(drop=True)


def score_chunk(predictor: Predictor, task: Task, chunk: pd.DataFrame, tables: Tables) -> pd.DataFrame:
    """A row-for-row answer keeps the chunk's index."""
    outputs = predictor.predict(task.name, {**tables, task.tables[0].name: chunk.reset_index(drop=True)})
    if not task.row_for_row:
        return outputs
    kept = chunk.drop(columns=outputs.columns, errors="ignore")
    return pd.concat([kept, outputs.set_axis(chunk.index)], axis=1)


def cut(rows: pd.DataFrame, key: tuple[str, ...], chunk_rows: int) -> list[pd.DataFrame]:
    """Chunks of about `chunk_rows`, in which rows that share a key stay together and in order."""
    if len(rows) <= chunk_rows:
        return [rows]
    columns = [name for name in key if name in rows]
    if columns:
        group = rows.groupby(columns, sort=False, dropna=False).ngroup().to_numpy()
    else:
        group = np.arange(len(rows))
    sizes = np.bincount(group)
    chunk_of_group = (np.cumsum(sizes) - sizes) // chunk_rows
    return [chunk for _, chunk in rows.groupby(chunk_of_group[group])]
