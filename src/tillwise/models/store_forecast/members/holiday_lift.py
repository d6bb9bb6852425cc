"""How holidays multiply demand. Members read a history with that divided out, and it multiplies their answer.

One or two occurrences would not teach trees or a network much, so the effects are measured once for all
members, on the sum of a country's series. Products and stores then depart from those as far as is clear.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.ndimage import uniform_filter1d
from scipy.special import chdtri

from tillwise.data.state import Arrays
from tillwise.models.store_forecast.events import DAY, Term, event_terms
from tillwise.models.store_forecast.members.event_study import EventStudy, design_of
from tillwise.models.store_forecast.members.history import History, ratio
from tillwise.models.store_forecast.members.smoother import (
    LOCAL,
    TINY,
    Smoother,
    local_level,
    summing,
    whole_products,
)
from tillwise.preprocessing.attributes import FIRST_LEVEL, id_codes

PASSES, STEPS = 2, 3  # of fitting the plan and then the holidays, and of the smoother in each
FAINT = 0.2  # a period that sells less of the usual than this says too little of ordinary demand
SHUT = 0.025  # and one that sells less than this is a closure
MAX_LOG_LIFT = 5.0
CHANCE = 0.005  # that groups which do not differ in a term are taken to


@dataclass(frozen=True)
class HolidayLift:
    """The effects on log demand, by country. The country that sold most comes first."""

    terms: dict[str, list[Term]] = field(default_factory=dict)
    ending: dict[str, bool] = field(default_factory=dict)  # whether a week's label is its last day
    chain: Arrays = field(default_factory=dict)  # [term]
    products: Arrays = field(default_factory=dict)  # [product code, term]: departures from the chain's
    stores: Arrays = field(default_factory=dict)  # [store, term]: likewise, and last zeros for a new store

    @classmethod
    def fit(cls, history: History) -> Self:
        found, encoding = cls(), history.encoding
        if not encoding.countries.usual:
            return found
        codes = encoding.countries.of(encoding.stores.table)[history.panel.store]
        sold = pd.Series(np.nansum(history.units, axis=1)).groupby(codes.astype("U2")).sum()
        countries = sold[(sold > 0) & (sold.index != "")].sort_values(ascending=False).index
        for _ in range(PASSES):
            shape = _ordinary_shape(found.removed(history)) * ~np.isnan(history.units)
            lift, found = found._lift(history)[0], cls()
            for country in countries:
                found._add(country, history, codes, shape, lift)
        return found

    def removed(self, history: History) -> History:
        """Divide the lift out of a history, and give it that of the periods ahead."""
        if not self.terms:
            return history
        length, (of_series, of_stores) = history.length, self._lift(history)

        def without(units: np.ndarray, lift: np.ndarray) -> np.ndarray:
            return units / np.where(lift < FAINT, np.nan, lift)[:, :length]

        return replace(
            history,
            units=without(history.units, of_series),
            store_units=without(history.store_units, of_stores),
            lift=np.where(of_series < SHUT, 0, of_series)[:, length:],
        )

    def _lift(self, history: History) -> tuple[np.ndarray, np.ndarray]:
        """Give the multiples [series, period up to the horizon] and [store, period up to the horizon]."""
        panel, encoding = history.panel, history.encoding
        codes = encoding.countries.of(encoding.stores.table)
        product = id_codes(panel.keys["product_id"], encoding.products)
        of_stores = np.zeros((len(codes), len(history.periods)), np.float32)
        of_series = np.zeros(history.shut.shape, np.float32)
        for code in sorted(set(codes) - {""}) if self.terms else ():
            # A country that training never saw borrows the effects of the events that it shares.
            country = code[:2] if code[:2] in self.terms else next(iter(self.terms))
            falling = event_terms(code, encoding.calendar, history.periods, self.ending[country])
            design = design_of(falling, self.terms[country], len(history.periods))
            stores, series = np.flatnonzero(codes == code), codes[panel.store] == code
            own = self.stores[country][stores.clip(max=len(self.stores[country]) - 1)]
            of_stores[stores] = (self.chain[country] + own) @ design
            of_series[series] = self.products[country][product[series]] @ design
        of_series += of_stores[panel.store]
        return np.exp(of_series.clip(-MAX_LOG_LIFT, MAX_LOG_LIFT)), np.exp(of_stores.clip(max=MAX_LOG_LIFT))

    def _add(
        self, country: str, history: History, codes: np.ndarray, shape: np.ndarray, lift: np.ndarray
    ) -> None:
        """Fit one country. `lift` is the best that is known so far, and keeps holidays out of the levels."""
        encoding, periods = history.encoding, history.periods[: history.length]
        series = np.flatnonzero(codes.astype("U2") == country)
        region, regions = pd.factorize(codes[series])
        units, shape = np.nan_to_num(history.units[series]), shape[series]
        lift, memory = lift[series, : len(periods)], encoding.calendar.seasonality.memory
        usual = local_level(units, shape * lift, 2 * memory) * shape
        study = EventStudy.fit(list(regions), summing(region), units, usual, encoding.calendar, periods)
        self.terms[country], self.ending[country] = study.terms, study.ending
        self.chain[country] = study.effects

        groups = [id_codes(history.panel.keys["product_id"], encoding.products), history.panel.store]
        sizes = FIRST_LEVEL + len(encoding.products), len(encoding.stores.table) + 1
        departures = [np.zeros((size, len(study.terms)), np.float32) for size in sizes]
        lift = np.exp((study.effects @ study.design).clip(-MAX_LOG_LIFT, MAX_LOG_LIFT))[region]
        for _ in range(PASSES):
            for group, slopes in zip(groups, departures, strict=True):
                ordinary = local_level(units, shape * lift, LOCAL * memory) * shape
                _refit_departures(slopes, lift, group[series], region, study, units, ordinary)
        self.products[country], self.stores[country] = departures


def _ordinary_shape(history: History) -> np.ndarray:
    """Give what the plan and the weekday multiply each period by."""
    panel, shape = history.panel, np.zeros(history.units.shape, np.float32)
    for series in whole_products(panel, np.ones(len(shape), bool)):
        known = ~np.isnan(history.units[series])
        smoother = Smoother(panel, history.encoding, series, known)
        for _ in range(STEPS):
            smoother.step(history.units[series], known)
        shape[series] = smoother.shape
    return shape


def _refit_departures(
    slopes: np.ndarray,
    lift: np.ndarray,
    group: np.ndarray,
    region: np.ndarray,
    study: EventStudy,
    units: np.ndarray,
    ordinary: np.ndarray,
) -> None:
    """Refit each group's departures [group, term], a term at a time. They and the `lift` change in place."""
    present, group = np.unique(group, return_inverse=True)
    if len(present) < 2:
        return
    by_group = summing(group)
    errors, total = by_group @ (units - ordinary * lift), by_group @ (ordinary * lift).sum(axis=1)
    # A group's ordinary errors last for some periods, so a wider window is allowed more of them.
    noise = {
        width: width * (uniform_filter1d(errors, width) ** 2).sum(axis=1) / (total + TINY) + TINY
        for width in set(study.widths)
    }
    for term in np.argsort([each.window != DAY for each in study.terms], kind="stable"):
        columns = np.flatnonzero(study.design[:, term].any(axis=0))
        share = study.design[:, term, columns][region]
        lift[:, columns] /= np.exp(share * slopes[present, term][group, None])
        mean = ordinary[:, columns] * lift[:, columns]
        sold, due, square = (
            by_group @ (share * x).sum(axis=1) for x in (units[:, columns], mean, share * mean)
        )
        typical_share = np.nan_to_num(ratio(square, due), nan=1)
        scale = noise[study.widths[term]] * typical_share
        slopes[present, term] = np.log(_shrunk_ratio(sold / scale, due / scale)) / typical_share.clip(0.5)
        lift[:, columns] *= np.exp(share * slopes[present, term][group, None])


def _shrunk_ratio(sold: np.ndarray, due: np.ndarray) -> np.ndarray:
    """Draw ratios of Poisson counts towards one, under a gamma prior as wide as they clearly differ."""
    seen = due > TINY
    if not seen.any():
        return np.ones_like(due)
    excess = ((sold - due)[seen] ** 2 / due[seen]).sum() - chdtri(seen.sum(), CHANCE)
    variance = max(excess, 0) / due.sum()
    return (1 + variance * sold) / (1 + variance * due)
