"""Sorts a table's further columns into numbers, categories and those of no use."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

MISSING, UNSEEN, FIRST_LEVEL = 0, 1, 2  # the codes of `label_codes`


@dataclass(frozen=True)
class Attributes:
    numbers: list[str]
    categories: list[str]
    ignored: dict[str, str]  # column -> why

    def notes(self, table: str) -> list[str]:
        return [f"Column '{name}' of {table} is not used: {why}." for name, why in self.ignored.items()]


def sort_attributes(frame: pd.DataFrame, skip: Iterable[str] = ()) -> Attributes:
    found = Attributes([], [], {})
    for name in frame.columns.difference(list(skip), sort=False):
        values = frame[name]
        distinct, filled = values.nunique(), values.count()
        if distinct == 0:
            found.ignored[name] = "it is empty"
        elif distinct == 1 and filled == len(values):
            found.ignored[name] = "it is the same in every row"
        elif values.dtype.kind in "biuf":
            found.numbers.append(name)
        elif values.dtype.kind == "M":
            found.ignored[name] = "it holds dates"
        elif distinct > max(2, filled / 2):
            found.ignored[name] = "its text is different in most rows"
        else:
            found.categories.append(name)
    return found


def label_levels(values: pd.Series) -> list[str]:
    return sorted(values.dropna().unique())


def label_codes(values: pd.Series, levels: Sequence[str]) -> np.ndarray:
    """Codes from `FIRST_LEVEL` up, with `MISSING` and `UNSEEN` reserved."""
    position = pd.Index(levels, dtype="str").get_indexer(values)
    return np.where(position >= 0, position + FIRST_LEVEL, np.where(values.isna(), MISSING, UNSEEN))
