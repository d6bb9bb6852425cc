"""Remembers which rows were learned, at eight bytes a row, so that resuming learns none twice."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from tillwise.errors import InputError
from tillwise.models.listing_sales.encoder import Attribute, read
from tillwise.models.listing_sales.spec import KEYS


@dataclass(frozen=True)
class Ledger:
    attributes: list[Attribute]
    keys: list[str]  # those of listing_id and observed_at that the stream has
    prints: np.ndarray  # in the order learned

    @classmethod
    def blank(cls, attributes: list[Attribute], rows: pd.DataFrame) -> Self:
        return cls(
            attributes, [key for key in KEYS if key in rows and rows[key].count()], np.empty(0, np.uint64)
        )

    def including(self, rows: pd.DataFrame) -> Self:
        return replace(self, prints=np.concatenate([self.prints, self._fingerprints(rows)]))

    def is_new(self, rows: pd.DataFrame) -> np.ndarray:
        """The rows may be the whole stream so far, its latest part, or only what is new."""
        if absent := [name for name in (*self.keys, *(a.name for a in self.attributes)) if name not in rows]:
            raise InputError(
                f"listings has no column '{absent[0]}', which the champion was trained with. "
                "Add it, or train afresh without resume."
            )
        prints = self._fingerprints(rows)
        # A row that was learned twice accounts for two of its copies, and a third is new.
        copy_number = pd.Series(prints).groupby(prints).cumcount().to_numpy()
        new = copy_number >= pd.Series(self.prints).value_counts().reindex(prints, fill_value=0).to_numpy()
        if self.keys or (~new).sum() == len(self.prints):
            return new
        # Without an id or a time, two listings can look the same. Only their order shows a true overlap.
        return np.arange(len(prints)) >= _overlap(self.prints, prints)

    def _fingerprints(self, rows: pd.DataFrame) -> np.ndarray:
        # Single precision, so that a file saved again with fewer digits still matches.
        numbers = np.column_stack([read(self.attributes, rows), rows["sales"]]).astype(np.float32)
        # Bits are hashed, and NaN and zero each have more than one pattern.
        content = pd.DataFrame(np.where(np.isnan(numbers), np.inf, numbers + 0), rows.index).join(
            rows[self.keys]
        )
        return pd.util.hash_pandas_object(content, index=False).to_numpy()


def _overlap(learned: np.ndarray, given: np.ndarray) -> int:
    """How many leading rows of `given` repeat a stretch of `learned` to the end of either."""
    starts = np.flatnonzero(learned == given[0])
    lengths = np.minimum(len(learned) - starts, len(given))
    ends_agree = learned[starts + lengths - 1] == given[lengths - 1]
    for start, length in zip(starts[ends_agree], lengths[ends_agree], strict=True):
        if np.array_equal(learned[start : start + length], given[:length]):
            return int(length)
    return 0
