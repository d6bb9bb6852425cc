"""All that was known of customers and products at one moment. Training and scoring both read only this."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from tillwise.data.state import Stored
from tillwise.models.return_risk.dataset import ReturnRiskDataset
from tillwise.models.return_risk.delay import Delay, days_before, known_returns, overall_rate

# A group's own returns outweigh what was expected of it once this many were expected.
PRIOR_RETURNS = 2.0
BANDS = 5
ORDER_COUNT = "number of orders"
AttributeKind = Literal["number", "flag", "level"]


def lift(returned: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Divide returns by expected returns, drawn towards 1 where there is little evidence."""
    return (returned + PRIOR_RETURNS) / (expected + PRIOR_RETURNS)


def take(values: np.ndarray, positions: np.ndarray, unknown: float = np.nan) -> np.ndarray:
    """Give `values[positions]`, with `unknown` at position -1."""
    if not len(values):
        return np.full(len(positions), unknown)
    return np.where(positions >= 0, values[positions], unknown)


def kind_of(values: pd.Series) -> AttributeKind:
    if values.dtype.kind != "f":
        return "level"
    return "flag" if values.dropna().isin([0, 1]).all() else "number"


def bands(values: pd.Series) -> pd.Series:
    """Cut numbers into a few bands of equal size, and leave levels as they are."""
    if values.dtype.kind == "f" and values.nunique() > BANDS:
        return pd.qcut(values, BANDS, duplicates="drop")
    return values


@dataclass(frozen=True)
class EntityStats:
    """The customers, or the products: their ids, attributes and return rates."""

    table: Annotated[pd.DataFrame, Stored("attributes")]  # the sorted ids, then their attributes
    tallies: pd.DataFrame  # row for row
    overall_rate: Annotated[float, Stored("rate")]

    def __len__(self) -> int:
        return len(self.tallies)

    def __getitem__(self, tally: str) -> np.ndarray:
        return self._tallies[tally]

    @cached_property
    def _tallies(self) -> dict[str, np.ndarray]:
        return {str(name): values.to_numpy() for name, values in self.tallies.items()}

    @cached_property
    def attributes(self) -> pd.DataFrame:
        """The attributes, indexed by id."""
        return self.table.set_index(self.table.columns[0])

    @property
    def ids(self) -> pd.Index:
        return self.attributes.index

    @cached_property
    def kinds(self) -> dict[str, AttributeKind]:
        return {name: kind_of(values) for name, values in self.attributes.items()}

    def positions(self, ids: pd.Series) -> np.ndarray:
        """Find the row of each id, or -1 for one that is unknown or blank."""
        code, distinct = pd.factorize(ids)
        return take(self.ids.get_indexer(distinct), code, -1)

    def with_attributes(self, names: list[str]) -> Self:
        return replace(self, table=self.attributes[names].reset_index())

    def attributes_of(self, ids: pd.Series, given: pd.DataFrame | None = None) -> pd.DataFrame:
        """Look up the attributes of `ids`. What `given` says of an id wins over the model's own."""
        attributes = self.attributes.reindex(ids)
        if given is not None and len(names := attributes.columns.intersection(given.columns)):
            fresh = given.drop_duplicates(str(ids.name)).set_index(ids.name)[names].reindex(ids)
            for name in names:
                values = fresh[name].astype(attributes[name].dtype)
                attributes[name] = values.where(fresh[name].notna(), attributes[name])
        return attributes

    def encode(self, attributes: pd.DataFrame) -> np.ndarray:
        """Turn attributes into numbers. A level stands for the log of its lift, so like levels lie close."""
        encoded = np.empty((len(attributes), self.attributes.shape[1]))
        for column, name in enumerate(self.attributes):
            levels = self._level_lifts.get(name)
            values = attributes[name]
            encoded[:, column] = (
                values if levels is None else take(levels.to_numpy(), levels.index.get_indexer(values))
            )
        return encoded

    @cached_property
    def encoded(self) -> np.ndarray:
        """Everyone's attributes as numbers."""
        return self.encode(self.attributes)

    @cached_property
    def _level_lifts(self) -> dict[str, pd.Series]:
        lifts = {}
        for name, values in self.attributes.items():
            if self.kinds[name] == "level":
                level, levels = pd.factorize(values)
                returned, due = (np.bincount(level + 1, self[each])[1:] for each in ("returned", "due"))
                lifts[name] = pd.Series(np.log(lift(returned, due * self.overall_rate)), levels)
        return lifts

    @cached_property
    def expected_rates(self) -> np.ndarray:
        """The return rate of those with the same attributes as each."""
        returned, due = self["returned"], self["due"]
        expected = np.full(len(self), self.overall_rate)
        for _, values in self.attributes.items():
            band = pd.factorize(bands(values), use_na_sentinel=False)[0]
            expected *= lift(np.bincount(band, returned), np.bincount(band, due * expected))[band]
        return expected

    @cached_property
    def rates(self) -> np.ndarray:
        """Each one's return rate, smoothed towards `expected_rates`."""
        return np.minimum(self.expected_rates * lift(self["returned"], self["due"] * self.expected_rates), 1)


class Entries(NamedTuple):
    """Amounts to tally, each for one `row` of some lines."""

    row: np.ndarray
    bought: np.ndarray
    due: np.ndarray
    returned: np.ndarray
    order_returned: np.ndarray

    @classmethod
    def of(cls, lines: pd.DataFrame, due: np.ndarray, returned: np.ndarray) -> "Entries":
        """Enter each line once, whole."""
        basket = lines["basket"].to_numpy()
        order_returned = (np.bincount(basket, returned) > 0)[basket]
        return cls(np.arange(len(lines)), np.ones(len(lines)), due, 1.0 * returned, 1.0 * order_returned)

    def tallies(
        self, lines: pd.DataFrame, as_of: pd.Timestamp, half_life_days: float
    ) -> dict[str, np.ndarray]:
        """Give what each entry adds to each tally. A line ordered after `as_of` is as recent as can be."""
        age = days_before(as_of, lines["ordered_at"])[self.row]
        recency = np.exp2(-np.clip(age / half_life_days, 0, 50))
        basket, price, quantity = (lines[name].to_numpy() for name in ("basket", "price", "quantity"))
        part_of_order = 1 / np.bincount(basket)[basket[self.row]]
        return {
            "bought": self.bought,
            "due": self.due,
            "returned": self.returned,
            "recent": recency * self.bought,
            "log_quantity": np.log1p(quantity[self.row]) * self.bought,
            "recent_due": recency * self.due,
            "recent_returned": recency * self.returned,
            "priced": ~np.isnan(price[self.row]) * self.bought,
            "price": np.nan_to_num(price[self.row]) * self.bought,
            "orders": part_of_order * self.bought,
            "orders_due": part_of_order * self.due,
            "orders_returned": part_of_order * self.order_returned,
        }


@dataclass(frozen=True)
class PairIndex:
    """An index of pairs of positions, such as a customer and a product."""

    keys: np.ndarray  # sorted

    @staticmethod
    def key(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Pack each pair into one integer, which is negative where either is -1."""
        return first << 32 | second

    @classmethod
    def of(cls, first: np.ndarray, second: np.ndarray) -> tuple[Self, np.ndarray]:
        """Index the distinct pairs, and give each pair's place in the index."""
        keys, places = np.unique(cls.key(first, second), return_inverse=True)
        return cls(keys), places

    def positions(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return self._index.get_indexer(self.key(first, second))

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.keys)


@dataclass(frozen=True)
class History:
    """The tallies of every customer, product and pair, from the lines ordered before `as_of`."""

    as_of: pd.Timestamp
    rate: float  # the share of lines that come back in the end
    delay: Annotated[Delay, Stored(prefix="delay_")]
    customers: Annotated[EntityStats, Stored(prefix="customer_", inline=True)]
    products: Annotated[EntityStats, Stored(prefix="product_", inline=True)]
    pairs: pd.DataFrame  # tallies for each customer and product bought, sorted by their positions

    @classmethod
    def at(cls, data: ReturnRiskDataset, as_of: pd.Timestamp, half_life_days: float) -> Self:
        """Tally the lines before `as_of`, counting only the returns that had arrived by then."""
        lines = data.before(as_of)
        delay, age = Delay.estimate(lines, as_of), days_before(as_of, lines["ordered_at"])
        returned, due = known_returns(lines, as_of), delay.share_due(age)
        by_entity = Entries.of(lines, due, returned).tallies(lines, as_of, half_life_days)
        values = {name: by_entity[name] for name in ("bought", "due", "returned", "recent")}
        customer, customer_ids = _positions(lines["customer_id"], data.customers["customer_id"])
        product, product_ids = _positions(lines["product_id"], data.products["product_id"])
        customers = _tally(customer, len(customer_ids), by_entity)
        products = _tally(product, len(product_ids), by_entity)

        named = customer >= 0
        index, pair = PairIndex.of(customer[named], product[named])
        pairs = _tally(pair, len(index.keys), {name: value[named] for name, value in values.items()})
        idle_days = np.full(len(pairs), np.inf)
        np.minimum.at(idle_days, pair, age[named])
        pairs["idle_days"] = idle_days
        pairs["customer"], pairs["product"] = np.divmod(index.keys, 2**32)

        of_customers = data.customers.set_index("customer_id").reindex(customer_ids)
        if of_customers.columns.empty:
            of_customers[ORDER_COUNT] = customers["orders"].round().to_numpy()
        of_products = data.products.set_index("product_id").reindex(product_ids)
        if "price" not in of_products:
            of_products["price"] = (products["price"] / products["priced"]).to_numpy()
        rate = overall_rate(returned, due)
        customer_stats = EntityStats(of_customers.reset_index(names="customer_id"), customers, rate)
        product_stats = EntityStats(of_products.reset_index(names="product_id"), products, rate)
        return cls(as_of, rate, delay, customer_stats, product_stats, pairs)

    def matrix(self, tally: str) -> sparse.csr_array:
        """Lay out one of the pairs' tallies, customers by products."""
        pairs = self.pairs[self.pairs[tally] > 0]
        where = pairs["customer"].to_numpy(), pairs["product"].to_numpy()
        return sparse.csr_array((pairs[tally].to_numpy(), where), (len(self.customers), len(self.products)))

    @cached_property
    def returns(self) -> sparse.csr_array:
        """W, the return counts of customers by products."""
        return self.matrix("returned")

    @cached_property
    def pair_index(self) -> PairIndex:
        return PairIndex(PairIndex.key(self.pairs["customer"].to_numpy(), self.pairs["product"].to_numpy()))


def _positions(ordered: pd.Series, listed: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Number the ids of both, sorted, so that ties break by id whatever the order of the rows."""
    position, ids = pd.factorize(pd.concat([ordered, listed], ignore_index=True), sort=True)
    return position[: len(ordered)], ids


def _tally(group: np.ndarray, size: int, values: dict[str, np.ndarray]) -> pd.DataFrame:
    """Sum the values by group. Group -1 is dropped."""
    slot = group + 1
    sums = {name: np.bincount(slot, value, size + 1)[1:].astype(float) for name, value in values.items()}
    return pd.DataFrame(sums)
