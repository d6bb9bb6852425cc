"""Boosted trees that forecast any series, any number of periods ahead, as a multiple of its running mean."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import lightgbm
import numpy as np

from tillwise.models.store_forecast.members.features import Rows
from tillwise.models.store_forecast.members.history import Closures, History, recency, volatility
from tillwise.models.store_forecast.members.member import Fitting, Member

FITTED_SERIES = 3000
MOST_ROWS = 60_000
ROWS_A_CELL = 2  # how many origins each known period is forecast from, where there is room
FEWEST_ROWS = 50
ROUNDS = 120
HALF_LIFE = 1.5  # of a period's chance to be drawn, in years
LARGEST = 20.0  # multiple of the running mean, unless the series has sold half as much before
PARAMETERS = {
    "objective": "l2",
    "learning_rate": 0.07,
    "num_leaves": 31,
    "min_data_in_leaf": 150,
    "feature_fraction": 0.5,
    "extra_trees": True,
    "max_bin": 63,
    "bin_construct_sample_cnt": 20_000,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}


@dataclass(frozen=True)
class BoostedTrees(Member):
    """One set of trees for all series and horizons."""

    trees: str  # in LightGBM's text format; empty if there was too little to learn from

    @classmethod
    def learn(cls, history: History, closures: Closures, fitting: Fitting) -> Self:
        rng = fitting.rng
        rows = _draw(history, rng)
        features, scale = rows.describe()
        if (usable := scale > 0).sum() < FEWEST_ROWS:
            return cls(closures, "")
        units = history.units[rows.series]
        # Both depend only on the past. A weight or a limit that knew the outcome would teach a low forecast.
        now, memory = (rows.row, rows.origin), history.encoding.calendar.seasonality.memory
        limit = np.maximum(LARGEST * scale, 2 * np.fmax.accumulate(units, axis=1)[now])
        target = np.minimum(units[rows.row, rows.target], limit) / scale
        # Erratic series, and those that have dwindled, would otherwise drown the others.
        weight = (scale / volatility(units, memory)[now])[usable] ** 2
        data = lightgbm.Dataset(features[usable], target[usable], weight=weight / weight.mean())
        booster = lightgbm.train(PARAMETERS | {"seed": int(rng.integers(2**31))}, data, ROUNDS)
        return cls(closures, booster.model_to_string())

    def expect(self, history: History) -> np.ndarray:
        count, horizon = history.selling.shape
        row, ahead = np.indices((count, horizon)).reshape(2, -1)
        origin = np.full_like(row, history.length - 1)
        features, scale = Rows(history, np.arange(count), row, origin, origin + 1 + ahead).describe()
        return (scale * (self._booster.predict(features) if self.trees else 1)).reshape(count, horizon)

    @cached_property
    def _booster(self) -> lightgbm.Booster:
        return lightgbm.Booster(model_str=self.trees)


def _draw(history: History, rng: np.random.Generator) -> Rows:
    """Draw known periods, the recent ones more often, and for each an origin within the horizon."""
    series, horizon = history.sample(FITTED_SERIES, rng), history.encoding.horizon
    row, target = np.nonzero(~np.isnan(history.units[series]))
    chance = recency(history.length, HALF_LIFE * history.encoding.calendar.seasonality.year)[target]
    count = min(MOST_ROWS, len(row) * min(ROWS_A_CELL, horizon))
    # Systematic sampling repeats a period no more often than its chance demands.
    drawn = np.searchsorted(chance.cumsum(), (np.arange(count) + rng.random()) / max(count, 1) * chance.sum())
    row, target = row[drawn], target[drawn]
    origin = target - rng.integers(1, horizon + 1, count)
    inside = origin >= 0
    return Rows(history, series, row[inside], origin[inside], target[inside])
