"""Weighted averages over the past. One matrix product gives a whole bank of them at many origins."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from tillwise.models.store_forecast.periods import Rhythm

Weights = dict[int, float]  # lag -> weight; lag 0 is the origin itself
LEVEL = 3  # which of `recent_filters` is the running mean by which a series is scaled


class Bank:
    """Filters that are applied together, at each of a run of consecutive origins."""

    def __init__(self, filters: Sequence[Weights], origins: range, device: torch.device) -> None:
        self.origins, self.stretch = origins, range(origins.start - max(map(max, filters)), origins.stop)
        matrix = np.zeros((len(filters), len(origins), len(self.stretch)), np.float32)
        for place, weights in enumerate(filters):
            columns = np.subtract.outer(origins, list(weights)) - self.stretch.start
            np.put_along_axis(
                matrix[place], columns, np.divide([*weights.values()], sum(weights.values())), 1
            )
        used = np.flatnonzero(matrix.any(axis=(0, 1)))
        # Looking two periods ahead from one origin is often the same as looking one ahead from the next.
        rows, places = np.unique(matrix[..., used].reshape(-1, len(used)), axis=0, return_inverse=True)
        self.offsets = torch.as_tensor(used + self.stretch.start, device=device)  # of the columns to read
        self._rows, self._places = (torch.as_tensor(x, device=device) for x in (rows, places))
        self._shape = matrix.shape[:2]

    def __call__(self, values: Tensor) -> Tensor:
        """From [..., offset, node] to [..., filter, origin, node]."""
        return (self._rows @ values).index_select(-2, self._places).unflatten(-2, self._shape)


def fading(half_life: float, lags: Iterable[int]) -> Weights:
    return {lag: 0.5 ** (lag / half_life) for lag in lags}


def recent_filters(rhythm: Rhythm) -> list[Weights]:
    """From the last few periods to the whole memory."""
    return [
        fading(rhythm.memory * share, range(rhythm.memory)) for share in (1 / 48, 1 / 16, 1 / 8, 1 / 4, 2)
    ]


def cycle_filters(rhythm: Rhythm, ahead: int) -> list[Weights]:
    """For each short cycle, the past periods that are in step with the one `ahead` of the origin."""
    return [
        fading(rhythm.memory / 3, _in_step(ahead, cycle, int(rhythm.memory / cycle)))
        for cycle in rhythm.cycles
    ]


def yearly_filters(rhythm: Rhythm, ahead: int) -> list[Weights]:
    """That period in earlier years, the periods around it, and the level that those years then had."""

    def around(lags: list[int], before: int, after: int) -> Weights:
        return {near: 1.0 for lag in lags for near in range(max(0, lag - after), lag + before + 1)}

    yearly, close = _in_step(ahead, rhythm.year, rhythm.years), round(rhythm.year / 26)
    return [
        around(yearly, 0, 0),
        around(yearly, close, close),
        around([lag + ahead for lag in yearly], rhythm.memory // 4, 0),
    ]


def lookback(rhythm: Rhythm, window: int, horizon: int) -> int:
    """How many periods of history a forecast can depend on."""
    farthest = cycle_filters(rhythm, horizon) + yearly_filters(rhythm, horizon)
    return max(rhythm.memory + window, *(max(weights) + 1 for weights in farthest))


def _in_step(ahead: int, cycle: float, repeats: int) -> list[int]:
    first = math.ceil(ahead / cycle)
    return [round(cycle * turn) - ahead for turn in range(first, first + repeats)]
