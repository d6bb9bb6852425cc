"""Recent rounds of consumers stepped together. A slate's successor is the same place one round on."""

from typing import NamedTuple

import numpy as np

from tillwise.models.slate_policy.agent.view import View

MOST_BYTES = 2**29


class Turn(NamedTuple):
    view: View
    slates: np.ndarray
    clicks: np.ndarray
    rewards: np.ndarray
    stayed: np.ndarray


class Replay:
    def __init__(self, capacity: int) -> None:
        self.capacity, self.written = capacity, 0
        self.columns: list[np.ndarray] = []

    def add(self, turn: Turn) -> None:
        arrays = [*turn.view, *turn[1:]]
        if not self.columns:
            self._allocate(arrays)
        start = self.written % self.capacity
        for column, array in zip(self.columns, arrays, strict=True):
            column[start : start + self.consumers] = array
        self.written += self.consumers

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Turn, Turn]:
        """Turns and their successors. It needs two rounds."""
        rows = rng.integers(max(0, self.written - self.capacity), self.written - self.consumers, count)
        return self._take(rows), self._take(rows + self.consumers)

    def _allocate(self, arrays: list[np.ndarray]) -> None:
        self.consumers = len(arrays[0])
        narrow = [array.astype(np.float32) if array.dtype.kind == "f" else array for array in arrays]
        rounds = min(self.capacity // self.consumers, MOST_BYTES // sum(array.nbytes for array in narrow))
        self.capacity = max(2, rounds) * self.consumers
        self.columns = [np.empty((self.capacity, *array.shape[1:]), array.dtype) for array in narrow]

    def _take(self, rows: np.ndarray) -> Turn:
        rows = rows % self.capacity
        arrays, split = [column.take(rows, axis=0) for column in self.columns], len(View._fields)
        return Turn(View(*arrays[:split]), *arrays[split:])
