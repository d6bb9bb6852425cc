"""What a network learns from: which windows are drawn, how many, and how much each counts."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tillwise.models.store_forecast.network.sampler import Spans
from tillwise.models.store_forecast.network.windows import Windows
from tillwise.models.store_forecast.settings import ForecastSettings

# An epoch forecasts each known period this often, within a budget for each series and one for all.
PASSES, SERIES_FORECASTS, EPOCH_FORECASTS = 2, 1200, 1_000_000
SHORTEST_COST = 4  # a window costs at least as much as this many forecasts, for its LSTM
STEP_FORECASTS, MOST_STEPS = 4096, 64
# A small panel needs more steps than its size would give, but a tiny one is soon learned by heart.
FEWEST_STEPS, PERIODS_A_STEP = 10, 300
# At 1 every series would count alike, and at 0 every unit. The first alone lets the largest orders run low.
EVENNESS = 0.7


@dataclass(frozen=True)
class Lessons:
    """A history's windows, with the weights of their errors and the size of an epoch and of a step."""

    windows: Windows
    worth: np.ndarray  # [series, origin]: of a unit of error. Over the units sold it averages about 1.
    epoch_windows: int
    batch_windows: int

    @classmethod
    def of(cls, windows: Windows, settings: ForecastSettings) -> Self:
        """Size an epoch by its forecasts, so that a longer horizon takes no longer. The device has no say."""
        units, cost = windows.panel.units, max(windows.encoding.horizon, SHORTEST_COST)
        known = int((~np.isnan(units)).sum())
        forecasts = min(PASSES * known, SERIES_FORECASTS * len(units), EPOCH_FORECASTS)
        fewest = np.clip(known // PERIODS_A_STEP, 2, FEWEST_STEPS)
        steps = int(np.clip(forecasts // STEP_FORECASTS, fewest, MOST_STEPS))
        batch = max(forecasts // steps, STEP_FORECASTS // 2) // cost
        return cls(windows, _worth(units), steps * batch, settings.batch_windows or batch)

    def draw(self, targets: range, share: float, rng: np.random.Generator) -> Iterator[Spans]:
        """Draw the batches of a share of an epoch."""
        origins, count = self.windows.origins, share * self.epoch_windows
        nodes, worth = max(1, self.batch_windows // origins), self.worth[:, targets.stop - 1]
        return self.windows.sampler.sample(targets, worth, count, origins, nodes, rng)

    def worth_of(self, spans: Spans) -> Tensor:
        """Give what a unit of error counts for: [origin, node]."""
        return self.windows.at_origins(self._worth_on_device, spans)

    @cached_property
    def _worth_on_device(self) -> Tensor:
        return torch.as_tensor(np.ascontiguousarray(self.worth), device=self.windows.device)


def _worth(units: np.ndarray) -> np.ndarray:
    """Weigh errors against how much the series has moved so far, so that large ones do not drown the rest.

    A weight that read later sales would discount a surge because it surged, and forecasts would run low.
    """

    def so_far(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.nancumsum(values, axis=1), np.cumsum(~np.isnan(values), axis=1, dtype=np.float32)

    (sold, periods), (moved, moves) = so_far(units), so_far(np.abs(np.diff(units, prepend=np.float32("nan"))))
    mean = sold / periods.clip(1)
    # A short past shows little of a series' size, so the average series counts as one of its periods.
    noise = (moved + sold[:, -1].sum() / periods[:, -1].sum().clip(1)) / (moves + 1) + 0.05 * mean
    worth = np.where(sold > 0, noise, np.inf) ** -EVENNESS
    return worth * (mean.sum() / max((worth * mean).sum(), 1e-9))
