"""What a member may know at an origin: the demand up to it, and when each series can sell."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.ndimage import binary_dilation
from scipy.signal import lfilter

from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.members.censoring import Censored, ran_out
from tillwise.models.store_forecast.panel import Panel
from tillwise.preprocessing.attributes import FIRST_LEVEL

SLOW = 0.2  # the share of its periods in which a slow seller sells
SURPRISE = 9.0  # chance explains no silence whose probability is below exp(-SURPRISE)


@dataclass(frozen=True)
class Closures:
    """The planned values under which nothing was ever sold, such as Open=0."""

    below: dict[str, float]  # numeric covariate -> the encoded value at or below which nothing sold
    above: dict[str, float]
    labels: dict[str, list[str]]  # categorical covariate -> its levels

    @classmethod
    def fit(cls, panel: Panel, encoding: Encoding, stop: int) -> Self:
        units = panel.units[:, :stop]
        known, sold = ~np.isnan(units), units > 0
        rate = sold.sum(axis=1) / (known.sum(axis=1) + 1)

        def shuts(planned: np.ndarray) -> bool:
            # A series that was only ever seen under the value says nothing of it, as its rate is zero.
            expected = (planned & known).sum(axis=1) @ -np.log1p(-rate)
            return bool(expected > SURPRISE and not (planned & sold).any())

        found = cls({}, {}, {})
        for index, number in enumerate(encoding.covariates.numbers):
            values = panel.numbers[:, :stop, index]
            low, high = (float(extreme(values[known], initial=0)) for extreme in (np.min, np.max))
            if shuts(values == low):
                found.below[number.name] = low
            if shuts(values == high):
                found.above[number.name] = high
        for index, category in enumerate(encoding.covariates.categories):
            codes = panel.labels[:, :stop, index]
            unsold = np.setdiff1d(codes[known], codes[sold])
            levels = dict(enumerate(category.levels, FIRST_LEVEL))
            if shut := [levels[code] for code in unsold if code in levels and shuts(codes == code)]:
                found.labels[category.name] = shut
        return found

    def planned(self, panel: Panel, encoding: Encoding) -> np.ndarray:
        """Tell where the plan rules out any sale: [series, period]."""
        shut = np.zeros(panel.numbers.shape[:2], bool)
        for index, number in enumerate(encoding.covariates.numbers):
            values = panel.numbers[..., index]
            shut |= values <= self.below.get(number.name, -np.inf)
            shut |= values >= self.above.get(number.name, np.inf)
        for index, category in enumerate(encoding.covariates.categories):
            codes = [FIRST_LEVEL + category.levels.index(x) for x in self.labels.get(category.name, ())]
            shut |= np.isin(panel.labels[..., index], codes)
        return shut


@dataclass(frozen=True)
class History:
    """A panel as seen from an origin. Members read units only from here, so none can look ahead."""

    panel: Panel
    encoding: Encoding
    # [series, period up to the origin]: NaN where demand could not show, and its mean where stock ran out
    units: np.ndarray
    store_units: np.ndarray  # [store, period up to the origin]: as sold, and NaN likewise
    shut: np.ndarray  # [series, period up to the horizon]: by the plan
    trading: np.ndarray  # [series]: whether its store has not fallen silent
    lift: np.ndarray | float = 1.0  # [series, horizon]: of the holidays, if `units` are without theirs

    @classmethod
    def at(cls, panel: Panel, encoding: Encoding, closures: Closures, origin: int) -> Self:
        stop = origin + 1
        shut = closures.planned(panel, encoding)[:, : stop + encoding.horizon]
        units = panel.units[:, :stop].clip(0)
        store_units = panel.store_units[:, :stop]
        paused = _pauses(store_units, encoding)
        _blank_before_launch(units, ~np.isnan(store_units)[panel.store] & encoding.absent_is_zero)
        units[shut[:, :stop] | paused[panel.store]] = np.nan
        if panel.stockouts:
            _restore_demand(panel, encoding, closures, units)
        # A store that has fallen silent while others trade stays shut, unless it was the plan that shut it.
        latest = store_units[:, -1]
        silent = panel.closed[:, origin] | (paused[:, -1] & (latest <= 0) & (latest > 0).any())
        explained = shut[:, max(0, stop - _shortest_pause(encoding)) : stop].all(axis=1)
        trading = ~silent[panel.store] | explained
        return cls(panel, encoding, units, np.where(paused, np.nan, store_units), shut, trading)

    @property
    def length(self) -> int:
        return self.units.shape[1]

    @property
    def selling(self) -> np.ndarray:
        """Whether a sale is possible: [series, horizon]."""
        return self.trading[:, None] & ~self.shut[:, self.length :]

    @property
    def periods(self) -> np.ndarray:
        """The period of each column, up to the horizon."""
        return self.panel.start + np.arange(self.shut.shape[1])

    def sample(self, most: int, rng: np.random.Generator) -> np.ndarray:
        """Draw some of the series that have sold, or of all if none has, in order."""
        sold = (self.units > 0).any(axis=1)
        return np.sort(rng.permutation(np.flatnonzero(sold | ~sold.any()))[:most])


def running_mean(values: np.ndarray, half_life: float, stride: int = 1) -> np.ndarray:
    """Average the known values up to each column, `stride` apart. Weights halve in `half_life` strides."""
    count, length = values.shape
    padded = np.pad(values, ((0, 0), (0, -length % stride)), constant_values=np.nan)
    padded = padded.reshape(count, -1, stride)
    decay = [1, -(0.5 ** (1 / half_life))]
    total, weight = (lfilter([1], decay, x, axis=1) for x in (np.nan_to_num(padded), ~np.isnan(padded)))
    return ratio(total, weight).reshape(count, -1)[:, :length].astype(np.float32)


def volatility(units: np.ndarray, memory: int) -> np.ndarray:
    """Measure how much each series had moved by each column, as a standard deviation.

    A series with few periods is taken to be as erratic as it is large.
    """
    level, seen = running_mean(units, 2 * memory), np.cumsum(~np.isnan(units), axis=1)
    variance = np.nan_to_num(running_mean(np.diff(units, prepend=np.nan) ** 2, 2 * memory)) / 2
    return np.sqrt(variance + level**2 * (0.05**2 + 1 / np.maximum(seen, 1) ** 2))


def known_mean(values: np.ndarray, axis: int = -1, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """Average the known values, and give NaN where there are none."""
    return ratio((np.nan_to_num(values) * weights).sum(axis), (~np.isnan(values) * weights).sum(axis))


def ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """Divide, and give NaN where the divisor is not positive."""
    return above / np.where(below > 0, below, np.nan)


def take(values: np.ndarray, rows: np.ndarray, columns: np.ndarray, last: np.ndarray | int) -> np.ndarray:
    """Read `values[rows, columns]`, with NaN for columns before the first or after `last`."""
    inside = (columns >= 0) & (columns <= last)
    return np.where(inside, values[rows, columns.clip(0, values.shape[1] - 1)], np.nan)


def recency(length: int, half_life: float) -> np.ndarray:
    """Weigh columns by their age, with 1 for the last."""
    return 0.5 ** (np.arange(length)[::-1] / half_life)


def _restore_demand(panel: Panel, encoding: Encoding, closures: Closures, units: np.ndarray) -> None:
    """Give the stock-outs their mean demand, in place."""
    out = ran_out(panel, units)
    if (key := ("demand", units.shape[1], repr(closures))) not in panel.memo:
        censored = Censored.fit(panel, encoding, units)
        units[censored.series, censored.column] = censored.moments()[0]
        panel.memo[key] = units[out]
    units[out] = panel.memo[key]


def _blank_before_launch(units: np.ndarray, on_sale: np.ndarray) -> None:
    """Make the periods before each series' first sale unknown, in place.

    A slow seller's wait for its first sale may be like any other of its waits. Its periods are then zero
    where it could have been `on_sale`, or its history would always begin with a sale, and so run high.
    """
    sold = units > 0
    before = np.arange(units.shape[1]) < sold.argmax(axis=1)[:, None]
    rate = sold.sum(axis=1) / (~before).sum(axis=1)
    waited = (rate < SLOW) & (rate * (before & on_sale).sum(axis=1) < SURPRISE / 2)
    units[before] = np.where(on_sale & waited[:, None], 0, np.nan)[before]


def _shortest_pause(encoding: Encoding) -> int:
    return max(2, encoding.closed_after // 4)


def _pauses(units: np.ndarray, encoding: Encoding) -> np.ndarray:
    """Mark the silences that were too long to be chance, and the part-periods at their ends: [store, period].

    One that comes round each year is a season, and is not marked.
    """
    sold, length = units > 0, units.shape[1]
    column = np.arange(length)
    before = np.maximum.accumulate(np.where(sold, column, -1), axis=1)
    after = np.minimum.accumulate(np.where(sold, column, length)[:, ::-1], axis=1)[:, ::-1]
    silent = np.pad(np.cumsum(units <= 0, axis=1), ((0, 0), (1, 0)))
    run: np.ndarray = np.take_along_axis(silent, after, 1) - np.take_along_axis(silent, before + 1, 1)
    # How often a sale follows a sale is not lowered by one long silence, as the share of sales would be.
    rate = (sold[:, 1:] & sold[:, :-1]).sum(axis=1) / (sold[:, :-1].sum(axis=1) + 1)
    paused = (run >= _shortest_pause(encoding)) & (run * -np.log1p(-rate)[:, None] > SURPRISE)
    year = round(encoding.calendar.seasonality.year)
    yearly = paused[:, year:] & paused[:, :-year] & (run[:, year:] < year)
    paused[:, year:] &= ~yearly
    paused[:, :-year] &= ~yearly
    return binary_dilation(paused, np.ones((1, 3), bool))
