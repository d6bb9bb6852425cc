"""The backtest: which forecasts count, their errors in units, and the baselines.

Forecasts and outcomes are [series, origin, horizon]. Equations and sections are those of the paper that
`gcn_lstm` cites.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from tillwise.models.contract import Metrics
from tillwise.models.networks import seeded
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.periods import Seasonality
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.windows import Batch, Windows

Interval = tuple[np.ndarray, np.ndarray]
AVERAGED_SEASONS = 8
SHALLOW_BATCH = 64
SHALLOW_DROPOUT = 0.1
SHALLOW_STEPS = 8  # given more, it forecasts lower still and its error grows


def origins_of(targets: range) -> range:
    """Give the origins from which `targets` are one period ahead."""
    return range(targets.start - 1, targets.stop - 1)


def actuals(panel: Panel, targets: range, horizon: int) -> np.ndarray:
    """Give what was then sold, with NaN where a forecast does not count.

    It counts once the series has begun. A store that was already closed when `targets` began counts only
    after it reopens; one that closes later still counts, so the outcomes never choose the rows.
    """
    origins = np.array(origins_of(targets))
    padded = np.pad(
        panel.units[:, targets.start : targets.stop], ((0, 0), (0, horizon - 1)), constant_values=np.nan
    )
    is_open = panel.is_open(origins)
    counted = (origins >= panel.first[:, None]) & (is_open | is_open[:, :1])
    return np.where(
        counted[..., None], np.lib.stride_tricks.sliding_window_view(padded, horizon, axis=1), np.nan
    )


def errors(actual: np.ndarray, forecast: np.ndarray, interval: Interval | None = None) -> Metrics:
    """Measure the errors where `actual` is known. A ratio with nothing to divide by is left out."""
    known = ~np.isnan(actual)
    if not known.any():
        return {}
    units = actual[known].astype(float)
    error = forecast[known] - units
    found = {"mae": np.abs(error).mean(), "rmse": np.sqrt((error**2).mean())}  # (6)
    if units.sum() > 0:
        found["wape"] = np.abs(error).sum() / np.abs(units).sum()
        found["bias"] = error.sum() / units.sum()
        found["accuracy"] = 1 - np.linalg.norm(error) / np.linalg.norm(units)  # (6)
    if interval:
        found["coverage"] = ((interval[0][known] <= units) & (units <= interval[1][known])).mean()
    return {name: float(value) for name, value in found.items()}


def backtest_errors(actual: np.ndarray, forecast: np.ndarray, interval: Interval | None = None) -> Metrics:
    """Measure each error over all horizons (`mae`), at each (`mae_h1`) and of their sum (`mae_total`)."""
    found = errors(actual, forecast, interval)
    for ahead in range(actual.shape[2]):
        bounds = (interval[0][..., ahead], interval[1][..., ahead]) if interval else None
        at_horizon = errors(actual[..., ahead], forecast[..., ahead], bounds)
        found |= {f"{name}_h{ahead + 1}": value for name, value in at_horizon.items()}
    return found | {f"{name}_total": value for name, value in errors(actual.sum(2), forecast.sum(2)).items()}


def last_value(panel: Panel, origins: Sequence[int], horizon: int) -> np.ndarray:
    """Forecast the latest known value."""
    latest = pd.DataFrame(panel.units, copy=False).ffill(axis=1).to_numpy()[:, origins]
    return np.repeat(np.nan_to_num(latest).clip(0)[..., None], horizon, axis=2)


def seasonal_naive(panel: Panel, origins: Sequence[int], horizon: int, season: int) -> np.ndarray:
    """Forecast the same period of the last season, or the last value where that is unknown."""
    column = np.add.outer(origins, np.arange(horizon) % season + 1 - season)
    earlier = np.where(column >= 0, panel.units[:, column.clip(0)], np.nan)
    return np.where(np.isnan(earlier), last_value(panel, origins, horizon), earlier.clip(0))


def moving_average(panel: Panel, origins: Sequence[int], horizon: int, periods: int) -> np.ndarray:
    """Forecast the mean of the known values among the last `periods`, or else the last value."""
    forecast = last_value(panel, origins, horizon)
    for position, origin in enumerate(origins):
        recent = panel.units[:, max(0, origin + 1 - periods) : origin + 1]
        known = (~np.isnan(recent)).sum(axis=1)
        forecast[known > 0, position] = (np.nansum(recent, axis=1) / known.clip(1)).clip(0)[known > 0, None]
    return forecast


def seasonal_average(
    panel: Panel, origins: Sequence[int], horizon: int, season: int, otherwise: np.ndarray
) -> np.ndarray:
    """Forecast the mean of the same period in the last few seasons, or `otherwise` where none is known."""
    total, known = np.zeros_like(otherwise), np.zeros_like(otherwise)
    for back in range(1, AVERAGED_SEASONS + 1):
        column = np.add.outer(origins, np.arange(horizon) % season + 1 - back * season)
        earlier = np.where(column >= 0, panel.units[:, column.clip(0)], np.nan)
        total += np.nan_to_num(earlier)
        known += ~np.isnan(earlier)
    return np.where(known > 0, (total / known.clip(1)).clip(0), otherwise)


def pooled_mean(panel: Panel, origins: Sequence[int], horizon: int, periods: int) -> np.ndarray:
    """Forecast one number for all: the mean over the last `periods` of every series in an open store."""
    forecast, is_open = np.zeros((len(panel.keys), len(origins), horizon), np.float32), panel.is_open(origins)
    for position, origin in enumerate(origins):
        recent = panel.units[is_open[:, position], max(0, origin + 1 - periods) : origin + 1]
        forecast[:, position] = max(0, np.nansum(recent, dtype=float) / max(1, (~np.isnan(recent)).sum()))
    return forecast


def best_average_periods(panel: Panel, validation: range, horizon: int, seasonality: Seasonality) -> int:
    """Choose the length of moving average that has the least RMSE on `validation`."""
    actual, origins = actuals(panel, validation, horizon), origins_of(validation)
    lengths = sorted({max(2, seasonality.memory // share) for share in (13, 6, 4, 2, 1)})
    return min(lengths, key=lambda n: errors(actual, moving_average(panel, origins, horizon, n))["rmse"])


class ShallowNetwork(nn.Module):
    """The paper's baseline (section 4.3), with no graph and no recurrence."""

    def __init__(self, numbers: int, categories: int, horizon: int) -> None:
        super().__init__()
        self.categories = nn.Sequential(
            nn.Linear(categories, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 8)
        )
        self.output = nn.Linear(64, horizon)
        self.joined = nn.Sequential(
            nn.Linear(numbers + 8, 128),
            nn.ReLU(),
            nn.Dropout(SHALLOW_DROPOUT),
            nn.BatchNorm1d(128),
            nn.Linear(128, 64),
            nn.Dropout(SHALLOW_DROPOUT),
            self.output,
        )
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.kaiming_normal_(layer.weight)

    def log_units(self, numbers: Tensor, codes: Tensor) -> Tensor:
        return self.joined(torch.cat([numbers, self.categories(codes)], -1))  # (7)

    def forward(self, batch: Batch) -> Tensor:
        return self.log_units(*_shallow_inputs(batch)).clamp(0, 30).expm1().T[:, None]


def train_shallow(
    windows: Windows, stop: int, epoch_windows: int, settings: ForecastSettings
) -> ShallowNetwork:
    """Train on the columns before `stop`: squared error on log1p of units, with Adam at 1e-4."""
    with seeded(settings.seed) as rng:
        rows = []
        for spans in windows.sampler.sample(range(stop), min(epoch_windows, 100_000), 1, 4096, rng):
            units, weight = (x[:, 0].T for x in windows.outcomes(spans, range(stop)))
            rows.append((*_shallow_inputs(windows.batch(spans)), units.clamp(min=0).log1p(), weight))
        numbers, codes, target, weight = map(torch.cat, zip(*rows, strict=True))
        network = ShallowNetwork(numbers.shape[1], codes.shape[1], settings.horizon).to(windows.device)
        # Otherwise, at this learning rate, most steps go on finding the mean and losing the initial noise.
        with torch.no_grad():
            network.output.weight.mul_(0.1)
            network.output.bias.fill_((target * weight).sum() / weight.sum())
        optimiser = torch.optim.Adam(network.parameters(), 1e-4, fused=True)
        steps = settings.epochs * int(np.clip(epoch_windows // 256, 125, 500))
        for batch in torch.randint(len(target), (steps, SHALLOW_BATCH)):
            error = network.log_units(numbers[batch], codes[batch]) - target[batch]
            optimiser.zero_grad()
            (weight[batch] * error**2).mean().backward()  # (8)
            optimiser.step()
    return network.eval()


def _shallow_inputs(batch: Batch) -> tuple[Tensor, Tensor]:
    """Give the numbers and the label codes of a batch with one origin."""
    units, covariates = batch.units[-SHALLOW_STEPS:].log1p(), batch.step_numbers[:, -SHALLOW_STEPS:]
    numbers = _by_node(units, covariates, batch.plan, batch.attributes)
    return numbers, _by_node(batch.identity, batch.ahead_labels).float()


def _by_node(*parts: Tensor) -> Tensor:
    return torch.cat([part.flatten(0, -2) for part in parts]).T
