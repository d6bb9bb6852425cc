"""The fitted forecaster: its members, their weights, and the quantiles around their blend."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from tillwise.data.state import State
from tillwise.models.contract import Callbacks
from tillwise.models.store_forecast.backtest import Backtest
from tillwise.models.store_forecast.blend import Blend
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.forecast import INTERVAL, Forecast, interval_columns
from tillwise.models.store_forecast.members.history import History, known_mean
from tillwise.models.store_forecast.members.kinds import member_class
from tillwise.models.store_forecast.members.member import Fitting, Member
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.pretrained import MOST_INPUTS, SAMPLED_INPUTS, Misses, Pretrained
from tillwise.models.store_forecast.quantiles import Quantiles
from tillwise.models.store_forecast.settings import CHRONOS, ForecastSettings
from tillwise.models.store_forecast.totals import Totals

DECILES = [level / 10 for level in range(1, 10)]


@dataclass(frozen=True)
class Ensemble:
    states: dict[str, State]  # of the members, by name
    blend: Blend
    quantiles: Quantiles
    totals: Totals
    pretrained: Pretrained
    reach: int  # the furthest horizon that the history was long enough to backtest

    @classmethod
    def fit(
        cls, panel: Panel, encoding: Encoding, stop: int, settings: ForecastSettings, callbacks: Callbacks
    ) -> Self:
        """Backtest the members on the columns before `stop`, and then fit them on all of those."""
        kinds = {name: member_class(name) for name in settings.blended}
        inputs = len(panel.keys) * (1 + len(encoding.covariates.names))
        joins = settings.method == CHRONOS or (settings.method == "auto" and inputs <= MOST_INPUTS)
        pretrained = Pretrained.of(settings.pretrained) if settings.pretrained and joins else Pretrained()
        backtest = Backtest.run(
            kinds, panel, encoding, stop, Fitting(settings, Callbacks(callbacks.progress))
        )
        states: dict[str, State] = {}
        for name, kind in kinds.items():
            callbacks.progress(f"Fitting {name}", len(states), len(kinds))
            fitting = Fitting(settings, callbacks, backtest.members.get(name))
            states[name] = State.of(kind.fit(panel, encoding, stop, fitting))
        blend = Blend.fit(backtest, encoding.calendar.seasonality)
        quantiles, errors = Quantiles.fit(backtest, blend, encoding)
        totals = Totals.of(backtest, blend.mean(backtest.forecasts), errors)
        fitted = cls(states, blend, quantiles, totals, pretrained, backtest.reach)
        if pretrained.source and settings.method != CHRONOS:
            callbacks.progress("Weighing Chronos-2", 0, 1)
            return replace(fitted, pretrained=fitted._weighed(backtest, encoding, settings.seed))
        return fitted

    @cached_property
    def members(self) -> dict[str, Member]:
        return {name: state.build(member_class(name)) for name, state in self.states.items()}

    @property
    def weights(self) -> dict[str, float]:
        """Each forecaster's share of the answer."""
        share = self.pretrained.weight
        ours = {name: (1 - share) * weight for name, weight in self.blend.weights.items()}
        return {CHRONOS: share} if share == 1 else ours | ({CHRONOS: share} if share else {})

    def history(self, panel: Panel, encoding: Encoding, origin: int) -> History:
        return History.at(panel, encoding, self.quantiles.closures, origin)

    def forecast(
        self,
        panel: Panel,
        encoding: Encoding,
        origin: int,
        levels: list[float],
        wanted: np.ndarray | None = None,
    ) -> Forecast:
        """Forecast the periods after the column `origin`. Series not `wanted` skip the slow Chronos-2."""
        means = {name: member.forecast(panel, encoding, origin) for name, member in self.members.items()}
        history = self.history(panel, encoding, origin)
        demand = self.quantiles.demand(self.blend, means, history)
        mean, quantiles = demand.periods.mean, demand.each_period(INTERVAL + levels)
        if share := self.pretrained.weight:
            series = np.arange(len(mean)) if wanted is None else np.flatnonzero(wanted)
            means[CHRONOS], theirs = mean.copy(), quantiles.copy()
            means[CHRONOS][series], theirs[series] = self.pretrained.forecast(
                self._ordinary(history), series, INTERVAL + levels
            )
            mean, quantiles = mean + share * (means[CHRONOS] - mean), quantiles + share * (theirs - quantiles)
        return Forecast(
            interval_columns(mean, quantiles, levels), means, history.trading, demand.around(mean)
        )

    def _ordinary(self, history: History) -> History:
        """Take out the holidays, as every member does."""
        return next(iter(self.members.values())).holidays.removed(history)

    def _weighed(self, backtest: Backtest, encoding: Encoding, seed: int) -> Pretrained:
        """Forecast a few series from each of the backtest's origins, and compare with the blend there."""
        panel, rng, parts = backtest.panel, np.random.default_rng(seed), []
        count = -(-SAMPLED_INPUTS // (1 + len(encoding.covariates.names)) // max(1, len(backtest.origins)))
        for index, origin in enumerate(backtest.origins):
            history = self.history(panel, encoding, origin)
            series = history.sample(count, rng)
            means = {name: each[:, index] for name, each in backtest.forecasts.items()}
            ours = self.quantiles.demand(self.blend, means, history).each_period(DECILES)[series]
            theirs = self.pretrained.forecast(self._ordinary(history), series, DECILES)[1]
            scale = known_mean(np.abs(np.diff(history.units[series])))
            parts.append((ours, theirs, backtest.actual[series, index], scale))
        ours, theirs, actual, scale = map(np.concatenate, zip(*parts, strict=True))
        return self.pretrained.weighed(ours, theirs, Misses(actual, scale, DECILES))
