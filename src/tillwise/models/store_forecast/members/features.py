"""What the trees read: a series' past over its running mean, its peers', the calendar and the plan."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from tillwise.models.store_forecast.members.history import History, known_mean, ratio, running_mean, take
from tillwise.models.store_forecast.members.terms import days_from_easter

SCALE = 1 / 4  # the half-life of the running mean that scales everything, as a share of the memory
HALF_LIVES = (1 / 50, 1 / 12, 1, 3)


@dataclass(frozen=True)
class Rows:
    """Forecasts to describe. Each array has an entry for each."""

    history: History
    series: np.ndarray  # the panel's rows that are read
    row: np.ndarray  # a position in `series`
    origin: np.ndarray
    target: np.ndarray  # the column that is forecast

    def describe(self) -> tuple[np.ndarray, np.ndarray]:
        """Give the features [row, feature], and the scale that the target is divided by."""
        units = self.history.units[self.series]
        level = _level(units, self.history.encoding.calendar.seasonality.memory)
        parts = self._own(units, level), self._peers(), self._plan(units, level), self._fixed()
        columns = [column.astype(np.float32) for part in parts for column in part]
        return np.array(columns).T, level[self.row, self.origin]

    def _own(self, units: np.ndarray, level: np.ndarray) -> Iterator[np.ndarray]:
        seasonality, now = self.history.encoding.calendar.seasonality, (self.row, self.origin)
        memory, scale, ahead = seasonality.memory, level[now], self.target - self.origin
        yield from (ahead, np.log(scale), units[now] / scale)
        yield from (running_mean(units, share * memory)[now] / scale for share in HALF_LIVES)
        yield running_mean(np.abs(np.diff(units, prepend=np.nan)), memory / 2)[now] / scale
        yield running_mean(np.sign(units), memory / 4)[now]
        yield self.origin - np.maximum.accumulate(np.where(units > 0, np.arange(units.shape[1]), -1), 1)[now]
        yield from self._cycles(units, scale)
        yield from self._last_years(units, level, self.row)

    def _cycles(self, units: np.ndarray, scale: np.ndarray) -> Iterator[np.ndarray]:
        """Tell what sold at the target's place in the week, or in a round of orders."""
        seasonality = self.history.encoding.calendar.seasonality
        for cycle in (int(cycle) for cycle in seasonality.cycles if cycle == int(cycle)):
            latest = self.target + (self.origin - self.target) // cycle * cycle
            for half_life in (1, 4, 16) if cycle == seasonality.season else (3,):
                yield take(running_mean(units, half_life, cycle), self.row, latest, self.origin) / scale

    def _peers(self) -> Iterator[np.ndarray]:
        """Describe the series' product over its stores, its store, and the chain."""
        history, panel = self.history, self.history.panel
        memory = history.encoding.calendar.seasonality.memory
        product = pd.factorize(panel.keys["product_id"])[0]
        chain = np.zeros(len(history.store_units), int)
        peers = [
            (_index(history.units, product, memory), product[self.series][self.row]),
            (_index(history.store_units, chain, memory), np.zeros_like(self.row)),
        ]
        for units, row in peers:
            level = _level(units, memory)
            yield from self._last_years(units, level, row)
        store = panel.store[self.series][self.row]
        for units, row in (peers[0], (history.store_units, store)):
            yield (running_mean(units, memory / 12) / _level(units, memory))[row, self.origin]

    def _last_years(self, units: np.ndarray, level: np.ndarray, row: np.ndarray) -> Iterator[np.ndarray]:
        """Tell how earlier years went, from this origin's date to this target's."""
        calendar = self.history.encoding.calendar
        seasonality, daily = calendar.seasonality, calendar.frequency == "daily"
        lags = [round(seasonality.year * years) for years in range(1, seasonality.years + 1)]

        def read(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
            return take(values, row, columns, self.origin)

        then = np.array([read(level, self.origin - lag) for lag in lags])
        same = np.array([read(units, self.target - lag) for lag in lags])
        steps = (-7, 7) if daily else (-1, 1)
        beside = [np.array([read(units, self.target - lag + step) for lag in lags]) for step in steps]
        around = known_mean(np.array([same, *beside]), axis=0)
        yield from (same[0] / then[0], known_mean(same / then, 0), known_mean(around / then, 0))
        yield from (known_mean(x, 0) / level[row, self.origin] for x in (same, around))
        if daily:  # the same date, over what its weekday usually sold
            date = self.target - 365
            yield ratio(read(units, date), read(running_mean(units, 4, 7), date - 7))

    def _plan(self, units: np.ndarray, level: np.ndarray) -> Iterator[np.ndarray]:
        history, panel = self.history, self.history.panel
        seasonality, end = history.encoding.calendar.seasonality, self.origin + history.encoding.horizon
        series, now = self.series[self.row], (self.row, self.origin)
        relative = units / level
        for index in range(panel.numbers.shape[2]):
            values = panel.numbers[..., index]
            past = np.where(np.isnan(units), np.nan, values[self.series, : history.length])
            usual = running_mean(past, SCALE * seasonality.memory)
            planned, moves = values[series, self.target], past - usual
            # The series' own slope so far, which trees could not work out from its rows.
            covariance, variance = (
                running_mean(moves * x, 2 * seasonality.memory) for x in (relative - 1, moves)
            )
            move = planned - usual[now]
            yield from (move, move * covariance[now] / (variance[now] + 1e-3))
            for lag in (1, -1, round(seasonality.year)):
                yield planned - take(values, series, self.target - lag, end)
            yield panel.cross_changes[series, self.target, index]
        yield from panel.labels[series, self.target].T
        yield from (take(history.shut, series, self.target - lag, end) for lag in (1, -1))

    def _fixed(self) -> Iterator[np.ndarray]:
        """Give the target's place in the calendar, and the series' attributes."""
        calendar = self.history.encoding.calendar
        dates = pd.DatetimeIndex(calendar.labels(self.history.periods))
        places = [dates.day_of_year]
        if calendar.frequency != "monthly":
            places += [dates.day_of_week, dates.day, days_from_easter(dates).clip(-15, 15)]
        yield from (np.asarray(place)[self.target] for place in places)
        yield from attributes(self.history)[self.series][self.row].T


def attributes(history: History) -> np.ndarray:
    """Give the attributes of each series' store and product, as numbers and label codes."""
    encoding, panel = history.encoding, history.panel
    of_stores = np.hstack(encoding.store_encoder.encode(encoding.stores.table))
    return np.hstack([of_stores[panel.store], *encoding.catalog.encode(panel.keys["product_id"])])


def _level(units: np.ndarray, memory: int) -> np.ndarray:
    """Give a running mean that a silence does not bring to zero. It is NaN until the first sale."""
    level = 0.9 * running_mean(units, SCALE * memory) + 0.1 * running_mean(units, 2 * memory)
    return np.where(level > 0, level, np.nan)


def _index(units: np.ndarray, group: np.ndarray, memory: int) -> np.ndarray:
    """Sum each group's known units over what the same series usually sell: [group, period]."""
    total = sparse.csr_array((np.ones(len(group)), (group, np.arange(len(group)))))
    usual = np.where(np.isnan(units), 0, running_mean(units, 8 * memory))
    return ratio(total @ np.nan_to_num(units), total @ usual)
