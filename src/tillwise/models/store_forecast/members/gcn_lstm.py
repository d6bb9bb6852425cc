"""The GCN-LSTM as a member of the blend, and the two baselines that show what its parts are worth."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from tillwise.data.state import Arrays
from tillwise.models.networks import CPU, choose_device, weights_of, with_weights
from tillwise.models.store_forecast.members.history import Closures, History
from tillwise.models.store_forecast.members.member import Fitting, Member
from tillwise.models.store_forecast.network.forecasts import mean_at
from tillwise.models.store_forecast.network.gcn_lstm import Network, Widths, make_network
from tillwise.models.store_forecast.network.inputs import Inputs
from tillwise.models.store_forecast.network.lessons import Lessons
from tillwise.models.store_forecast.network.shallow import ShallowNetwork, train_shallow
from tillwise.models.store_forecast.network.training import FEW_SERIES, fine_tune, new_network, train
from tillwise.models.store_forecast.network.windows import Windows
from tillwise.models.store_forecast.settings import ForecastSettings

FEWEST_TUNING_EPOCHS = 3


@dataclass(frozen=True)
class GraphLstm(Member):
    """A trained GCN-LSTM, with what it needs to read a history."""

    linked: ClassVar[bool] = True

    settings: ForecastSettings
    inputs: Inputs
    widths: Widths
    weights: Arrays
    device: str  # where it was trained
    best_epoch: int  # zero if training gained nothing, so that the weights are the first ones

    @property
    def reads_other_products(self) -> bool:
        return bool(self.inputs.links.products)

    @cached_property
    def network(self) -> Network:
        """The trained network, on the CPU."""
        return with_weights(lambda: make_network(self.widths, self.settings), self.weights)

    @classmethod
    def learn(cls, history: History, closures: Closures, fitting: Fitting) -> Self:
        settings, inputs, windows = _prepare(history, closures, fitting, cls.linked)
        lessons, network = Lessons.of(windows, settings), new_network(windows, settings)
        earlier = fitting.earlier
        # With few series it is luck whether an earlier fit gained, so each is validated afresh.
        if (
            isinstance(earlier, GraphLstm)
            and earlier._leads_to(network, settings)
            and len(history.units) >= FEW_SERIES
        ):
            network, best_epoch = earlier.network, earlier.best_epoch
        else:
            network, best_epoch = train(network, lessons, settings, fitting.callbacks)
        if best_epoch and not fitting.trial:
            epochs = min(settings.epochs, max(FEWEST_TUNING_EPOCHS, best_epoch // 2))
            network = fine_tune(network, lessons, epochs, settings, fitting.callbacks)
        return cls(
            closures, settings, inputs, network.widths, weights_of(network), windows.device.type, best_epoch
        )

    def expect(self, history: History) -> np.ndarray:
        return _expect(self, history)

    def _leads_to(self, network: Network, settings: ForecastSettings) -> bool:
        """Tell whether a fit of that network can start from this one."""
        return self.best_epoch > 0 and (self.widths, self.settings) == (network.widths, settings)


@dataclass(frozen=True)
class NoGraph(GraphLstm):
    """The same network with no links. It may start from a linked one, which is far quicker."""

    linked: ClassVar[bool] = False


@dataclass(frozen=True)
class Shallow(Member):
    """The paper's baseline, with no graph and no recurrence."""

    settings: ForecastSettings
    inputs: Inputs
    widths: list[int]
    weights: Arrays
    device: str

    @cached_property
    def network(self) -> ShallowNetwork:
        numbers, categories = self.widths
        return with_weights(lambda: ShallowNetwork(numbers, categories, self.settings.horizon), self.weights)

    @classmethod
    def learn(cls, history: History, closures: Closures, fitting: Fitting) -> Self:
        fitting.callbacks.progress("Training the shallow network", 0, 1)
        settings, inputs, windows = _prepare(history, closures, fitting, linked=False)
        network = train_shallow(windows, settings)
        return cls(closures, settings, inputs, network.widths, weights_of(network), windows.device.type)

    def expect(self, history: History) -> np.ndarray:
        return _expect(self, history)


def _prepare(
    history: History, closures: Closures, fitting: Fitting, linked: bool
) -> tuple[ForecastSettings, Inputs, Windows]:
    """Fit the inputs, and put the history on the training device."""
    settings = fitting.settings.model_copy(update={"horizon": history.encoding.horizon})
    device, inputs = choose_device(settings.device), Inputs.learn(history, closures, linked)
    return settings, inputs, Windows(inputs.source(history, closures), settings.window, device)


def _expect(member: GraphLstm | Shallow, history: History) -> np.ndarray:
    windows = Windows(member.inputs.source(history, member.closures), member.settings.window, CPU)
    return mean_at(member.network, windows, history.length - 1)
