"""The training loop."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tillwise.errors import NonFiniteError
from tillwise.features.hardware import seeded
from tillwise.models.contract import Context
from tillwise.models.store_forecast.network import Network, Widths, make_network
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.spans import Spans
from tillwise.models.store_forecast.windows import Windows

# Windows at consecutive origins overlap, so one pass of the LSTM serves this many of them.
ORIGINS = 8
EPOCH_WINDOWS = 500_000
VALIDATION_WINDOWS = 200_000
LEAST_GAIN = 0.001  # of validation loss, for an epoch to count as progress
WEIGHT_DECAY = 0.1


@dataclass(frozen=True)
class Pace:
    epoch_windows: int
    batch_windows: int

    @classmethod
    def of(cls, windows: Windows, stop: int, settings: ForecastSettings) -> Self:
        """An epoch is as many windows as the columns before `stop` hold, up to a limit."""
        held = int((stop - windows.panel.first).clip(0).sum())
        # A GPU is idle on a CPU's batch, and can afford longer epochs.
        room = 8 if windows.device.type == "cuda" else 1
        epoch = min(held, EPOCH_WINDOWS * room)
        return cls(epoch, settings.batch_windows or int(np.clip(epoch // 48, 256, 2048 * room**2)))


class Trainer:
    """Steps a network, and keeps the running average of its weights, which is what forecasts."""

    def __init__(self, network: Network, windows: Windows, pace: Pace, settings: ForecastSettings) -> None:
        self.network = copy.deepcopy(network).to(windows.device).train()
        self.average = copy.deepcopy(network).to(windows.device).eval()
        for copied in (self.network, self.average):
            copied.lstm.flatten_parameters()
        self.windows, self.pace, self.steps = windows, pace, 0
        self.batch_units = pace.batch_windows * windows.encoding.horizon * windows.encoding.typical_units
        self.optimiser = torch.optim.AdamW(
            self.network.parameters(), settings.learning_rate, weight_decay=WEIGHT_DECAY, fused=True
        )

    def epoch(self, targets: range, rng: np.random.Generator) -> float:
        nodes = max(1, self.pace.batch_windows // ORIGINS)
        draws = self.windows.blocks.draw(targets, self.pace.epoch_windows, ORIGINS, nodes, rng)
        loss, _, weight = sum(self.step(spans, targets) for spans in draws)
        return _finite(loss / weight.clamp(min=1e-9))

    def step(self, spans: Spans, targets: range) -> Tensor:
        sums = measure(self.network, self.windows, spans, targets)
        self.optimiser.zero_grad()
        (sums[0] / self.batch_units).backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0, foreach=True)
        self.optimiser.step()
        self.steps += 1
        with torch.no_grad():
            share = 4 / (self.steps + 3)  # the average dwells on the latest fifth of the steps
            torch._foreach_lerp_(list(self.average.parameters()), list(self.network.parameters()), share)
        return sums.detach()


def new_network(windows: Windows, settings: ForecastSettings) -> Network:
    batch = windows.batch(next(windows.blocks.sweep(0, 1)))
    return make_network(Widths.of(batch, windows.encoding), settings)


def measure(network: Network, windows: Windows, spans: Spans, targets: range) -> Tensor:
    """Weighted sums of the loss, of the absolute error and of one."""
    units, weight = windows.outcomes(spans, targets)
    forecast = network(windows.batch(spans))
    error = (forecast.detach() - units).abs()
    return torch.stack([(weight * x).sum() for x in (network.loss(forecast, units), error, 1)])


def train(
    windows: Windows, validation: range, settings: ForecastSettings, context: Context
) -> tuple[Network, int]:
    """The network of the best epoch on `validation`, trained on the columns before it, and that epoch."""
    with seeded(settings.seed) as rng:
        held = min(VALIDATION_WINDOWS, 3 * len(validation) * len(windows.panel.keys))
        checks = list(windows.blocks.draw(validation, held, ORIGINS, 2048, rng))
        network = new_network(windows, settings)
        trainer = Trainer(network, windows, Pace.of(windows, validation.start, settings), settings)
        least, best_epoch = np.inf, 0
        for epoch in range(1, settings.epochs + 1):
            training_loss = trainer.epoch(range(validation.start), rng)
            loss, mae = _validate(trainer.average, windows, checks, validation)
            context.curve(
                epoch, {"training_loss": training_loss, "validation_loss": loss, "validation_mae": mae}
            )
            context.checkpoint(epoch, mae)
            context.progress("Training", epoch, settings.epochs)
            # Stopping on the loss, not on MAE, which would reward forecasting low.
            if loss < least - LEAST_GAIN * abs(loss):
                least, best_epoch = loss, epoch
                network.load_state_dict(trainer.average.state_dict())
            if epoch - best_epoch >= settings.patience:
                break
    return network.eval(), best_epoch


def extend(network: Network, windows: Windows, stop: int, epochs: int, settings: ForecastSettings) -> Network:
    """A copy of the network, trained further on all the columns before `stop`."""
    with seeded(settings.seed + stop) as rng:
        trainer = Trainer(network, windows, Pace.of(windows, stop, settings), settings)
        for _ in range(epochs):
            trainer.epoch(range(stop), rng)
    return trainer.average.cpu()


@torch.no_grad()
def _validate(
    network: Network, windows: Windows, checks: Iterable[Spans], targets: range
) -> tuple[float, float]:
    loss, error, weight = sum(measure(network, windows, spans, targets) for spans in checks)
    return _finite(loss / weight.clamp(min=1e-9)), _finite(error / weight.clamp(min=1e-9))


def _finite(value: Tensor) -> float:
    if not value.isfinite():
        raise NonFiniteError("The forecaster's loss is no longer finite. Lower learning_rate.")
    return float(value)
