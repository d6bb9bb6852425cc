"""Weighted averages over the past. One matrix product gives a whole bank of them at many origins."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from tillwise.models.store_forecast.periods import Rhythm

Weights = dict[int, float]  # lag -> weight; lag 0 is the origin itself
LEVEL = 3  # which of `recent_filters` is the running mean by which a series is scaled
YEARLY = 3  # how many of `phase_filters` look at earlier years


class Bank:
    def __init__(self, filters: Sequence[Weights], device: torch.device) -> None:
        self.weights = np.zeros((max(map(max, filters)) + 1, len(filters)), np.float32)
        for column, weights in enumerate(filters):
            self.weights[list(weights), column] = np.divide(list(weights.values()), sum(weights.values()))
        self.device = device
        self._matrices: dict[int, tuple[Tensor, Tensor]] = {}

    def over(self, origins: int) -> tuple[Tensor, Tensor]:
        """The columns to read, from the first origin, and their weights: [column, origin × filter]."""
        if origins not in self._matrices:
            reach, filters = self.weights.shape
            matrix = np.zeros((reach + origins - 1, origins, filters), np.float32)
            for origin in range(origins):
                matrix[origin : origin + reach, origin] = self.weights[::-1]
            used = np.flatnonzero(matrix.any(axis=(1, 2)))
            self._matrices[origins] = (
                torch.as_tensor(used - reach + 1, device=self.device),
                torch.as_tensor(matrix[used].reshape(len(used), -1), device=self.device),
            )
        return self._matrices[origins]


def fading(half_life: float, lags: Iterable[int]) -> Weights:
    return {lag: 0.5 ** (lag / half_life) for lag in lags}


def recent_filters(rhythm: Rhythm) -> list[Weights]:
    """From the last few periods to the whole memory."""
    return [
        fading(rhythm.memory * share, range(rhythm.memory)) for share in (1 / 48, 1 / 16, 1 / 8, 1 / 4, 2)
    ]


def phase_filters(rhythm: Rhythm, ahead: int) -> list[Weights]:
    """Past periods in step with the one `ahead` of the origin: in each short cycle, then in earlier years."""

    def in_step(cycle: float, repeats: int) -> list[int]:
        first = math.ceil(ahead / cycle)
        return [round(cycle * turn) - ahead for turn in range(first, first + repeats)]

    def around(lags: list[int], before: int, after: int) -> Weights:
        return {near: 1.0 for lag in lags for near in range(max(0, lag - after), lag + before + 1)}

    yearly, close = in_step(rhythm.year, rhythm.years), round(rhythm.year / 26)
    return [
        *(fading(rhythm.memory / 3, in_step(cycle, int(rhythm.memory / cycle))) for cycle in rhythm.cycles),
        around(yearly, 0, 0),
        around(yearly, close, close),
        # The level in those years, against which the two above are a seasonal rise or fall.
        around([lag + ahead for lag in yearly], rhythm.memory // 4, 0),
    ]


def lookback(rhythm: Rhythm, window: int, horizon: int) -> int:
    """How many periods of history a forecast can depend on."""
    return max(rhythm.memory + window, *(max(weights) + 1 for weights in phase_filters(rhythm, horizon)))
