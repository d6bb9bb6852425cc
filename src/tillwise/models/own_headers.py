"""Gives a scored table the headers that its input had, beside the names that programs read."""

from collections.abc import Mapping

import pandas as pd

from tillwise.data.matching import OVER
from tillwise.models.spec import Task


def with_own_headers(
    answer: pd.DataFrame, task: Task, headers: Mapping[str, str], case_blind: bool = False
) -> pd.DataFrame:
    """Add a copy of each column that the first table knew by another header. They go last, so none moves.

    `case_blind` is for Parquet, in which Spark refuses `price` beside `Price`.
    """
    outputs = {column.name: column.kind for column in task.outputs}
    fold = str.casefold if case_blind else str
    taken, copies = set(map(fold, answer.columns)), {}
    for name, header in headers.items():
        # An output may have an input's name and another meaning, as a span's `text` has.
        same = name not in outputs if task.row_for_row else outputs.get(name) in ("id", "date")
        quotient = OVER in header and header.partition(OVER)[0] in answer
        if same and name in answer and fold(header) not in taken and not quotient:
            copies[header] = answer[name]
            taken.add(fold(header))
    return pd.concat([answer, pd.DataFrame(copies)], axis=1) if copies else answer
