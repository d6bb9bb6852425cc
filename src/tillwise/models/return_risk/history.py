"""All that was known of customers and products at one moment. Training and scoring both read only this."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from tillwise.data.parts import Parts
from tillwise.models.return_risk.dataset import Dataset
from tillwise.models.return_risk.delay import days_before, outcomes
from tillwise.models.return_risk.side import Side

ORDER_COUNT = "number of orders"


@dataclass(frozen=True)
class History:
    as_of: pd.Timestamp
    rate: float  # the share of lines that come back in the end
    customers: Side
    products: Side
    pairs: pd.DataFrame  # tallies for each customer and product bought, sorted by their positions

    @classmethod
    def of(cls, data: Dataset, as_of: pd.Timestamp, half_life_days: float) -> Self:
        lines = data.before(as_of)
        returned, due = outcomes(lines, as_of)
        age = days_before(as_of, lines["ordered_at"])
        recency = np.exp2(-np.minimum(age / half_life_days, 50))
        basket = lines["basket"].to_numpy()
        price = lines["price"].to_numpy()
        values = {
            "bought": np.ones(len(lines)),
            "due": due,
            "returned": returned,
            "recent": recency,
            "log_quantity": np.log1p(lines["quantity"].to_numpy()),
        }
        by_node = values | {
            "recent_due": recency * due,
            "recent_returned": recency * returned,
            "priced": ~np.isnan(price),
            "price": np.nan_to_num(price),
            "orders": 1 / np.bincount(basket)[basket],
        }
        customer, customer_ids = _positions(lines["customer_id"], data.customers["customer_id"])
        product, product_ids = _positions(lines["product_id"], data.products["product_id"])
        customers = _tally(customer, len(customer_ids), by_node, age)
        products = _tally(product, len(product_ids), by_node, age)

        named = customer >= 0
        keys, pair = np.unique(customer[named] * len(product_ids) + product[named], return_inverse=True)
        pairs = _tally(pair, len(keys), {name: value[named] for name, value in values.items()}, age[named])
        pairs["customer"], pairs["product"] = np.divmod(keys, len(product_ids))

        of_customers = data.customers.set_index("customer_id").reindex(customer_ids)
        if of_customers.columns.empty:
            of_customers[ORDER_COUNT] = customers["orders"].round().to_numpy()
        of_products = data.products.set_index("product_id").reindex(product_ids)
        if "price" not in of_products:
            of_products["price"] = (products["price"] / products["priced"]).to_numpy()
        rate = float((returned.sum() + 0.5) / (max(due.sum(), returned.sum()) + 1))
        return cls(as_of, rate, Side(of_customers, customers, rate), Side(of_products, products, rate), pairs)

    def matrix(self, tally: str) -> sparse.csr_array:
        """One of the pairs' tallies, customers by products."""
        pairs = self.pairs[self.pairs[tally] > 0]
        where = pairs["customer"].to_numpy(), pairs["product"].to_numpy()
        return sparse.csr_array((pairs[tally].to_numpy(), where), (len(self.customers), len(self.products)))

    @cached_property
    def returns(self) -> sparse.csr_array:
        return self.matrix("returned")

    def to_parts(self) -> Parts:
        frames = {"pairs": self.pairs}
        for name, side in (("customer", self.customers), ("product", self.products)):
            frames[f"{name}_attributes"] = side.attributes.rename_axis(f"{name}_id").reset_index()
            frames[f"{name}_tallies"] = side.tallies
        return Parts(frames, facts={"as_of": self.as_of.isoformat(), "rate": self.rate})

    @classmethod
    def from_parts(cls, parts: Parts) -> Self:
        frames, rate = parts.frames, parts.facts["rate"]
        customers, products = (
            Side(frames[f"{name}_attributes"].set_index(f"{name}_id"), frames[f"{name}_tallies"], rate)
            for name in ("customer", "product")
        )
        return cls(pd.Timestamp(parts.facts["as_of"]), rate, customers, products, frames["pairs"])


def _positions(ordered: pd.Series, listed: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Ids are sorted, so ties break by id whatever the order of the rows."""
    position, ids = pd.factorize(pd.concat([ordered, listed], ignore_index=True), sort=True)
    return position[: len(ordered)], ids


def _tally(group: np.ndarray, size: int, values: dict[str, np.ndarray], age: np.ndarray) -> pd.DataFrame:
    """Sums by group, and the days since each group's last line. Group -1 is dropped."""
    slot = group + 1
    sums = {name: np.bincount(slot, value, size + 1)[1:].astype(float) for name, value in values.items()}
    idle_days = np.full(size + 1, np.nan)
    np.fmin.at(idle_days, slot, age)
    return pd.DataFrame(sums | {"idle_days": idle_days[1:]})
