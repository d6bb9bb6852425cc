"""The tables `stores` and `products` as they were given, for names and for groups."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pandas as pd

from tillwise.data.frames import require_columns
from tillwise.models.contract import Tables
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.spec import FORECAST

_NAME = re.compile(
    r"((store|shop|branch|product|item|article|sku)[ _]?)?(name|title|description)|.*名称", re.I
)
LONGEST_NAME = 120
_TAKEN = {column.name for column in FORECAST.outputs}


@dataclass(frozen=True)
class Directory:
    stores: pd.DataFrame
    products: pd.DataFrame

    @classmethod
    def empty(cls) -> Self:
        return cls(*(pd.DataFrame({key: pd.Series(dtype="str")}) for key in SERIES))

    def updated(self, tables: Tables) -> Self:
        """Take the rows and columns of any newer `stores` and `products`."""

        def merged(name: str, old: pd.DataFrame, key: str) -> pd.DataFrame:
            return (
                tables[name].set_index(key).combine_first(old.set_index(key)).reset_index()
                if name in tables
                else old
            )

        return type(self)(
            merged("stores", self.stores, "store_id"), merged("products", self.products, "product_id")
        )

    @cached_property
    def _columns(self) -> dict[str, pd.Series]:
        """Each column, indexed by its id. A header that both tables have, or the answer, gets a prefix."""
        shared = _TAKEN | set(self.stores.columns.intersection(self.products.columns))
        return {
            f"{key.removesuffix('id')}{name}" if name in shared else str(name): values
            for key, table in zip(SERIES, (self.stores, self.products), strict=True)
            for name, values in table.set_index(key).items()
        }

    def check(self, group_by: list[str]) -> None:
        require_columns("group_by", group_by, "each of stores and products", [*SERIES, *self._columns])

    def labels(self, rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
        """Look up these columns for rows that have both ids."""
        self.check(columns)
        found = {n: rows[n] if n in SERIES else _look_up(rows, self._columns[n]) for n in columns}
        return pd.DataFrame(found, rows.index)

    def named(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Put store_name and product_name after their ids, where the tables have names."""
        rows = rows.copy()
        for key in rows.columns.intersection(SERIES):
            own = [v for v in self._columns.values() if v.index.name == key and _NAME.fullmatch(str(v.name))]
            if own:
                names = min(own, key=lambda values: "description" in str(values.name).lower())
                shown = _look_up(rows, names).astype("str").str[:LONGEST_NAME]
                rows.insert(list(rows).index(key) + 1, key.replace("_id", "_name"), shown)
        return rows


def _look_up(rows: pd.DataFrame, values: pd.Series) -> pd.Series:
    return values.reindex(rows[values.index.name]).set_axis(rows.index)
