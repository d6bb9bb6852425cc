"""One side of the return graph, customers or products: their ids, attributes and return rates."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd

# A group's own returns outweigh what was expected of it once this many were expected.
PRIOR_RETURNS = 2.0
BANDS = 5
Kind = Literal["number", "flag", "level"]


def lift(returned: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Returns over expected returns, drawn towards 1 where there is little evidence."""
    return (returned + PRIOR_RETURNS) / (expected + PRIOR_RETURNS)


def take(values: np.ndarray, positions: np.ndarray, unknown: float = np.nan) -> np.ndarray:
    """`values[positions]`, with `unknown` at position -1."""
    return (
        np.where(positions >= 0, values[positions], unknown)
        if len(values)
        else np.full(len(positions), unknown)
    )


def _kind(values: pd.Series) -> Kind:
    if values.dtype.kind != "f":
        return "level"
    return "flag" if values.dropna().isin([0, 1]).all() else "number"


def bands(values: pd.Series) -> pd.Series:
    """Levels as they are, and numbers in a few bands of equal size."""
    if values.dtype.kind == "f" and values.nunique() > BANDS:
        return pd.qcut(values, BANDS, duplicates="drop")
    return values


@dataclass(frozen=True)
class Side:
    attributes: pd.DataFrame  # indexed by id
    tallies: pd.DataFrame  # row for row
    overall_rate: float

    def __len__(self) -> int:
        return len(self.tallies)

    def __getitem__(self, tally: str) -> np.ndarray:
        return self.tallies[tally].to_numpy()

    @property
    def ids(self) -> pd.Index:
        return self.attributes.index

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return {name: _kind(values) for name, values in self.attributes.items()}

    def positions(self, ids: pd.Series) -> np.ndarray:
        """-1 for an unknown or blank id."""
        code, distinct = pd.factorize(ids)
        return take(self.ids.get_indexer(distinct), code, -1)

    def with_only(self, names: list[str]) -> Self:
        return type(self)(self.attributes[names], self.tallies, self.overall_rate)

    def describe(self, ids: pd.Series, given: pd.DataFrame | None = None) -> pd.DataFrame:
        """The attributes of `ids`. What `given` says of an id wins over what was stored."""
        described = self.attributes.reindex(ids)
        if given is not None and len(names := described.columns.intersection(given.columns)):
            fresh = given.drop_duplicates(str(ids.name)).set_index(ids.name)[names].reindex(ids)
            for name in names:
                described[name] = (
                    fresh[name].astype(described[name].dtype).where(fresh[name].notna(), described[name])
                )
        return described

    def encode(self, described: pd.DataFrame) -> np.ndarray:
        """Attributes as numbers. A level stands for the log of its lift, so like levels lie close."""
        encoded = np.empty((len(described), self.attributes.shape[1]))
        for column, name in enumerate(self.attributes):
            levels = self._level_lifts.get(name)
            values = described[name]
            encoded[:, column] = (
                values if levels is None else take(levels.to_numpy(), levels.index.get_indexer(values))
            )
        return encoded

    @cached_property
    def _level_lifts(self) -> dict[str, pd.Series]:
        lifts = {}
        for name, values in self.attributes.items():
            if self.kinds[name] == "level":
                sums = self.tallies[["returned", "due"]].groupby(values.array).sum()
                lifts[name] = np.log(lift(sums["returned"], sums["due"] * self.overall_rate))
        return lifts

    @cached_property
    def rates(self) -> np.ndarray:
        """Each one's return rate, smoothed towards the rate of those with the same attributes."""
        returned, due = self["returned"], self["due"]
        expected = np.full(len(self), self.overall_rate)
        for _, values in self.attributes.items():
            band = pd.factorize(bands(values), use_na_sentinel=False)[0]
            expected *= lift(np.bincount(band, returned), np.bincount(band, due * expected))[band]
        return np.minimum(expected * lift(returned, due * expected), 1)
