"""The lines that a model learned from, kept so that a line that comes again is known for what it is."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from tillwise.data.ledger.lines import column_of
from tillwise.data.ledger.schema import LINE_COLUMNS
from tillwise.models.return_risk.history import PairIndex


@dataclass(frozen=True)
class TrainingLines:
    """The dataset's lines, with each one's residual and information in the fit of the effects."""

    lines: pd.DataFrame  # empty in a version of format 1

    @classmethod
    def none(cls) -> Self:
        columns = {name: column_of(pd.DataFrame(), name) for name in (*LINE_COLUMNS, "returned_at")}
        return cls(pd.DataFrame(columns).assign(basket=0, residual=0.0, information=0.0))

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def has_guests(self) -> bool:
        return self.lines["customer_id"].hasnans

    @cached_property
    def has_ids(self) -> bool:
        return bool(self.lines["order_id"].notna().any())

    def order_keys(self, lines: pd.DataFrame) -> np.ndarray:
        """Identify each line's order by its customer and id, or else time. One that is new is negative.

        The day stands for the time where the line, or training, has no time of day.
        """
        by_id, by_time, by_day = self._keys(lines)
        at = lines["ordered_at"]
        by_date = np.where((at != at.dt.normalize()).to_numpy() & self._has_times, by_time, by_day)
        return np.where(lines["order_id"].notna().to_numpy() & self.has_ids, by_id, by_date)

    def of_orders(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Find the lines of these orders, in time order, and give the key of each."""
        keys = np.unique(keys[keys >= 0])
        return self._between(keys, keys + 1)

    def of_returners(self, credits: pd.DataFrame) -> np.ndarray:
        """Find all lines of the customers of these credits, and of the orders that they name."""
        customers = self._distinct["customer_id"].get_indexer(credits["customer_id"].dropna().unique())
        theirs = self._between(customers << 32, (customers + 1) << 32)[0]
        return np.union1d(theirs, np.flatnonzero(self.lines["order_id"].isin(credits["order_id"].dropna())))

    def _between(self, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys, rows = self._sorted
        starts, stops = keys.searchsorted(lows), keys.searchsorted(highs)
        sizes = stops - starts
        places = np.repeat(stops - sizes.cumsum(), sizes) + np.arange(sizes.sum())
        found, first = np.unique(rows[places], return_index=True)
        return found, keys[places[first]]

    def _keys(self, lines: pd.DataFrame) -> list[np.ndarray]:
        customer, *orders = (self._distinct[name].get_indexer(each) for name, each in _marks(lines).items())
        return [PairIndex.key(customer, len(orders) * order + kind) for kind, order in enumerate(orders)]

    @cached_property
    def _distinct(self) -> dict[str, pd.Index]:
        return {name: pd.Index(values.unique()) for name, values in _marks(self.lines).items()}

    @cached_property
    def _has_times(self) -> bool:
        return not self._distinct["ordered_at"].equals(self._distinct["day"])

    @cached_property
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        """All keys of every line in order, and the line of each."""
        keys = np.concatenate(self._keys(self.lines))
        order = keys.argsort()
        return keys[order], order % max(len(self), 1)


def _marks(lines: pd.DataFrame) -> dict[str, pd.Series]:
    """Give the customer, and then each thing by which an order of theirs may be known."""
    marks = {name: lines[name] for name in ("customer_id", "order_id", "ordered_at")}
    return marks | {"day": lines["ordered_at"].dt.normalize()}
