"""Rolling backtests of the members, on which the blend's weights and quantiles are fitted."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.store_forecast.demand import with_demand
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.members.member import Fitting, Member
from tillwise.models.store_forecast.panel import Panel

ORIGINS = 12
FOLDS = 2  # how many times each member is fitted
BUDGET = 500_000  # periods read and forecast, over the series of a backtest
FEWEST_STORES = 20  # a sample keeps enough for a product's series to inform one another
BY_SERIES = "store", "first", "units", "numbers", "changes", "cross_changes", "labels"


@dataclass(frozen=True)
class Backtest:
    """Forecasts of periods that their members had not seen. Arrays are [series, origin, horizon]."""

    panel: Panel  # the series that were forecast
    origins: list[int]
    actual: np.ndarray  # NaN where unknown, and from `stop` on. A stock-out has a draw of its demand.
    forecasts: dict[str, np.ndarray]
    members: dict[str, Member]  # as they were last fitted

    @classmethod
    def run(
        cls, kinds: Mapping[str, type[Member]], panel: Panel, encoding: Encoding, stop: int, fitting: Fitting
    ) -> Self:
        """Backtest each kind of member on the columns before `stop`. A large panel is sampled."""
        panel = sample(panel, encoding, stop, fitting.settings.seed)
        schedule = list(folds(encoding, stop))
        origins = [origin for fold in schedule for origin in fold]
        shape = len(panel.keys), len(origins), encoding.horizon
        forecasts = {name: np.zeros(shape, np.float32) for name in kinds}
        members: dict[str, Member] = {}
        for name, kind in kinds.items():
            fitting.callbacks.progress(f"Backtesting {name}", len(members), len(kinds))
            for fold in schedule:
                member = members[name] = kind.fit(
                    panel, encoding, fold[0] + 1, replace(fitting, earlier=members.get(name))
                )
                for origin in fold:
                    forecasts[name][:, origins.index(origin)] = member.forecast(panel, encoding, origin)
        units = with_demand(panel, encoding, stop).units[:, :stop]
        units = np.pad(units, ((0, 0), (0, encoding.horizon)), constant_values=np.nan)
        actual = units[:, np.array(origins, int)[:, None] + 1 + np.arange(encoding.horizon)]
        return cls(panel, origins, actual, forecasts, members)

    @property
    def reach(self) -> int:
        """The furthest horizon that the history was long enough to test."""
        return int(np.flatnonzero(~np.isnan(self.actual).all(axis=(0, 1))).max(initial=-1)) + 1


def folds(encoding: Encoding, stop: int) -> Iterator[list[int]]:
    """Give runs of origins over the last year. A member is fitted up to the first of each run.

    A member that has not seen a whole year is a different forecaster from the final one, so where the
    history allows, the origins start after the first year.
    """
    year, horizon = round(encoding.calendar.seasonality.year), encoding.horizon
    earliest = max(stop - max(year, 2 * horizon), stop // 2, year if stop >= 1.25 * year else 1)
    latest = max(earliest, stop - max(1, min(horizon // 2, (stop - earliest) // 3)))
    origins = np.unique(np.linspace(earliest, latest, ORIGINS).round().astype(int)) - 1
    yield from (run.tolist() for run in np.array_split(origins[origins < stop - 1], FOLDS) if len(run))


def sample(panel: Panel, encoding: Encoding, stop: int, seed: int) -> Panel:
    """Keep as many stores as the budget allows, and then as many products."""
    most = BUDGET / (min(stop, 3 * encoding.calendar.seasonality.year) + ORIGINS * encoding.horizon)
    kept, rng = np.ones(len(panel.keys), bool), np.random.default_rng(seed)
    for name, fewest in (("store_id", FEWEST_STORES), ("product_id", 1)):
        code, ids = pd.factorize(panel.keys[name], sort=True)
        rank = rng.permutation(len(ids))[code]
        kept &= rank < max(fewest, np.searchsorted(np.bincount(rank[kept]).cumsum(), most, "right"))
    return subset(panel, kept)


def subset(panel: Panel, kept: np.ndarray) -> Panel:
    """Keep some of the series. The stores' totals stay those of the whole panel."""
    arrays = {name: getattr(panel, name)[kept] for name in BY_SERIES}
    past, stockouts = ({name: x[kept] for name, x in each.items()} for each in (panel.past, panel.stockouts))
    keys = panel.keys[kept].reset_index(drop=True)
    return replace(panel, keys=keys, past=past, stockouts=stockouts, **arrays)
