"""Holds rows of sales in about a tenth of their memory, since few of their values differ."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class PackedRows:
    """A dictionary-encoded table."""

    codes: pd.DataFrame  # each in the narrowest type that holds it
    levels: pd.DataFrame  # the values that the codes stand for, padded with blanks

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        codes, levels = {}, {}
        for name, values in rows.items():
            positions, distinct = pd.factorize(values, sort=True)
            positions[positions < 0] = len(distinct)
            codes[name] = positions.astype(np.min_scalar_type(len(distinct)))
            levels[name] = pd.Series(distinct)
        blank = max(map(len, levels.values()), default=0)
        return cls(pd.DataFrame(codes, copy=False), pd.DataFrame(levels).reindex(range(blank + 1)))

    def __len__(self) -> int:
        return len(self.codes)

    def only(self, rows: np.ndarray, columns: list[str] | None = None) -> Self:
        """Keep the rows of a mask, and perhaps only some columns."""
        columns = columns or list(self.codes)
        return type(self)(self.codes[columns][rows].reset_index(drop=True), self.levels[columns])

    def unpack(self, rows: np.ndarray | slice = slice(None)) -> pd.DataFrame:
        """Give these rows, by position or by mask, as they were."""
        columns = {
            name: self.levels[name].array.take(codes.to_numpy()[rows]) for name, codes in self.codes.items()
        }
        return pd.DataFrame(columns, copy=False)

    def by_row(self, name: str, of_levels: np.ndarray | pd.Series) -> np.ndarray:
        """Give each row what was worked out once for its level of a column."""
        return np.asarray(of_levels)[self.codes[name].to_numpy()]

    def distinct(self, names: list[str]) -> pd.DataFrame:
        """Give the different values that rows have in these columns."""
        pieces = (self.codes[names][start : start + 2**22] for start in range(0, len(self) + 1, 2**22))
        codes = pd.concat(piece.drop_duplicates() for piece in pieces).drop_duplicates()
        return type(self)(codes, self.levels).unpack()

    def shares(self, name: str, most_rows: int) -> Iterator[np.ndarray]:
        """Deal the levels of a column into shares of about `most_rows` at most, and give the mask of each."""
        count = -(-len(self) // most_rows)
        for share in range(count):
            if (rows := self.by_row(name, np.arange(len(self.levels)) % count == share)).any():
                yield rows
