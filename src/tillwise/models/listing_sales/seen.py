"""A version's record of the rows that it has learned."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.listing_sales.encoder import Attribute, read
from tillwise.models.listing_sales.spec import KEYS


@dataclass(frozen=True)
class SeenRows:
    """The rows that were learned, at eight bytes a row, so that resuming learns none twice."""

    attributes: list[Attribute]
    keys: list[str]  # those of listing_id and observed_at that the stream has
    fingerprints: np.ndarray  # in the order learned

    @classmethod
    def empty(cls, attributes: list[Attribute], rows: pd.DataFrame) -> Self:
        keys = [key for key in KEYS if key in rows and rows[key].count()]
        return cls(attributes, keys, np.empty(0, np.uint64))

    @property
    def columns(self) -> list[str]:
        """Those that a fingerprint is made of, beside sales."""
        return [*self.keys, *(attribute.name for attribute in self.attributes)]

    def including(self, rows: pd.DataFrame) -> Self:
        return replace(self, fingerprints=np.concatenate([self.fingerprints, self._hash(rows)]))

    def is_new(self, rows: pd.DataFrame, recognisable: np.ndarray) -> np.ndarray:
        """Mark the rows not yet learned. They may be the whole stream, its latest part, or only new ones.

        A row that is `recognisable` by its attributes is new only once, as if it had an id.
        """
        given, learned = self._hash(rows), self.fingerprints
        # A row that was learned twice accounts for two of its copies, and a third is new.
        copy_number = pd.Series(given).groupby(given).cumcount().to_numpy()
        new = copy_number >= pd.Series(learned).value_counts().reindex(given, fill_value=0).to_numpy()
        if not self.keys and (~new).sum() < len(learned):
            # Without an id or a time, two listings can look the same. Only their order shows a true overlap.
            new = np.where(recognisable, new, np.arange(len(given)) >= _overlap(learned, given))
        return new & ~(recognisable & rows.duplicated().to_numpy())

    def _hash(self, rows: pd.DataFrame) -> np.ndarray:
        # Single precision, so that a file saved again with fewer digits still matches.
        numbers = np.column_stack([read(self.attributes, rows), rows["sales"]]).astype(np.float32)
        # Bits are hashed, and NaN and zero each have more than one pattern.
        content = pd.DataFrame(np.where(np.isnan(numbers), np.inf, numbers + 0), rows.index)
        return pd.util.hash_pandas_object(content.join(rows[self.keys]), index=False).to_numpy()


def _overlap(learned: np.ndarray, given: np.ndarray) -> int:
    """Count the leading rows of `given` that repeat a stretch of `learned` to the end of either."""
    starts = np.flatnonzero(learned == given[0])
    lengths = np.minimum(len(learned) - starts, len(given))
    ends_agree = learned[starts + lengths - 1] == given[lengths - 1]
    for start, length in zip(starts[ends_agree], lengths[ends_agree], strict=True):
        if np.array_equal(learned[start : start + length], given[:length]):
            return int(length)
    return 0
