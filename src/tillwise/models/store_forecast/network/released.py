"""Versions of format 1, which were a GCN-LSTM with conformal intervals. They keep their answers."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch

from tillwise.data.state import Arrays, State, Stored
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.members.gcn_lstm import GraphLstm
from tillwise.models.store_forecast.members.history import Closures
from tillwise.models.store_forecast.network.forecasts import batches_at
from tillwise.models.store_forecast.network.gcn_lstm import Widths
from tillwise.models.store_forecast.network.inputs import Inputs
from tillwise.models.store_forecast.network.links import Links
from tillwise.models.store_forecast.network.plan import Plan
from tillwise.models.store_forecast.network.windows import Batch, Windows
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.settings import ForecastSettings


@dataclass(frozen=True)
class Intervals:
    """Conformal 80% intervals, as wide as each forecast's expected error."""

    slopes: list[float]  # of log expected error, on the forecast's size, its lift and the series' volatility
    quantiles: Annotated[list[float], Stored("reaches")]  # of |error| / expected error, at each horizon

    def reach(self, mean: np.ndarray, batch: Batch) -> np.ndarray:
        """Give half the width around the forecasts [node, horizon] of a batch with one origin."""
        size = np.stack([np.ones_like(mean), np.log(mean + 1e-6), np.log1p(mean)], -1)
        doubts = torch.cat([batch.lift.abs()[None], batch.volatility[:, None].expand(-1, *batch.lift.shape)])
        design = np.concatenate([size, doubts[:, :, 0].numpy().T], -1)
        expected_error = np.exp(design @ np.array(self.slopes, np.float32))
        return expected_error * np.array(self.quantiles, np.float32) * (mean > 0)


@dataclass(frozen=True)
class _Network:
    """The network's part of a stored model."""

    settings: ForecastSettings
    widths: Widths
    network: Arrays
    lift: np.ndarray
    best_epoch: int
    device: str = "cpu"


def member_of(state: State) -> State:
    """Turn the state of a model of format 1 into that of a `GraphLstm`."""
    old, annual, unbounded = state.build(_Network), state.facts["encoding"]["annual"], np.empty(0)
    inputs = Inputs(
        Plan([], unbounded, unbounded), old.lift, Links(), linked=True, annual=annual, format_1=True
    )
    closures = Closures({}, {}, {})
    return State.of(
        GraphLstm(closures, old.settings, inputs, old.widths, old.network, old.device, old.best_epoch)
    )


@torch.no_grad()
def forecast(
    member: GraphLstm, intervals: Intervals, panel: Panel, encoding: Encoding, origin: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the forecast and its lower and upper bounds, each [series, horizon]. A closed store's are zero."""
    source = member.inputs.source_of_format_1(panel, encoding)
    windows, is_open = Windows(source, member.settings.window, torch.device("cpu")), panel.is_open([origin])
    mean, reach = np.zeros((2, len(panel.keys), encoding.horizon), np.float32)
    for series, batch in batches_at(windows, origin):
        mean[series] = member.network(batch)[:, 0].T.numpy() * is_open[series]
        reach[series] = intervals.reach(mean[series], batch)
    return mean, (mean - reach).clip(0), mean + reach
