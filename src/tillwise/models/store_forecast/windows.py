"""Slices the network's inputs out of a panel, on demand and on the training device.

Features come first and nodes last, so that every operation runs along long, contiguous rows.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tillwise.models.store_forecast.history import FilterBanks, History, SalesBuffer, lookback
from tillwise.models.store_forecast.lift import log_lift
from tillwise.models.store_forecast.panel import Encoding, Panel
from tillwise.models.store_forecast.sampler import MAX_ORIGINS, Sampler, Spans
from tillwise.preprocessing.attributes import id_codes

UNCERTAINTY_FEATURES = 5  # the features of `Batch.uncertainty`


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
    identity: Tensor  # [label, node]: the product, then the store's categories
    has_history: Tensor  # [origin, node]
    lift: Tensor  # [horizon, origin, node]: the logarithm of the plan's
    expected: Tensor  # [horizon, origin, node]: the series' level times that lift, in units

    @property
    def uncertainty(self) -> Tensor:
        """What makes a forecast uncertain: [feature, horizon, origin, node]."""
        return torch.cat([self.lift.abs()[None], self.volatility[:, None].expand(-1, *self.lift.shape)])


class Windows:
    """A panel on a device, from which batches and their outcomes are sliced."""

    def __init__(self, panel: Panel, encoding: Encoding, window: int, device: torch.device) -> None:
        self.panel, self.encoding, self.window, self.device = panel, encoding, window, device
        self.sampler = Sampler(panel, encoding.stores.adjacency)
        self.origins = min(window, MAX_ORIGINS)  # of a span in training
        self._banks: dict[int, FilterBanks] = {}

        lift = log_lift(panel, encoding)
        plain = panel.units * np.exp(-lift[:, : panel.length])
        product_units = pd.DataFrame(plain, copy=False).groupby(self.sampler.product).mean().to_numpy()
        margin = lookback(encoding.calendar.seasonality, window, encoding.horizon) + MAX_ORIGINS
        self.sales = SalesBuffer([plain, panel.store_units, product_units], margin, device)
        self.rows = self._put(np.stack([np.arange(len(panel.store)), panel.store, self.sampler.product]))
        self.units, self.lift, self.first = (self._put(x) for x in (panel.units, lift, panel.first))
        self.open = self._put(~panel.closed).float()
        self.numbers, self.changes, self.cross_changes, self.labels = (
            self._put(x) for x in (panel.numbers, panel.changes, panel.cross_changes, panel.labels)
        )
        self.past = [self._put(values) for values in panel.past.values()]
        periods = panel.start + np.arange(panel.length + encoding.horizon)
        self.calendar = self._put(encoding.calendar.features(periods, encoding.annual)[None])
        attributes, store_labels = encoding.store_encoder.encode(encoding.stores.table)
        product_labels = id_codes(panel.keys["product_id"], encoding.products)
        self.attributes = self._put(attributes.T)
        self.identity = self._put(np.vstack([product_labels, store_labels[panel.store].T]))

    def batch(self, spans: Spans) -> Batch:
        """Gather what is known at each origin of the spans."""
        series, origin, origins = self._put(spans.series), self._put(spans.origin), spans.origins
        rows, banks = self.rows.index_select(1, series), self._banks_of(origins)
        steps = self._columns(origin, banks.levels.origins.start, origins)
        targets, horizon = self._targets(origin, origins), self.encoding.horizon
        adjacency = torch.sparse_coo_tensor(
            self._put(np.stack(spans.adjacency.coords).astype(np.int64)),
            self._put(spans.adjacency.data),
            spans.adjacency.shape,
            is_coalesced=True,
            check_invariants=False,
        )
        history = History(self.sales, banks, rows, origin, self.encoding)
        summary = history.summary(_take(self.changes, series, origin + banks.recent.offsets[:, None]))

        def coming(table: Tensor, row: Tensor = series, earlier: int = 0) -> Tensor:
            return _by_horizon(_take(table, row, targets - earlier), origins)

        lift, planned = coming(self.lift), coming(self.changes)
        plan = planned - summary.usual_change[:, None]
        in_open_stores = planned * _take(self.open, rows[1], steps[-origins:])
        ahead = [
            *history.seasonal(),
            coming(self.calendar, torch.zeros_like(series)),
            torch.eye(horizon, device=self.device)[..., None, None].expand(-1, *lift.shape),
            lift[None],
            planned,
            plan * summary.slope[:, None],
            coming(self.changes, earlier=1),
            coming(self.numbers),
            coming(self.cross_changes),
            propagate(adjacency, in_open_stores.movedim(-1, 0)).movedim(0, -1),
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
            summary=summary.features,
            volatility=summary.volatility,
            ahead=torch.cat(ahead),
            plan=plan,
            ahead_labels=coming(self.labels),
            attributes=self.attributes.index_select(1, rows[1]),
            identity=self.identity.index_select(1, series),
            has_history=history.support.sign(),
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

    def _banks_of(self, origins: int) -> FilterBanks:
        if origins not in self._banks:
            # Later origins see more steps. The middle one sees `window`, as every real forecast does.
            steps = range(1 - self.window + origins // 2, origins)
            self._banks[origins] = FilterBanks.of(self.encoding, steps, self.device)
        return self._banks[origins]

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
