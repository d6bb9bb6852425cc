"""Forecasts from a run of origins, beside what then happened."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import nn

from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.panel import Panel
from tillwise.models.store_forecast.windows import Windows

COVERAGE = 0.8
NODES = 2048


@dataclass(frozen=True)
class Forecasts:
    """Arrays of [series, origin, horizon], in units."""

    mean: np.ndarray
    spread: np.ndarray  # the absolute error that the network expects

    @classmethod
    @torch.no_grad()
    def of(cls, network: nn.Module, windows: Windows, origins: Sequence[int]) -> Self:
        """The network must be on the windows' device. A closed store is forecast to sell nothing."""
        panel = windows.panel
        both = np.zeros((2, len(panel.keys), len(origins), windows.encoding.horizon), np.float32)
        nodes = NODES * (32 if windows.device.type == "cuda" else 1)
        for position, origin in enumerate(origins):
            for spans in windows.blocks.sweep(origin, nodes):
                answer = torch.stack(network(windows.batch(spans)))[:, :, 0]
                both[:, spans.series, position] = answer.cpu().numpy()
        return cls(*both * panel.is_open(origins)[..., None])

    def calibrate(self, actual: np.ndarray) -> list[float]:
        """Split conformal: for each horizon, how many spreads either side cover `COVERAGE` of outcomes."""
        reaches = []
        for horizon in range(actual.shape[2]):
            error, spread = np.abs(actual - self.mean)[..., horizon], self.spread[..., horizon]
            counted = ~np.isnan(error) & (spread > 0)
            scores = np.sort(error[counted] / spread[counted])
            rank = min(len(scores), int(np.ceil((len(scores) + 1) * COVERAGE)))
            reaches.append(float(scores[rank - 1]) if rank else reaches[-1])
        return reaches

    def interval(self, reaches: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
        half = self.spread * np.float32(reaches)
        return (self.mean - half).clip(0), self.mean + half


def origins_of(targets: range) -> range:
    return range(targets.start - 1, targets.stop - 1)


def actuals(panel: Panel, targets: range, horizon: int) -> np.ndarray:
    """[series, origin, horizon], with NaN where a forecast does not count.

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


def as_rows(
    panel: Panel, encoding: Encoding, origins: Sequence[int], kept: np.ndarray, columns: dict[str, np.ndarray]
) -> pd.DataFrame:
    """A row for each [series, origin, horizon] that is `kept`."""
    series, origin, ahead = np.nonzero(kept)
    labels = encoding.calendar.labels(panel.start + np.arange(panel.length + encoding.horizon))
    rows = panel.keys.take(series).reset_index(drop=True)
    return rows.assign(
        date=labels[np.asarray(origins)[origin] + ahead + 1],
        horizon=ahead + 1,
        **{name: values[kept].astype(float) for name, values in columns.items()},
    )
