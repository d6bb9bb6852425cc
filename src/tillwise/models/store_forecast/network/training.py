"""Trains a network: early stopping on the last stretch of the history, then fine-tuning on all of it."""

import copy
from itertools import chain, repeat

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from tillwise.errors import NonFiniteError
from tillwise.models.contract import Callbacks
from tillwise.models.networks import seeded
from tillwise.models.store_forecast.network.gcn_lstm import Network, Widths, make_network
from tillwise.models.store_forecast.network.lessons import Lessons
from tillwise.models.store_forecast.network.sampler import Spans
from tillwise.models.store_forecast.network.windows import Windows
from tillwise.models.store_forecast.settings import ForecastSettings

MIN_GAIN = 0.0003  # of validation loss, for an epoch to count as progress
FEW_SERIES, LUCKY_GAIN = 20, 0.03  # with so few, a smaller gain in validation RMSE is luck
WEIGHT_DECAY = 0.2


class TrainingLoop:
    """AdamW on a copy of a network, with the running average of its weights, which is what forecasts."""

    def __init__(self, network: Network, lessons: Lessons, settings: ForecastSettings) -> None:
        self.network = copy.deepcopy(network).to(lessons.windows.device).train()
        self.average = copy.deepcopy(network).to(lessons.windows.device).eval()
        for copied in (self.network, self.average):
            copied.lstm.flatten_parameters()
        self.lessons, self.steps, encoding = lessons, 0, lessons.windows.encoding
        self._batch_units = lessons.batch_windows * encoding.horizon * encoding.typical_units
        self._weights, self._averages = list(self.network.parameters()), list(self.average.parameters())
        self.optimiser = torch.optim.AdamW(
            self._weights, settings.learning_rate, weight_decay=WEIGHT_DECAY, fused=True
        )

    def epoch(self, rng: np.random.Generator, *stretches: range) -> float:
        """Train on batches from each stretch of columns in turn, and give the mean loss."""
        draws = [zip(self.lessons.draw(each, 1 / len(stretches), rng), repeat(each)) for each in stretches]
        steps = chain.from_iterable(zip(*draws, strict=False))
        loss, weight = torch.stack([self.step(spans, targets) for spans, targets in steps]).sum(0)
        return _finite(loss / weight.clamp(min=1e-9))

    def step(self, spans: Spans, targets: range) -> Tensor:
        """Train on one batch, and give its summed loss and weight."""
        windows = self.lessons.windows
        batch, (units, weight) = windows.batch(spans), windows.outcomes(spans, targets)
        weight = weight * self.lessons.worth_of(spans)
        loss = (weight * self.network.loss(self.network(batch), units, weight, batch.expected)).sum()
        self.optimiser.zero_grad()
        (loss / self._batch_units).backward()
        torch.nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True)
        self.optimiser.step()
        self.steps += 1
        kept = 1 - 3 / (self.steps + 2)  # weighs each step by the square of its number
        get_ema_multi_avg_fn(kept)(self._averages, self._weights, None)
        return torch.stack([loss.detach(), weight.sum()])


class Validation:
    """A fixed sample of the forecasts of some columns."""

    def __init__(self, lessons: Lessons, targets: range, rng: np.random.Generator) -> None:
        drawn = list(lessons.draw(targets, 0.5, rng))
        self._batches = [lessons.windows.batch(spans) for spans in drawn]
        outcomes = (lessons.windows.outcomes(spans, targets) for spans in drawn)
        self._units, plain = (torch.cat(x, -1) for x in zip(*outcomes, strict=True))
        weight = plain * torch.cat([lessons.worth_of(spans) for spans in drawn], -1)
        self._plain, self._weight = (x / x.sum().clamp(min=1e-9) for x in (plain, weight))
        self._expected = torch.cat([batch.expected for batch in self._batches], -1)

    @torch.no_grad()
    def errors(self, network: Network) -> dict[str, float]:
        """Measure the loss, and the MAE and RMSE in units."""
        forecast = torch.cat([network(batch) for batch in self._batches], -1)
        units, weight = self._units, self._weight
        # A few periods run high or low by luck. Left in, that would pick the epoch that shared it.
        rescale = ((weight * units).sum() / (weight * forecast).sum()).nan_to_num(1).clamp(0.9, 1.1)
        loss = network.loss(forecast * rescale, units, weight, self._expected)
        error = (forecast - units).double()
        return {
            "validation_loss": _finite((weight * loss).sum()),
            "validation_mae": _finite((self._plain * error.abs()).sum()),
            "validation_rmse": _finite((self._plain * error**2).sum()) ** 0.5,
        }


def new_network(windows: Windows, settings: ForecastSettings) -> Network:
    """Make an untrained network, as wide as the windows' batches."""
    batch = windows.batch(next(windows.sampler.at_origin(0, 1)))
    with seeded(settings.seed):
        return make_network(Widths.of(batch, windows.encoding), settings).eval()


def _validated(windows: Windows) -> range:
    """Choose the columns on which training stops: the usual test's worth, and at most a fifth."""
    length, encoding = windows.panel.length, windows.encoding
    wanted = max(encoding.horizon, encoding.calendar.seasonality.test_periods)
    return range(length - max(1, min(wanted, length // 5)), length)


def train(
    network: Network, lessons: Lessons, settings: ForecastSettings, callbacks: Callbacks
) -> tuple[Network, int]:
    """Train a copy before the validated columns, stopping early on them. Give the best network and epoch."""
    held, units = _validated(lessons.windows), lessons.windows.panel.units
    # Each side needs a known period that follows another.
    follows = ~np.isnan(units[:, 1:]) & np.logical_or.accumulate(~np.isnan(units[:, :-1]), axis=1)
    if not (follows[:, : held.start - 1].any() and follows[:, held.start - 1 :].any()):
        return network, 0
    with seeded(settings.seed, lessons.windows.device) as rng:
        validation, loop = Validation(lessons, held, rng), TrainingLoop(network, lessons, settings)
        before = best = validation.errors(loop.average)
        chosen, best_epoch = network, 0
        for epoch in range(1, settings.epochs + 1):
            training_loss = loop.epoch(rng, range(held.start))
            errors = validation.errors(loop.average)
            callbacks.curve(epoch, {"training_loss": training_loss} | errors)
            callbacks.checkpoint(epoch, errors["validation_rmse"])
            callbacks.progress("Training", epoch, settings.epochs)
            if epoch == 1 or errors["validation_loss"] < (1 - MIN_GAIN) * best["validation_loss"]:
                best, best_epoch, chosen = errors, epoch, copy.deepcopy(loop.average)
            if epoch - best_epoch >= settings.patience:
                break
    lucky = len(units) < FEW_SERIES and best["validation_rmse"] > (1 - LUCKY_GAIN) * before["validation_rmse"]
    return (network, 0) if lucky and settings.variant != "paper" else (chosen, best_epoch)


def fine_tune(
    network: Network, lessons: Lessons, epochs: int, settings: ForecastSettings, callbacks: Callbacks
) -> Network:
    """Train a copy further on every column, half of the time on the last year."""
    stop = lessons.windows.panel.length
    last_year = range(max(0, stop - round(lessons.windows.encoding.calendar.seasonality.year)), stop)
    with seeded(settings.seed + stop, lessons.windows.device) as rng:
        loop = TrainingLoop(network, lessons, settings)
        for epoch in range(1, epochs + 1):
            loop.epoch(rng, range(stop), last_year)
            callbacks.progress("Fine-tuning", epoch, epochs)
    return loop.average


def _finite(value: Tensor) -> float:
    if not value.isfinite():
        raise NonFiniteError("The forecaster's loss is no longer finite. Lower learning_rate.")
    return float(value)
