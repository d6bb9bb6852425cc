"""Slices the network's inputs out of a panel, on demand and on the training device."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tillwise.features.attributes import id_codes
from tillwise.models.store_forecast.convolutions import propagate
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.filters import LEVEL, YEARLY, Bank, phase_filters, recent_filters
from tillwise.models.store_forecast.lift import log_lift
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.spans import Blocks, Spans

# The weight of the product's mean in a series' level. It matters only while the series has no history.
PRIOR = 1e-4
RISKS = 5  # the plan's lift, three measures of variation, and how new the series is


@dataclass(frozen=True)
class Batch:
    """Steps run from the start of the first origin's window to the last origin."""

    adjacency: Tensor  # [node, node], sparse
    present: Tensor  # [node, step, 1]: whether the series has begun
    units: Tensor  # [node, step, 1]
    steps: Tensor  # [node, step, feature]: relative to the level at that step
    step_numbers: Tensor  # [node, step, numeric driver]
    step_labels: Tensor  # [node, step, categorical driver]
    summary: Tensor  # [node, origin, feature]: the longer past
    ahead: Tensor  # [node, origin, horizon, feature]: what is known of the period to forecast
    plan: Tensor  # [node, origin, horizon, numeric driver]: against the periods that make up the level
    ahead_labels: Tensor  # [node, origin, horizon, categorical driver]
    attributes: Tensor  # [node, feature]
    identity: Tensor  # [node, label]: the product, then the store's categories
    has_history: Tensor  # [node, origin, 1]
    expected: Tensor  # [node, origin, horizon]: the series' level times the plan's lift, in units
    risks: Tensor  # [node, origin, horizon, feature]: what makes a forecast uncertain


class Windows:
    def __init__(self, panel: Panel, encoding: Encoding, window: int, device: torch.device) -> None:
        self.panel, self.encoding, self.window, self.device = panel, encoding, window, device
        self.blocks = Blocks(panel, encoding.stores.adjacency)
        rhythm, horizon = encoding.calendar.rhythm, encoding.horizon
        self.levels = Bank([recent_filters(rhythm)[LEVEL]], device)
        self.recent = Bank(recent_filters(rhythm), device)
        self.phases = Bank(
            [f for ahead in range(1, horizon + 1) for f in phase_filters(rhythm, ahead)], device
        )

        lift = log_lift(panel, encoding)
        self.units, self.lift = self._put(panel.units), self._put(lift)
        plain = panel.units * np.exp(-lift[:, : panel.length])
        product_units = pd.DataFrame(plain, copy=False).groupby(self.blocks.product).mean()
        # A series, its store over all products, and its product over all stores.
        self.sales = [self._put(x) for x in (plain, panel.store_units, product_units.to_numpy(np.float32))]
        self.rows = self._put(np.stack([np.arange(len(panel.store)), panel.store, self.blocks.product]))
        self.first, self.closed = self._put(panel.first), self._put(panel.closed)
        self.numbers, self.changes, self.rivals, self.labels = (
            self._put(x) for x in (panel.numbers, panel.changes, panel.rivals, panel.labels)
        )
        periods = panel.start + np.arange(panel.length + horizon)
        self.calendar = self._put(encoding.calendar.features(periods, encoding.annual))
        self.attributes, self.store_labels = map(
            self._put, encoding.store_encoder.encode(encoding.stores.table)
        )
        self.product_label = self._put(id_codes(panel.keys["product_id"], encoding.products))

    def batch(self, spans: Spans) -> Batch:
        series, origin, origins = self._put(spans.series), self._put(spans.origin)[:, None], spans.origins
        rows, horizon = self.rows[:, series], self.encoding.horizon
        steps = origin + torch.arange(1 - self.window, origins, device=self.device)
        targets = self._targets(origin, origins)
        adjacency = torch.sparse_coo_tensor(
            self._put(np.stack(spans.adjacency.coords).astype(np.int64)),
            self._put(spans.adjacency.data),
            spans.adjacency.shape,
            is_coalesced=True,
            check_invariants=False,
        )

        # Each of these has the series, its store and its product on the first axis.
        levels, support = self._levels(rows, steps)
        level = levels[..., -origins:, None]
        sold, known = self._sales(rows, steps)
        relative = torch.where(known > 0, _squash(sold / levels), 0)
        recent, _ = self._relative_averages(self.recent, rows, origin, level)

        changes = _take(self.changes, series, steps) * known[0, ..., None]
        shape, variation, slope, past_change = self._shape_and_response(series, origin, level[0])
        unsteady = torch.cat([variation, 1 - support[0, :, -origins:, None]], -1)
        size = torch.stack([level[0] / self.encoding.typical_units, level[0] / level[2]]).log() / 2
        present = (steps >= self.first[series, None])[..., None].float()
        step_features = [*relative, known[0], (sold[0] > 0).float()]
        summary = [*recent, *size, shape, unsteady]

        planned = _take(self.changes, series, targets)
        lift = _take(self.lift, series, targets)
        plan = planned - past_change[:, :, None]
        ahead = [
            self._in_step(rows, origin, level),
            self.calendar[targets.clamp(0, len(self.calendar) - 1)],
            torch.eye(horizon, device=self.device).expand(*targets.shape, -1),
            lift[..., None],
            planned,
            plan * slope[:, :, None],
            _take(self.changes, series, targets - 1),
            _take(self.numbers, series, targets),
            _take(self.rivals, series, targets),
            propagate(adjacency, planned * ~_take(self.closed, rows[1], steps[:, -origins:, None, None])),
        ]
        return Batch(
            adjacency,
            present,
            (sold[0] * _take(self.lift, series, steps).exp())[..., None],
            torch.cat([torch.stack(step_features, -1), changes], -1),
            _take(self.numbers, series, steps),
            _take(self.labels, series, steps),
            torch.cat(summary, -1),
            torch.cat(ahead, -1),
            plan,
            _take(self.labels, series, targets),
            self.attributes[rows[1]],
            torch.column_stack([self.product_label[series], self.store_labels[rows[1]]]),
            support[0, :, -origins:, None] > 0,
            level[0] * lift.exp(),
            torch.cat([lift.abs()[..., None], unsteady[:, :, None].expand(-1, -1, horizon, -1)], -1),
        )

    def outcomes(self, spans: Spans, within: range) -> tuple[Tensor, Tensor]:
        """Units and their weights in the loss: [node, origin, horizon]. Only columns `within` have weight."""
        series = self._put(spans.series)
        targets = self._targets(self._put(spans.origin)[:, None], spans.origins)
        units, origin = _take(self.units, series, targets), targets[..., :1] - 1
        counted = ~units.isnan() & (targets < within.stop) & (origin >= within.start - 1) & (origin >= 0)
        counted &= ~_take(self.closed, self.rows[1, series], origin)
        return units.nan_to_num() * counted, counted * self._put(spans.weight)[:, None, None]

    def _put(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(np.require(array, requirements=["C", "W"]), device=self.device)

    def _targets(self, origin: Tensor, origins: int) -> Tensor:
        later = torch.arange(1, origins + self.encoding.horizon, device=self.device)
        return (origin + later).unfold(1, self.encoding.horizon, 1)

    def _sales(self, rows: Tensor, columns: Tensor) -> tuple[Tensor, Tensor]:
        """Units, with zero for refunds and the unknown, and whether each is known."""
        sold = torch.stack([_take(table, row, columns) for table, row in zip(self.sales, rows, strict=False)])
        known = (~sold.isnan() & (columns >= 0)).float()
        return sold.nan_to_num().clamp(min=0) * known, known

    def _levels(self, rows: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
        """Running means at each step, and how much of their weight fell on known periods."""
        offsets, matrix = self.levels.over(steps.shape[1])
        sold, known = self._sales(rows, steps[:, :1] + offsets)
        total, support = sold @ matrix, known @ matrix
        typical = self.encoding.typical_units
        prior = (total[2] + PRIOR * typical) / (support[2] + PRIOR)
        return (total + PRIOR * prior) / (support + PRIOR) + 0.002 * prior, support

    def _relative_averages(
        self, bank: Bank, rows: Tensor, origin: Tensor, level: Tensor
    ) -> tuple[Tensor, Tensor]:
        """A bank's averages against the level, and their support: [3, node, origin, filter]."""
        offsets, matrix = bank.over(level.shape[2])
        total, support = (
            (x @ matrix).unflatten(-1, (level.shape[2], -1)) for x in self._sales(rows, origin + offsets)
        )
        return _squash((total / level + PRIOR) / (support + PRIOR)), support

    def _in_step(self, rows: Tensor, origin: Tensor, level: Tensor) -> Tensor:
        """How periods in step with each one to forecast compare with the level."""
        averages, support = (
            x.unflatten(-1, (self.encoding.horizon, -1))
            for x in self._relative_averages(self.phases, rows, origin, level)
        )
        # Earlier years give the product its season, and the series and store their standing within it.
        # They must not give its level, or a few years of growth would teach that every fall rebounds.
        seen, yearly = support[..., -YEARLY:].sign(), averages[..., -YEARLY:]
        season = (yearly[2, ..., :-1] - yearly[2, ..., -1:]) * seen[2, ..., -1:]
        standing = (yearly[:2] - yearly[2]) * seen[:2]
        return torch.cat([*averages[..., :-YEARLY], season, *standing, seen[0, ..., :1]], -1)

    def _shape_and_response(
        self, series: Tensor, origin: Tensor, level: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """What sales were like apart from their mean, how they answered each driver, and its mean change."""
        origins = level.shape[1]
        offsets, matrix = self.recent.over(origins)
        (sold,), (known,) = self._sales(series[None], origin + offsets)
        support = (known @ matrix).unflatten(-1, (origins, -1)) + PRIOR

        def average(x: Tensor) -> Tensor:
            return (x @ matrix).unflatten(-1, (origins, -1)) / support

        # A fourth root is nearly a logarithm, in which promotions add, and yet it takes zeros.
        root = sold.sqrt().sqrt()
        mean_root, scale = average(root), level.sqrt().sqrt()
        changes = _take(self.changes, series, origin + offsets).movedim(-1, 0) * known
        mean_change = average(changes)
        covariance = (average(changes * root) - mean_change * mean_root)[..., -1]
        variance = (average(changes * changes) - mean_change**2)[..., -1]
        slope = 4 * covariance / scale[..., 0] / (variance + 0.3)
        shape = [
            4 * (mean_root / scale - 1).clamp(max=1),
            average((sold > 0).float())[..., 1::2],
            *mean_change,
        ]
        # A history too short to show its variation is taken to vary by as much as its level.
        unseen = 0.02 * (1 - support) / (support + 0.02)
        relative_variance = (average(sold**2) - average(sold) ** 2) / level**2 + unseen
        variation = (relative_variance[..., 2:].clamp(min=0).sqrt() + 0.1).log()
        return torch.cat(shape, -1), variation, slope.movedim(0, -1), mean_change[..., LEVEL].movedim(0, -1)


def _take(table: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """table[row, column] for each node's row and columns. Columns past either end repeat the end."""
    cells = rows.view(-1, *[1] * (columns.ndim - 1)) * table.shape[1] + columns.clamp(0, table.shape[1] - 1)
    return table.flatten(0, 1).index_select(0, cells.flatten()).view(*columns.shape, *table.shape[2:])


def _squash(ratio: Tensor) -> Tensor:
    """A logarithm that is zero at one and finite at zero."""
    return 1.5 * torch.log(0.8 * ratio + 0.2)
