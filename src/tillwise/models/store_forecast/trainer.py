"""Trains the forecaster: early stopping on validation, fine-tuning on later periods, and the backtest."""

import copy
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from tillwise.data.state import Arrays
from tillwise.errors import InputError, NonFiniteError
from tillwise.models.contract import Callbacks, Evaluation, Metrics, Scores, Trained, Trainer
from tillwise.models.networks import choose_device, seeded, weights_of
from tillwise.models.store_forecast import evaluation
from tillwise.models.store_forecast.checks import MANY_SERIES, Comparison, rmse_replicates
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.evaluation import actuals, backtest_errors, origins_of
from tillwise.models.store_forecast.forecasts import Forecasts, Intervals, as_rows
from tillwise.models.store_forecast.gcn_lstm import Network, Widths, make_network
from tillwise.models.store_forecast.model import ForecastModel
from tillwise.models.store_forecast.sampler import Spans
from tillwise.models.store_forecast.settings import ForecastSettings
from tillwise.models.store_forecast.windows import Windows

EPOCH_WINDOWS = 500_000
VALIDATION_WINDOWS = 200_000
MIN_GAIN = 0.0003  # of validation loss, for an epoch to count as progress
LUCKY_GAIN = 0.03  # of validation RMSE, with few series
WEIGHT_DECAY = 0.1


class ForecastTrainer(Trainer[ForecastDataset, ForecastSettings, ForecastModel]):
    """Fits and backtests forecasters on one panel."""

    _windows: Windows | None = None

    def validate(self, settings: ForecastSettings, objective: str, callbacks: Callbacks) -> Metrics:
        return self._fit_before_validation(settings, callbacks)[1]

    def fit(self, settings: ForecastSettings, callbacks: Callbacks) -> ForecastModel:
        model, _ = self._fit_before_validation(settings, callbacks)
        return self._fine_tune(settings, model, self.dataset.split.test)

    def refit(
        self, settings: ForecastSettings, held_out: ForecastModel, callbacks: Callbacks
    ) -> ForecastModel:
        return self._fine_tune(settings, held_out, self.dataset.split.end)

    def test(self, settings: ForecastSettings, held_out: ForecastModel, callbacks: Callbacks) -> Scores:
        metrics, columns = self._test(settings, held_out)
        return Scores(metrics, rmse_replicates(columns["units"], columns["forecast"]))

    def evaluate(self, trained: Trained[ForecastSettings, ForecastModel], callbacks: Callbacks) -> Evaluation:
        from tillwise.models.store_forecast.report import Report  # fitting alone must not load Matplotlib

        settings, panel, split = trained.settings, self.dataset.panel, self.dataset.split
        encoding, origins, horizon = self.dataset.encoding, origins_of(split.tested), settings.horizon
        metrics, columns = self._test(settings, trained.held_out)
        actual, seasonality = columns["units"], encoding.calendar.seasonality
        periods = evaluation.best_average_periods(panel, split.validated, horizon, seasonality)
        average = evaluation.moving_average(panel, origins, horizon, periods)
        linked = len(encoding.stores.pairs) > 0
        baselines = {
            "last_value": evaluation.last_value(panel, origins, horizon),
            "seasonal_naive": evaluation.seasonal_naive(panel, origins, horizon, seasonality.season),
            "moving_average": average,
            "seasonal_average": evaluation.seasonal_average(
                panel, origins, horizon, seasonality.season, average
            ),
            "pooled_mean": evaluation.pooled_mean(panel, origins, horizon, seasonality.memory),
            "no_graph": self._no_graph(settings, callbacks) if linked else columns["forecast"],
            "shallow_network": self._shallow_network(settings, callbacks),
        }
        is_open = panel.is_open(origins)[..., None]
        baselines = {name: forecast * is_open for name, forecast in baselines.items()}
        scores = {name: backtest_errors(actual, forecast) for name, forecast in baselines.items()}
        comparison = Comparison.of(actual, {"model": columns["forecast"]} | baselines)

        predictions = as_rows(panel, encoding, origins, ~np.isnan(actual), columns)
        next_period = predictions[predictions["horizon"] == 1]
        outlook = self.backtest(settings, trained.final.network, range(split.end, split.end + 1)).mean[:, 0]
        report = Report(self.dataset, metrics, scores, comparison, periods, next_period, outlook)
        return Evaluation(
            metrics,
            scores,
            predictions,
            report.headline(),
            report.sections(),
            comparison.replicates,
            comparison.checks(),
        )

    def windows(self, settings: ForecastSettings) -> Windows:
        """Put the panel on the settings' device. Only the latest copy is cached, because each is large."""
        wanted = settings.window, choose_device(settings.device)
        if self._windows is None or (self._windows.window, self._windows.device) != wanted:
            self._windows = Windows(self.dataset.panel, self.dataset.encoding, *wanted)
        return self._windows

    def backtest(self, settings: ForecastSettings, network: nn.Module, targets: range) -> Forecasts:
        """Forecast from the period before each of the columns `targets`."""
        windows = self.windows(settings)
        return Forecasts.of(copy.deepcopy(network).to(windows.device), windows, origins_of(targets))

    def _fit_before_validation(
        self, settings: ForecastSettings, callbacks: Callbacks
    ) -> tuple[ForecastModel, Metrics]:
        """Train before the validation periods, calibrate the intervals on them, and give the errors there."""
        windows, validation = self.windows(settings), self.dataset.split.validated
        actual = actuals(self.dataset.panel, validation, settings.horizon)
        if np.isnan(actual[..., 0]).all():
            raise InputError("No series of sales runs through the validation periods. Give a longer history.")
        network, best_epoch = train_network(windows, validation, settings, callbacks)
        forecasts = self.backtest(settings, network, validation)
        if len(actual) < MANY_SERIES:
            # On so little data a small gain is luck, and an untrained network gives the running mean.
            with seeded(settings.seed):
                untrained = new_network(windows, settings).eval()
            plain = self.backtest(settings, untrained, validation)
            ours, theirs = (evaluation.errors(actual, each.mean)["rmse"] for each in (forecasts, plain))
            if ours > (1 - LUCKY_GAIN) * theirs:
                network, best_epoch, forecasts = untrained, 0, plain
        intervals, weights = Intervals.calibrate(forecasts, actual), weights_of(network)
        model = ForecastModel(
            settings, windows.encoding, network.widths, weights, intervals, best_epoch, windows.device.type
        )
        return model, backtest_errors(actual, forecasts.mean)

    def _fine_tune(self, settings: ForecastSettings, model: ForecastModel, stop: int) -> ForecastModel:
        """Train a copy of the model further, on everything before the column `stop`."""
        if not model.best_epoch:
            return model
        epochs = min(settings.epochs, max(2, model.best_epoch // 2))
        network = fine_tune(model.network, self.windows(settings), stop, epochs, settings)
        return replace(model, weights=weights_of(network))

    def _test(self, settings: ForecastSettings, held_out: ForecastModel) -> tuple[Metrics, Arrays]:
        """Backtest on the test periods. Give the errors, and the arrays from which they were measured."""
        tested = self.dataset.split.tested
        actual = actuals(self.dataset.panel, tested, settings.horizon)
        forecasts = self.backtest(settings, held_out.network, tested)
        lower, upper = held_out.intervals.around(forecasts)
        columns = {"units": actual, "forecast": forecasts.mean, "lower": lower, "upper": upper}
        return backtest_errors(actual, forecasts.mean, (lower, upper)), columns

    def _no_graph(self, settings: ForecastSettings, callbacks: Callbacks) -> np.ndarray:
        """Forecast the test periods with the same network, trained with Â = I."""
        encoding = replace(self.dataset.encoding, stores=self.dataset.encoding.stores.unlinked())
        unlinked = ForecastTrainer(replace(self.dataset, encoding=encoding))
        label = "Training without the graph"
        model = unlinked.fit(settings, Callbacks(lambda _, *steps: callbacks.progress(label, *steps)))
        return unlinked.backtest(settings, model.network, self.dataset.split.tested).mean

    def _shallow_network(self, settings: ForecastSettings, callbacks: Callbacks) -> np.ndarray:
        """Forecast the test periods with the paper's baseline."""
        callbacks.progress("Training the shallow network", 0, 1)
        windows, tested = self.windows(settings), self.dataset.split.tested
        epoch_windows = Schedule.of(windows, tested.start, settings).epoch_windows
        network = evaluation.train_shallow(windows, tested.start, epoch_windows, settings)
        return self.backtest(settings, network, tested).mean


@dataclass(frozen=True)
class Schedule:
    """How many windows make an epoch, and how many a step."""

    epoch_windows: int
    batch_windows: int

    @classmethod
    def of(cls, windows: Windows, stop: int, settings: ForecastSettings) -> Self:
        """Size an epoch as the windows that the columns before `stop` hold, up to a limit."""
        held = int((stop - windows.panel.first).clip(0).sum())
        # A GPU is idle on a CPU's batch, and can afford longer epochs.
        room = 8 if windows.device.type == "cuda" else 1
        epoch = min(held, EPOCH_WINDOWS * room)
        return cls(epoch, settings.batch_windows or int(np.clip(epoch // 48, 256, 4096 * room**2)))


class TrainingLoop:
    """AdamW on a copy of a network, with the running average of its weights, which is what forecasts."""

    def __init__(
        self, network: Network, windows: Windows, schedule: Schedule, settings: ForecastSettings
    ) -> None:
        self.network = copy.deepcopy(network).to(windows.device).train()
        self.average = copy.deepcopy(network).to(windows.device).eval()
        for copied in (self.network, self.average):
            copied.lstm.flatten_parameters()
        self.windows, self.schedule, self.steps = windows, schedule, 0
        self.batch_units = schedule.batch_windows * windows.encoding.horizon * windows.encoding.typical_units
        self._weights, self._averages = list(self.network.parameters()), list(self.average.parameters())
        self.optimiser = torch.optim.AdamW(
            self._weights, settings.learning_rate, weight_decay=WEIGHT_DECAY, fused=True
        )

    def epoch(self, rng: np.random.Generator, *stretches: range) -> float:
        """Train on batches from each stretch of columns in turn, and give the mean loss."""
        origins, share = self.windows.origins, self.schedule.epoch_windows / len(stretches)
        nodes = max(1, self.schedule.batch_windows // origins)
        draws = [
            zip(self.windows.sampler.sample(s, share, origins, nodes, rng), repeat(s)) for s in stretches
        ]
        steps = chain.from_iterable(zip(*draws, strict=False))
        loss, weight = torch.stack([self.step(spans, targets) for spans, targets in steps]).sum(0)
        return _finite(loss / weight.clamp(min=1e-9))

    def step(self, spans: Spans, targets: range) -> Tensor:
        """Train on one batch, and give its summed loss and weight."""
        forecast, units, weight, expected = _forward(self.network, self.windows, spans, targets)
        loss = (weight * self.network.loss(forecast, units, weight, expected)).sum()
        self.optimiser.zero_grad()
        (loss / self.batch_units).backward()
        torch.nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True)
        self.optimiser.step()
        self.steps += 1
        kept = 1 - 3 / (self.steps + 2)  # weighs each step by the square of its number
        get_ema_multi_avg_fn(kept)(self._averages, self._weights, None)
        return torch.stack([loss.detach(), weight.sum()])


def new_network(windows: Windows, settings: ForecastSettings) -> Network:
    """Make an untrained network, as wide as the windows' batches."""
    batch = windows.batch(next(windows.sampler.at_origin(0, 1)))
    return make_network(Widths.of(batch, windows.encoding), settings)


def train_network(
    windows: Windows, validation: range, settings: ForecastSettings, callbacks: Callbacks
) -> tuple[Network, int]:
    """Train on the columns before `validation`, stopping early on it. Give the best network and epoch."""
    with seeded(settings.seed) as rng:
        held = min(VALIDATION_WINDOWS, 3 * len(validation) * len(windows.panel.keys))
        batches = list(windows.sampler.sample(validation, held, windows.origins, 1024, rng))
        network = new_network(windows, settings)
        loop = TrainingLoop(network, windows, Schedule.of(windows, validation.start, settings), settings)
        best_loss, best_epoch = np.inf, 0
        for epoch in range(1, settings.epochs + 1):
            training_loss = loop.epoch(rng, range(validation.start))
            loss, mae, rmse = _validate(loop.average, windows, batches, validation)
            measured = {"validation_loss": loss, "validation_mae": mae, "validation_rmse": rmse}
            callbacks.curve(epoch, {"training_loss": training_loss} | measured)
            callbacks.checkpoint(epoch, rmse)
            callbacks.progress("Training", epoch, settings.epochs)
            if loss < best_loss - MIN_GAIN * abs(loss):
                best_loss, best_epoch = loss, epoch
                network.load_state_dict(loop.average.state_dict())
            if epoch - best_epoch >= settings.patience:
                break
    return network.eval(), best_epoch


def fine_tune(
    network: Network, windows: Windows, stop: int, epochs: int, settings: ForecastSettings
) -> Network:
    """Train a copy further on the columns before `stop`, half of the time on the last year."""
    last_year = range(max(0, stop - round(windows.encoding.calendar.seasonality.year)), stop)
    with seeded(settings.seed + stop) as rng:
        loop = TrainingLoop(network, windows, Schedule.of(windows, stop, settings), settings)
        for _ in range(epochs):
            loop.epoch(rng, range(stop), last_year)
    return loop.average


def _forward(network: Network, windows: Windows, spans: Spans, targets: range) -> tuple[Tensor, ...]:
    batch = windows.batch(spans)
    return network(batch), *windows.outcomes(spans, targets), batch.expected


@torch.no_grad()
def _validate(
    network: Network, windows: Windows, batches: Iterable[Spans], targets: range
) -> tuple[float, float, float]:
    """Measure the loss, the MAE and the RMSE."""
    answers = [_forward(network, windows, spans, targets) for spans in batches]
    forecast, units, weight, expected = (torch.cat(x, -1) for x in zip(*answers, strict=True))
    weight = weight / weight.sum().clamp(min=1e-9)
    # A few periods run high or low by luck. Left in, that would stop training at the epoch that shared it.
    rescale = ((weight * units).sum() / (weight * forecast).sum()).nan_to_num(1).clamp(0.9, 1.1)
    loss = network.loss(forecast * rescale, units, weight, expected)
    error = (forecast - units).double()
    mean_loss, mae, squared = (_finite((weight * each).sum()) for each in (loss, error.abs(), error**2))
    return mean_loss, mae, squared**0.5


def _finite(value: Tensor) -> float:
    if not value.isfinite():
        raise NonFiniteError("The forecaster's loss is no longer finite. Lower learning_rate.")
    return float(value)


TRAINER = ForecastTrainer
