"""The customer, or the product, of each line."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.return_risk.delay import overall_rate
from tillwise.models.return_risk.side import Side, lift, take


@dataclass(frozen=True)
class Party:
    """Work is done once for each distinct id, blank included."""

    side: Side
    code: np.ndarray  # each line's place among the distinct ids
    positions: np.ndarray  # of the distinct ids in `side`
    described: pd.DataFrame
    encoded: np.ndarray

    @classmethod
    def of(cls, side: Side, ids: pd.Series, given: pd.DataFrame | None) -> Self:
        code, distinct = pd.factorize(ids, use_na_sentinel=False)
        positions = side.ids.get_indexer(distinct)
        described = side.describe(pd.Series(distinct, name=ids.name), given)
        return cls(side, code, positions, described, side.encode(described))

    @property
    def position(self) -> np.ndarray:
        return self.positions[self.code]

    def each(self, values: np.ndarray, unknown: float = np.nan) -> np.ndarray:
        """A value for each line, from values for the whole side."""
        return take(values, self.positions, unknown)[self.code]

    def mean(self, total: str, count: str) -> np.ndarray:
        return self.each(self.side[total]) / self.each(self.side[count])

    def log_rate(self) -> np.ndarray:
        return np.log(self.each(self.side.rates) / self.side.overall_rate)

    def log_lift(self, returned: str, due: str) -> np.ndarray:
        """Against the whole side's rate, and blank for one that has no lines."""
        rate = overall_rate(self.side[returned], self.side[due])
        theirs, their_due, bought = (
            take(self.side[name], self.positions) for name in (returned, due, "bought")
        )
        return np.where(bought > 0, np.log(lift(theirs, their_due * rate)), np.nan)[self.code]
