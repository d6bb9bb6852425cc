"""Slices the network's inputs out of a panel, on demand and on the training device.

Features come first and nodes last, so that every operation runs along long, contiguous rows.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.network.habits import WEEK, Habits
from tillwise.models.store_forecast.network.history import FilterBanks, Past, SalesBuffer, lookback
from tillwise.models.store_forecast.network.outlook import Outlook
from tillwise.models.store_forecast.network.sampler import MAX_ORIGINS, Sampler, Spans
from tillwise.models.store_forecast.panel import Panel

SPAN_FORECASTS = 64  # for each node, in training


@dataclass(frozen=True)
class Batch:
    """The network's inputs for some spans. The last steps are the origins."""

    adjacency: Tensor  # [node, node], sparse
    present: Tensor  # [step, node]: whether the series has begun
    units: Tensor  # [step, node]
    steps: Tensor  # [feature, step, node]: relative to the level at that step
    step_numbers: Tensor  # [numeric covariate, step, node]
    step_labels: Tensor  # [categorical covariate, step, node]
    summary: Tensor  # [feature, origin, node]: the longer past
    volatility: Tensor  # [feature, origin, node]: the part of `summary` that measures variation
    ahead: Tensor  # [feature, horizon, origin, node]: what is known of the period to forecast
    plan: Tensor  # [numeric covariate, horizon, origin, node]: against the periods that make up the level
    ahead_labels: Tensor  # [categorical covariate, horizon, origin, node]
    attributes: Tensor  # [feature, node]
    identity: Tensor  # [label, node]: the product, then the store's categories and the product's
    has_history: Tensor  # [origin, node]
    lift: Tensor  # [horizon, origin, node]: the logarithm of the plan's
    expected: Tensor  # [horizon, origin, node]: the series' level times that lift, in units
    prior: Tensor  # [horizon, origin, node]: the logarithm of a first guess at the season
    echoes: int  # how many of the first features of `ahead` come from the series' own past


@dataclass(frozen=True)
class Source:
    """All that batches are sliced from."""

    panel: Panel
    encoding: Encoding
    adjacency: sparse.csr_array  # Â among the series
    lift: np.ndarray  # [series, period up to the horizon]: its logarithm
    plain: np.ndarray  # [series, period]: units with the lift divided out
    product_units: np.ndarray  # [product, period]: those of its average series
    waves: np.ndarray  # [period up to the horizon, feature]: the time of year
    calendar: np.ndarray  # likewise: the rest of the date
    horizons: np.ndarray  # [feature, horizon]
    attributes: np.ndarray  # [series, feature]
    identity: np.ndarray  # [series, label]
    habits: Habits
    format_1: bool = False  # whether batches are to be as that format's networks read them


class Windows:
    """A source on a device, from which batches and their outcomes are sliced."""

    def __init__(self, source: Source, window: int, device: torch.device) -> None:
        panel, encoding = source.panel, source.encoding
        self.panel, self.encoding, self.window, self.device = panel, encoding, window, device
        self.sampler = Sampler(panel, source.adjacency)
        # Origins of a span in training. Over a long horizon they would mostly forecast the same periods.
        self.origins = int(np.clip(SPAN_FORECASTS // encoding.horizon, 1, min(window, MAX_ORIGINS)))

        margin = lookback(encoding.calendar.seasonality, window, encoding.horizon) + MAX_ORIGINS
        self.sales = SalesBuffer([source.plain, panel.store_units, source.product_units], margin, device)
        product = pd.factorize(panel.keys["product_id"])[0]
        self.rows = self._put(np.stack([np.arange(len(panel.store)), panel.store, product]))
        self.units, self.lift, self.first = (self._put(x) for x in (panel.units, source.lift, panel.first))
        self.open = self._put(~panel.closed).float()
        self.numbers, self.changes, self.cross_changes, self.labels = (
            self._put(x) for x in (panel.numbers, panel.changes, panel.cross_changes, panel.labels)
        )
        self.past = [self._put(values) for values in panel.past.values()]
        self.calendar, self.horizons = self._put(source.calendar[None]), self._put(source.horizons)
        self.attributes, self.identity = self._put(source.attributes.T), self._put(source.identity.T)
        self.waves, habits = self._put(source.waves[None]), source.habits
        self.long_mean, self.traits, self.weekday, self.closures = (
            self._put(x) for x in (habits.mean, habits.traits, habits.weekday, habits.closures)
        )
        self.format_1 = source.format_1

    def batch(self, spans: Spans) -> Batch:
        """Gather what is known at each origin of the spans."""
        series, origin, origins = self._put(spans.series), self._put(spans.origin), spans.origins
        rows, banks = self.rows.index_select(1, series), self._banks_of(origins)
        steps = self._columns(origin, banks.levels.origins.start, origins)
        targets = self._targets(origin, origins)
        adjacency = torch.sparse_coo_tensor(
            self._put(np.stack(spans.adjacency.coords).astype(np.int64)),
            self._put(spans.adjacency.data),
            spans.adjacency.shape,
            is_coalesced=True,
            check_invariants=False,
        )
        long_mean = _take(self.long_mean, series, steps)
        history = Past(self.sales, banks, rows, origin, self.encoding, long_mean)
        summary = history.summary(_take(self.changes, series, origin + banks.recent.offsets[:, None]))

        def coming(table: Tensor, row: Tensor = series, earlier: int = 0) -> Tensor:
            return _by_horizon(_take(table, row, targets - earlier), origins)

        lift, planned = coming(self.lift), coming(self.changes)
        plan = planned - summary.usual_change[:, None]
        in_open_stores = planned * _take(self.open, rows[1], steps[-origins:])
        outlook = self._outlook(history, series, steps[-origins:], long_mean[-origins:])
        # What earlier years already say of the season must not be added again.
        waves = coming(self.waves, torch.zeros_like(series)) * (1 - outlook.repeated)
        own_response = plan * summary.slope[:, None]
        echoes = [] if self.format_1 else [lift[None], own_response, *outlook.seasons]
        ahead = [
            *(echoes or outlook.seasons),
            waves,
            coming(self.calendar, torch.zeros_like(series)),
            self.horizons[..., None, None].expand(-1, *lift.shape),
            lift[None],
            planned,
            own_response,
            coming(self.changes, earlier=1),
            coming(self.numbers),
            coming(self.cross_changes),
            propagate(adjacency, in_open_stores.movedim(-1, 0)).movedim(0, -1),
            coming(self.closures),
        ]
        # The LSTM reads only steps up to an origin, so they may hold what is known only afterwards.
        departures = [
            _take(self.changes, series, steps),
            *(_take(x, series, steps)[None].tanh() for x in self.past),
        ]
        return Batch(
            adjacency=adjacency,
            present=(steps >= self.first[series]).float(),
            units=history.sold[0] * _take(self.lift, series, steps).exp(),
            steps=torch.cat([history.steps(), torch.cat(departures) * history.known[0]]),
            step_numbers=_take(self.numbers, series, steps),
            step_labels=_take(self.labels, series, steps),
            summary=torch.cat([summary.features, *outlook.summary]),
            volatility=summary.volatility,
            ahead=torch.cat(ahead),
            plan=plan,
            ahead_labels=coming(self.labels),
            attributes=self.attributes.index_select(1, series),
            identity=self.identity.index_select(1, series),
            has_history=outlook.has_history,
            prior=outlook.prior,
            echoes=sum(map(len, echoes)),
            lift=lift,
            expected=history.level[0] * lift.exp(),
        )

    def outcomes(self, spans: Spans, within: range) -> tuple[Tensor, Tensor]:
        """Give units and their weights in the loss: [horizon, origin, node]. Only columns `within` count."""
        series, targets = self._put(spans.series), self._targets(self._put(spans.origin), spans.origins)
        units, origin = _take(self.units, series, targets), targets[: spans.origins] - 1
        known = _by_horizon((~units.isnan() & (targets < within.stop)).float(), spans.origins)
        is_open = _take(self.open, self.rows[1, series], origin)
        counted = known * is_open * (origin >= max(within.start - 1, 0))
        return _by_horizon(units.nan_to_num(), spans.origins) * counted, counted * self._put(spans.weight)

    def at_origins(self, table: Tensor, spans: Spans) -> Tensor:
        """Slice a table of [series, period], which is on the device, into [origin, node]."""
        return _take(table, self._put(spans.series), self._columns(self._put(spans.origin), 0, spans.origins))

    def _outlook(self, history: Past, series: Tensor, origins: Tensor, long_mean: Tensor) -> Outlook:
        if self.format_1:
            return Outlook.of_format_1(history)
        # Each target's weekday index is read where that weekday last came.
        ahead = torch.arange(1, self.encoding.horizon + 1, device=self.device)
        latest = origins - (-ahead % WEEK)[:, None, None]
        weekday = _take(self.weekday, series, latest) * (latest >= 0)
        return Outlook.of(history, long_mean, _take(self.traits, series, origins), weekday)

    def _banks_of(self, origins: int) -> FilterBanks:
        # Later origins see more steps. The middle one sees `window`, as every real forecast does.
        steps = range(1 - self.window + origins // 2, origins)
        return FilterBanks.of(self.encoding.calendar.seasonality, self.encoding.horizon, steps, self.device)

    def _put(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.require(array, requirements=["C", "W"]), device=self.device)

    def _columns(self, origin: Tensor, start: int, stop: int) -> Tensor:
        return origin + torch.arange(start, stop, device=self.device)[:, None]

    def _targets(self, origin: Tensor, origins: int) -> Tensor:
        return self._columns(origin, 1, origins + self.encoding.horizon)


def propagate(adjacency: Tensor, x: Tensor) -> Tensor:
    """Multiply x by Â, in one sparse product for all steps. The nodes are on its first axis."""
    return torch.sparse.mm(adjacency, x.flatten(1)).reshape(x.shape)


def _take(table: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Gather table[row, column] for each node, features first. Columns past either end repeat the end."""
    positions = rows * table.shape[1] + columns.clamp(0, table.shape[1] - 1)
    found = table.flatten(0, 1).index_select(0, positions.flatten())
    return found.movedim(0, -1).contiguous().unflatten(-1, columns.shape)


def _by_horizon(values: Tensor, origins: int) -> Tensor:
    """View [..., target, node] as [..., horizon, origin, node]."""
    return values.unfold(-2, origins, 1).transpose(-1, -2)
