"""Looks up each line's records: the stored tallies, with any updates."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.return_risk.delay import DAY, days_before, overall_rate
from tillwise.models.return_risk.history import EntityStats, History, PairIndex, lift, take
from tillwise.models.return_risk.updates import Updates


@dataclass(frozen=True)
class Changes:
    """Updates, with what each of their entries adds to each tally."""

    updates: Updates
    amounts: dict[str, np.ndarray]

    @classmethod
    def of(cls, updates: Updates, history: History, half_life_days: float) -> Self:
        rows, entries = updates.rows, updates.entries
        amounts = entries.tallies(rows, history.as_of, half_life_days)
        rate = take(history.products.rates, history.products.positions(rows["product_id"]), history.rate)
        fresh = entries.bought * ~updates.own
        age = days_before(history.as_of, rows["ordered_at"])[entries.row]
        return cls(
            updates,
            amounts | {"expected": entries.due * rate[entries.row], "fresh": fresh, "age": fresh * age},
        )

    def codes(self, column: str) -> np.ndarray:
        return pd.factorize(self.updates.rows[column])[0]

    def sums(self, key: np.ndarray, *tallies: str) -> dict[str, np.ndarray]:
        return self.updates.sums(key, {name: self.amounts[name] for name in tallies or self.amounts})


def _plus(stored: np.ndarray, change: np.ndarray | None) -> np.ndarray:
    """Add to a tally. What is all taken away must come to exactly nothing."""
    if change is None:
        return stored
    return np.where((total := stored + change) > 1e-6, total, 0)


class EntityLookup:
    """The customer, or the product, of each line. Work is done once for each distinct id, blank included."""

    def __init__(
        self, stats: EntityStats, ids: pd.Series, given: pd.DataFrame | None, changes: Changes | None
    ) -> None:
        self.stats, self.given = stats, given
        self.code, distinct = pd.factorize(ids, use_na_sentinel=False)  # each line's place among `distinct`
        self.positions = stats.ids.get_indexer(distinct)
        self.position = self.positions[self.code]  # each line's row in `stats`
        self.attributes = stats.attributes_of(pd.Series(distinct, name=ids.name), given)
        self.encoded = stats.encode(self.attributes)
        self.key = changes.codes(str(ids.name)) if changes else self.code
        self._changes = changes.sums(self.key) if changes else {}

    def per_line(self, values: np.ndarray, unknown: float = np.nan) -> np.ndarray:
        """Give each line its entity's value, from values for all of `stats`."""
        return take(values, self.positions, unknown)[self.code]

    def tally(self, name: str, stored: np.ndarray | None = None) -> np.ndarray:
        """Give each line a tally of its entity, which `stats` holds unless it is given."""
        return _plus(
            self.per_line(self.stats[name] if stored is None else stored, 0), self._changes.get(name)
        )

    def mean(self, total: str, count: str) -> np.ndarray:
        """Divide one tally by another, for each line."""
        counts = self.tally(count)
        return self.tally(total) / np.where(counts > 0, counts, np.nan)

    def log_rate(self) -> np.ndarray:
        """Compare each line's smoothed return rate with the overall rate. Blank for a stranger."""
        overall = self.stats.overall_rate
        expected = self.per_line(self.stats.expected_rates, overall)
        rate = np.minimum(expected * lift(self.tally("returned"), self.tally("due") * expected), 1)
        return np.where((self.position >= 0) | (self.tally("bought") > 0), np.log(rate / overall), np.nan)

    def log_lift(self, returned: str, due: str) -> np.ndarray:
        """Compare a tally of returns with the overall rate. Blank for an entity that has no lines."""
        lifts = lift(
            self.tally(returned), self.tally(due) * overall_rate(self.stats[returned], self.stats[due])
        )
        return np.where(self.tally("bought") > 0, np.log(lifts), np.nan)


def pair_tallies(
    history: History, customer: EntityLookup, product: EntityLookup, changes: Changes | None
) -> dict[str, np.ndarray]:
    """Give each line's customer's tallies with its product, and the days since they bought it."""
    pair = history.pair_index.positions(customer.position, product.position)
    names = "bought", "returned", "due"
    added = changes.sums(PairIndex.key(customer.key, product.key), *names, "fresh", "age") if changes else {}
    found = {name: _plus(take(history.pairs[name].to_numpy(), pair, 0), added.get(name)) for name in names}
    idle_days = take(history.pairs["idle_days"].to_numpy(), pair)
    if changes:
        since = (changes.updates.moment - history.as_of.to_datetime64()) / DAY
        fresh = np.where(added["fresh"] > 0.5, added["fresh"], np.nan)
        idle_days = np.fmin(idle_days, np.maximum(since + added["age"] / fresh, 0))
    return found | {"idle_days": np.where(found["bought"] > 0, idle_days, np.nan)}


class LevelLifts:
    """Each customer's record with each level of a product attribute, such as a brand that never fits."""

    def __init__(self, history: History, attribute: str) -> None:
        self._attribute = attribute
        level_of, self._levels = pd.factorize(history.products.attributes[attribute])
        customer, product, returned, due = (
            history.pairs[name].to_numpy() for name in ("customer", "product", "returned", "due")
        )
        expected, filled = due * history.products.rates[product], level_of[product] >= 0
        self._expected = np.bincount(customer, expected, len(history.customers))
        self._index, group = PairIndex.of(customer[filled], level_of[product][filled])
        tallies = {"bought": history.pairs["bought"].to_numpy(), "returned": returned, "expected": expected}
        self._tallies = {name: np.bincount(group, values[filled]) for name, values in tallies.items()}

    def log_lift(self, customer: EntityLookup, product: EntityLookup, changes: Changes | None) -> np.ndarray:
        """Look up each line's log lift, which is blank where the customer has bought none of the level."""
        level = self._levels.get_indexer(product.attributes[self._attribute])[product.code]
        place, added = self._index.positions(customer.position, level), {}
        if changes:
            attributes = product.stats.attributes_of(changes.updates.rows["product_id"], product.given)
            levels = pd.factorize(attributes[self._attribute])[0]
            added = changes.sums(PairIndex.key(customer.key, levels), *self._tallies)
        bought, returned, expected = (
            _plus(take(each, place, 0), added.get(n)) for n, each in self._tallies.items()
        )
        # What this customer and these products would give anyway is no news about the level.
        anyway = lift(customer.tally("returned"), customer.tally("expected", self._expected))
        return np.where(bought > 0, np.log(lift(returned, expected * anyway)), np.nan)
