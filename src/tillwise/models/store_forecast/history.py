"""What past sales say at each origin: the level, and how recent, cyclic and yearly averages compare with it.

An axis of three holds a series, its store over all products, and its product over all stores. Masks are
floats, because torch's arithmetic is many times faster than its comparisons.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.filters import (
    LEVEL,
    Bank,
    Weights,
    cycle_filters,
    recent_filters,
    yearly_filters,
)
from tillwise.models.store_forecast.periods import Rhythm

# The weight of the product's mean in a series' level. It matters only while the series has no history.
PRIOR = 1e-4
UNKNOWN = -1


@dataclass(frozen=True)
class Banks:
    """The filters for spans of one length."""

    levels: Bank  # at every step, where the others are at every origin
    recent: Bank
    cycles: Bank
    yearly: Bank

    @classmethod
    def of(cls, encoding: Encoding, steps: range, device: torch.device) -> Self:
        """`steps` count from the first origin."""
        rhythm, origins = encoding.calendar.rhythm, range(steps.stop)

        def by_horizon(filters: Callable[[Rhythm, int], list[Weights]]) -> list[Weights]:
            each = [filters(rhythm, ahead) for ahead in range(1, encoding.horizon + 1)]
            return [weights for alike in zip(*each, strict=True) for weights in alike]

        return cls(
            Bank([recent_filters(rhythm)[LEVEL]], steps, device),
            Bank(recent_filters(rhythm), origins, device),
            Bank(by_horizon(cycle_filters), origins, device),
            Bank(by_horizon(yearly_filters), origins, device),
        )


class Sales:
    """Rows of units laid end to end, so that any stretch of a row is read as one slice."""

    def __init__(self, tables: list[np.ndarray], margin: int, device: torch.device) -> None:
        """No read may go further than `margin` past either end of its row."""
        ends = np.full(margin, UNKNOWN, np.float32)
        cells = np.concatenate([ends, *(table.clip(0).ravel() for table in tables), ends], dtype=np.float32)
        self._cells = torch.as_tensor(cells, device=device).nan_to_num_(UNKNOWN)
        firsts = np.cumsum([0, *map(len, tables[:-1])])
        self._margin, self._length = margin, tables[0].shape[1]
        self._first_rows = torch.as_tensor(firsts, device=device)[:, None]

    def read(self, rows: Tensor, origin: Tensor, bank: Bank) -> tuple[Tensor, Tensor]:
        """Units, with zero for refunds and the unknown, and whether each is known: [3, offset, node]."""
        start = (rows + self._first_rows) * self._length + origin + (self._margin + bank.stretch.start)
        strips = self._cells.unfold(0, len(bank.stretch), 1).index_select(0, start.flatten())
        cells = strips.T.index_select(0, bank.offsets - bank.stretch.start).unflatten(1, rows.shape)
        in_row = (origin.float() + (bank.offsets + 1)[:, None]).clamp_(0, 1)
        known = (cells - UNKNOWN).clamp_(max=1).mul_(in_row[:, None])
        return cells.mul_(known).transpose(0, 1), known.transpose(0, 1)


class History:
    """The past of one batch's nodes."""

    def __init__(self, sales: Sales, banks: Banks, rows: Tensor, origin: Tensor, encoding: Encoding) -> None:
        self._sales, self._banks, self._rows, self._origin = sales, banks, rows, origin
        self._encoding, self._origins = encoding, len(banks.recent.origins)
        sold, known = self._read(banks.levels)
        total, support = banks.levels(sold)[:, 0], banks.levels(known)[:, 0]
        prior = (total[2] + PRIOR * encoding.typical_units) / (support[2] + PRIOR)
        self._levels = (total + PRIOR * prior) / (support + PRIOR) + 0.002 * prior  # [3, step, node]
        steps = total.shape[1]
        self.sold, self.known = sold[:, -steps:], known[:, -steps:]
        self.level = self._levels[:, -self._origins :]
        self.support = support[0, -self._origins :]  # how much of the level's weight fell on known periods

    def steps(self) -> Tensor:
        """Each step against the level at that step: [feature, step, node]."""
        relative = _squash(self.sold / self._levels) * self.known
        return torch.cat([relative, self.known[:1], self.sold[:1].sign()])

    def summary(self, changes: Tensor) -> "Summary":
        """`changes` are the numeric drivers' at the offsets of the recent filters."""
        bank, level = self._banks.recent, self.level[0]
        sold, known = self._read(bank)
        total, support = bank(sold), bank(known) + PRIOR
        recent = _squash((total / self.level[:, None] + PRIOR) / support)
        size = torch.stack([level / self._encoding.typical_units, level / self.level[2]]).log_() / 2

        # A fourth root is nearly a logarithm, in which promotions add, and yet it takes zeros.
        sold, known, support = sold[0], known[0], support[0]
        root, scale = sold.sqrt().sqrt_(), level.sqrt().sqrt_()
        mean_root, selling, mean_square = bank(torch.stack([root, sold.sign(), sold * sold])) / support
        # A history too short to show its variation is taken to vary by as much as its level.
        unseen = 0.02 * (1 - support) / (support + 0.02)
        relative_variance = (mean_square - (total[0] / support) ** 2) / level**2 + unseen
        variation = (relative_variance[2:].clamp_(min=0).sqrt_() + 0.1).log_()
        unsteady = torch.cat([variation, 1 - self.support[None]])

        changes = changes * known
        mean_change, with_root, squared = bank(torch.stack([changes, changes * root, changes**2])) / support
        covariance = with_root[:, -1] - mean_change[:, -1] * mean_root[-1]
        slope = 4 * covariance / scale / (squared[:, -1] - mean_change[:, -1] ** 2 + 0.3)
        shape = [4 * (mean_root / scale - 1).clamp_(max=1), selling[1::2], mean_change.flatten(0, 1)]
        features = torch.cat([recent.flatten(0, 1), size, *shape, unsteady])
        return Summary(features, unsteady, slope, mean_change[:, LEVEL])

    def in_step(self) -> list[Tensor]:
        """Periods in step with each one to forecast, against the level: [feature, horizon, origin, node]."""
        cycles, _ = self._against_level(self._banks.cycles)
        yearly, support = self._against_level(self._banks.yearly)
        # Earlier years give the product its season, and the series and store their standing within it.
        # They must not give its level, or a few years of growth would teach that every fall rebounds.
        seen = support.sign_()
        season = (yearly[2, :-1] - yearly[2, -1:]) * seen[2, -1:]
        standing = (yearly[:2] - yearly[2]).mul_(seen[:2])
        return [cycles.flatten(0, 1), season, standing.flatten(0, 1), seen[0, :1]]

    def _read(self, bank: Bank) -> tuple[Tensor, Tensor]:
        return self._sales.read(self._rows, self._origin, bank)

    def _against_level(self, bank: Bank) -> tuple[Tensor, Tensor]:
        """A bank's averages and their support: [3, filter, horizon, origin, node]."""
        total, support = (bank(x).unflatten(1, (-1, self._encoding.horizon)) for x in self._read(bank))
        return _squash(total.div_(self.level[:, None, None]).add_(PRIOR).div_(support + PRIOR)), support


@dataclass(frozen=True)
class Summary:
    """Each is [feature, origin, node]."""

    features: Tensor
    unsteady: Tensor  # three measures of variation, and how new the series is
    slope: Tensor  # how sales answered each numeric driver
    usual_change: Tensor  # each driver's, over the periods that make up the level


def _squash(ratio: Tensor) -> Tensor:
    """A logarithm that is zero at one and finite at zero. Overwrites `ratio`."""
    return ratio.mul_(0.8).add_(0.2).log_().mul_(1.5)
