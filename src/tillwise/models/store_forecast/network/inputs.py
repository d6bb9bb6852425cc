"""What a network learns before it trains, and with it turns a history into the source of its batches."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import pandas as pd
from scipy import sparse

from tillwise.data.state import Stored
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.members.history import Closures, History, ratio
from tillwise.models.store_forecast.members.terms import days_from_easter, days_from_new_year
from tillwise.models.store_forecast.network.habits import Habits
from tillwise.models.store_forecast.network.lift import fit_lift, log_lift
from tillwise.models.store_forecast.network.links import Links
from tillwise.models.store_forecast.network.plan import Plan
from tillwise.models.store_forecast.network.windows import Source
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.periods import Calendar
from tillwise.preprocessing.attributes import id_codes

ANNUAL_YEARS = 0.9  # of history, from which the network is told the time of year
# Dates too sharp for waves, as the corners of tent-shaped features: days from Easter, from New Year's Day,
# and from the end of a month.
KNOTS: dict[str, list[tuple[int, ...]]] = {
    "daily": [(-14, -3, 2, 8), (-45, -24, -13, -9, -8, -3, -1, 2, 8), (-3, 0, 1, 5)],
    "weekly": [(-17, -7, 0, 10), (-42, -21, -14, -7, 0, 7, 21), ()],
    "monthly": [(), (), ()],
}


@dataclass(frozen=True)
class Inputs:
    """The fitted part of a network's inputs."""

    plan: Annotated[Plan, Stored(prefix="plan.")]
    lift: np.ndarray  # [product code, term]
    links: Links
    linked: bool  # if not, Â = I
    annual: bool
    format_1: bool = False  # whether the network was trained on that format's inputs, which have no `plan`

    @classmethod
    def learn(cls, history: History, closures: Closures, linked: bool) -> Self:
        plan, encoding = Plan.learn(history), history.encoding
        panel = plan.read(_seen(history, closures), history)
        # A regression with no seasons would fit a drifting number to them, so those are left to the network.
        panel.changes[..., plan.drifting] = 0
        annual = history.length >= ANNUAL_YEARS * encoding.calendar.seasonality.year
        return cls(
            plan, fit_lift(panel, encoding), Links.learn(history) if linked else Links(), linked, annual
        )

    def source(self, history: History, closures: Closures) -> Source:
        panel, encoding = _seen(history, closures), history.encoding
        if self.format_1:
            return self.source_of_format_1(panel, encoding)
        panel, products = self.plan.read(panel, history), panel.keys["product_id"]
        lift, plain = self._lifted(panel, encoding)
        alone = sparse.eye_array(len(plain), dtype=np.float32, format="csr")
        by_product = sparse.csr_array((alone.data, (pd.factorize(products)[0], alone.indices)))
        habits = Habits.of(plain, by_product, history)
        waves, calendar = _dates(encoding.calendar, history.periods)
        ahead = np.arange(1, encoding.horizon + 1, dtype=np.float32)
        numbers, labels = zip(_of_stores(panel, encoding), encoding.catalog.encode(products), strict=True)
        return Source(
            panel,
            encoding,
            adjacency=self.links.adjacency(panel, encoding) if self.linked else alone,
            lift=lift,
            plain=plain,
            product_units=_product_index(plain, habits.mean, by_product),
            waves=waves * self.annual,  # zero, not absent, so that a later fit can start from this one
            calendar=np.hstack([calendar, _feasts(encoding.calendar, history.periods)], dtype=np.float32),
            horizons=np.stack([np.log(ahead) / 2, 1 / ahead]),
            attributes=np.hstack(numbers),
            identity=np.hstack(labels),
            habits=habits,
        )

    def source_of_format_1(self, panel: Panel, encoding: Encoding) -> Source:
        """Give the inputs that versions of format 1 were trained on."""
        lift, plain = self._lifted(panel, encoding)
        waves, calendar = _dates(encoding.calendar, panel.start + np.arange(lift.shape[1]))
        product, (numbers, labels) = pd.factorize(panel.keys["product_id"])[0], _of_stores(panel, encoding)
        return Source(
            panel,
            encoding,
            adjacency=self.links.adjacency(panel, encoding),
            lift=lift,
            plain=plain,
            product_units=pd.DataFrame(plain, copy=False).groupby(product).mean().to_numpy(),
            waves=waves if self.annual else waves[:, :0],
            calendar=calendar,
            horizons=np.eye(encoding.horizon, dtype=np.float32),
            attributes=numbers,
            identity=labels,
            habits=Habits.none(len(plain)),
            format_1=True,
        )

    def _lifted(self, panel: Panel, encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
        """Give the lift's logarithm, and the units without it."""
        lift = log_lift(panel, encoding, self.lift)
        return lift, panel.units * np.exp(-lift[:, : panel.length])


def _seen(history: History, closures: Closures) -> Panel:
    """Cut the panel at the history's origin, and give it the history's units."""
    panel, length, width = history.panel, history.length, len(history.periods)
    planned = {
        name: getattr(panel, name)[:, :width] for name in ("numbers", "changes", "cross_changes", "labels")
    }
    store_units = history.store_units
    if closures.below or closures.above or closures.labels:
        store_units = np.where(store_units > 0, store_units, np.nan)
    return replace(
        panel,
        units=history.units,
        store_units=store_units,
        closed=panel.closed[:, :length],
        past={name: values[:, :length] for name, values in panel.past.items()},
        **planned,
    )


def _of_stores(panel: Panel, encoding: Encoding) -> tuple[np.ndarray, np.ndarray]:
    """Give each series its store's numbers, and the codes of its product and of its store's categories."""
    numbers, labels = encoding.store_encoder.encode(encoding.stores.table)
    products = id_codes(panel.keys["product_id"], encoding.products)
    return numbers[panel.store], np.column_stack([products, labels[panel.store]])


def _product_index(plain: np.ndarray, mean: np.ndarray, by_product: sparse.csr_array) -> np.ndarray:
    """Average each product's series, so that the average does not move with which of them are known."""
    index = ratio(by_product @ np.nan_to_num(plain), by_product @ (mean * ~np.isnan(plain)))
    return index * ratio(by_product @ mean, by_product @ np.sign(mean))


def _dates(calendar: Calendar, periods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Describe each period's place in the year, and apart from that its place in the month and the week."""
    shorter = calendar.features(periods, annual=False)
    return calendar.features(periods, annual=True)[:, : -shorter.shape[1]], shorter


def _feasts(calendar: Calendar, periods: np.ndarray) -> np.ndarray:
    """Give the features of `KNOTS`: [period, feature]."""
    dates = pd.DatetimeIndex(calendar.labels(periods))
    new_year = days_from_new_year(dates)
    month_end = np.where(dates.day > 15, dates.day - dates.days_in_month, dates.day)
    offsets = zip((days_from_easter(dates), new_year, month_end), KNOTS[calendar.frequency], strict=True)
    tents = [np.interp(days, knots, peak) for days, knots in offsets for peak in np.eye(len(knots))[1:-1]]
    return np.reshape(tents, (len(tents), len(periods))).T
