"""What is fixed about stores and products."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks, require_shared_ids
from tillwise.preprocessing.attributes import label_codes, label_levels, sort_attributes
from tillwise.preprocessing.scaling import Scaler


@dataclass(frozen=True)
class AttributeEncoder:
    """The scaling and the levels of the attributes of stores, or of products."""

    numbers: dict[str, tuple[float, float]]  # column -> the mean and spread of its log1p
    categories: dict[str, list[str]]  # column -> its levels

    @property
    def names(self) -> list[str]:
        return [*self.numbers, *self.categories]

    @classmethod
    def fit(cls, table: pd.DataFrame, name: str, skip: list[str], remarks: Remarks) -> Self:
        found = sort_attributes(table, skip)
        remarks.note(*found.notes(name))
        scaler = Scaler.fit(table[found.numbers].to_numpy(float))
        numbers = dict(zip(found.numbers, np.broadcast(scaler.centre, scaler.spread), strict=True))
        return cls(numbers, {column: label_levels(table[column]) for column in found.categories})

    def encode(self, table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Give standardised numbers beside flags for the missing ones, and label codes."""
        mean, spread = np.reshape(list(self.numbers.values()), (-1, 2)).T
        numbers = table[list(self.numbers)].to_numpy(float)
        scaled = Scaler(centre=mean, spread=spread, limit=5, fill=0).transform(numbers)
        codes = [label_codes(table[name], levels) for name, levels in self.categories.items()]
        return (
            np.hstack([scaled, np.isnan(numbers)], dtype=np.float32),
            np.array(codes, np.int64).reshape(len(codes), len(table)).T,
        )


@dataclass(frozen=True)
class Catalog:
    """The attributes of the products that the table `products` lists."""

    encoder: AttributeEncoder
    table: pd.DataFrame  # product_id and the attributes

    @classmethod
    def empty(cls) -> Self:
        return cls(AttributeEncoder({}, {}), pd.DataFrame({"product_id": pd.Series(dtype="str")}))

    @classmethod
    def fit(cls, products: pd.DataFrame, sold: pd.Series, remarks: Remarks) -> Self:
        require_shared_ids(sold, "sales", products["product_id"], "products")
        encoder = AttributeEncoder.fit(products, "products", ["product_id"], remarks)
        return cls(encoder, products[["product_id", *encoder.names]].reset_index(drop=True))

    def updated(self, newer: pd.DataFrame) -> Self:
        """Take the values of `newer` in place of ours."""
        old = self.table.set_index("product_id")
        given = newer.set_index("product_id").reindex(columns=old.columns).astype(old.dtypes)
        return type(self)(self.encoder, given.combine_first(old).reset_index())

    def encode(self, products: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Give the numbers and label codes of these products. An unlisted one has blanks."""
        return self.encoder.encode(self.table.set_index("product_id").reindex(products))
