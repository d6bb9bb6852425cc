"""Runs a network over every series of a panel."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import nn

from tillwise.models.store_forecast.network.windows import Batch, Windows

NODES, FORECASTS = 2048, 32_768  # the most in a batch


def batches_at(windows: Windows, origin: int) -> Iterator[tuple[np.ndarray, Batch]]:
    """Give every series once at an origin, as the panel's rows and their batch."""
    for spans in windows.sampler.at_origin(origin, min(NODES, FORECASTS // windows.encoding.horizon)):
        yield spans.series, windows.batch(spans)


@torch.no_grad()
def mean_at(network: nn.Module, windows: Windows, origin: int) -> np.ndarray:
    """Give mean units [series, horizon], from a network that is on the windows' device."""
    mean = np.zeros((len(windows.panel.keys), windows.encoding.horizon), np.float32)
    for series, batch in batches_at(windows, origin):
        mean[series] = network(batch)[:, 0].T.cpu().numpy()
    return mean
