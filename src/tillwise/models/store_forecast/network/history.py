"""What past sales say at each origin: the level, and how recent, cyclic and yearly averages compare with it.

Each average is a linear filter, and one matrix product applies a whole bank of them at many origins.
An axis of three holds a series, its store over all products, and its product over all stores. Masks are
floats, because torch's arithmetic is many times faster than its comparisons.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from torch import Tensor

from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.periods import Seasonality

Filter = dict[int, float]  # lag -> weight; lag 0 is the origin itself
LEVEL = 3  # which of `recent_filters` is the running mean by which a series is scaled
# The weight of a fallback in a series' level. It matters only while the series has no recent history.
PRIOR = 1e-4
STEADYING = 0.2  # of the level, added to both sides of a growth rate
UNKNOWN = -1


def exponential_decay(half_life: float, lags: Iterable[int]) -> Filter:
    return {lag: 0.5 ** (lag / half_life) for lag in lags}


def recent_filters(seasonality: Seasonality) -> list[Filter]:
    """Make running means, from the last few periods to the whole memory."""
    memory = seasonality.memory
    return [exponential_decay(memory * share, range(memory)) for share in (1 / 48, 1 / 16, 1 / 8, 1 / 4, 2)]


def cycle_filters(seasonality: Seasonality, ahead: int) -> list[Filter]:
    """Make a mean for each short cycle, of the past periods in step with the one `ahead` of the origin."""
    memory, cycles = seasonality.memory, seasonality.cycles
    return [exponential_decay(memory / 3, _seasonal_lags(ahead, n, int(memory / n))) for n in cycles]


def yearly_filters(seasonality: Seasonality, ahead: int) -> list[Filter]:
    """Make means of that period in earlier years, of those around it, and of those years' level then."""

    def around(lags: list[int], before: int, after: int) -> Filter:
        return {near: 1.0 for lag in lags for near in range(max(0, lag - after), lag + before + 1)}

    yearly, close = _seasonal_lags(ahead, seasonality.year, seasonality.years), round(seasonality.year / 26)
    return [
        around(yearly, 0, 0),
        around(yearly, close, close),
        around([lag + ahead for lag in yearly], seasonality.memory // 4, 0),
    ]


def lookback(seasonality: Seasonality, window: int, horizon: int) -> int:
    """Count the periods of history that a forecast can depend on."""
    farthest = cycle_filters(seasonality, horizon) + yearly_filters(seasonality, horizon)
    return max(seasonality.memory + window, *(max(weights) + 1 for weights in farthest))


def _seasonal_lags(ahead: int, cycle: float, repeats: int) -> list[int]:
    first = math.ceil(ahead / cycle)
    return [round(cycle * turn) - ahead for turn in range(first, first + repeats)]


class FilterBank:
    """Filters that are applied together, at each of a run of consecutive origins."""

    def __init__(self, filters: Sequence[Filter], origins: range, device: torch.device) -> None:
        self.origins, self.stretch = origins, range(origins.start - max(map(max, filters)), origins.stop)
        matrix = np.zeros((len(filters), len(origins), len(self.stretch)), np.float32)
        for place, weights in enumerate(filters):
            columns = np.subtract.outer(origins, list(weights)) - self.stretch.start
            normalised = np.divide([*weights.values()], sum(weights.values()))
            np.put_along_axis(matrix[place], columns, normalised, 1)
        used = np.flatnonzero(matrix.any(axis=(0, 1)))
        # Looking two periods ahead from one origin is often the same as looking one ahead from the next.
        rows, places = np.unique(matrix[..., used].reshape(-1, len(used)), axis=0, return_inverse=True)
        self.offsets = torch.as_tensor(used + self.stretch.start, device=device)  # of the columns to read
        self._rows, self._places = (torch.as_tensor(x, device=device) for x in (rows, places))
        self._shape = matrix.shape[:2]

    def __call__(self, values: Tensor) -> Tensor:
        """Filter [..., offset, node] into [..., filter, origin, node]."""
        return (self._rows @ values).index_select(-2, self._places).unflatten(-2, self._shape)


@dataclass(frozen=True)
class FilterBanks:
    """The filters for spans of one length."""

    levels: FilterBank  # at every step, where the others are at every origin
    recent: FilterBank
    cycles: FilterBank
    yearly: FilterBank
    quarter: FilterBank  # this year's counterpart of the last of the yearly filters

    @classmethod
    @lru_cache(8)
    def of(cls, seasonality: Seasonality, horizon: int, steps: range, device: torch.device) -> Self:
        """Build the banks for `steps`, which count from the first origin."""
        origins = range(steps.stop)

        def by_horizon(filters: Callable[[Seasonality, int], list[Filter]]) -> list[Filter]:
            each = [filters(seasonality, ahead) for ahead in range(1, horizon + 1)]
            return [weights for alike in zip(*each, strict=True) for weights in alike]

        return cls(
            FilterBank([recent_filters(seasonality)[LEVEL]], steps, device),
            FilterBank(recent_filters(seasonality), origins, device),
            FilterBank(by_horizon(cycle_filters), origins, device),
            FilterBank(by_horizon(yearly_filters), origins, device),
            FilterBank([dict.fromkeys(range(seasonality.memory // 4 + 1), 1.0)], origins, device),
        )


class SalesBuffer:
    """Rows of units laid end to end, so that any stretch of a row is read as one slice."""

    def __init__(self, tables: list[np.ndarray], margin: int, device: torch.device) -> None:
        """Join the tables. No read may go further than `margin` past either end of its row."""
        ends = np.full(margin, UNKNOWN, np.float32)
        values = np.concatenate([ends, *(table.clip(0).ravel() for table in tables), ends], dtype=np.float32)
        self._values = torch.as_tensor(values, device=device).nan_to_num_(UNKNOWN)
        firsts = np.cumsum([0, *map(len, tables[:-1])])
        self._margin, self._length = margin, tables[0].shape[1]
        self._first_rows = torch.as_tensor(firsts, device=device)[:, None]

    def read(self, rows: Tensor, origin: Tensor, bank: FilterBank) -> tuple[Tensor, Tensor]:
        """Read units, with zero for refunds and the unknown, and whether each is known: [3, offset, node]."""
        start = (rows + self._first_rows) * self._length + origin + (self._margin + bank.stretch.start)
        strips = self._values.unfold(0, len(bank.stretch), 1).index_select(0, start.flatten())
        values = strips.T.index_select(0, bank.offsets - bank.stretch.start).unflatten(1, rows.shape)
        in_row = (origin.float() + (bank.offsets + 1)[:, None]).clamp_(0, 1)
        known = (values - UNKNOWN).clamp_(max=1).mul_(in_row[:, None])
        return values.mul_(known).transpose(0, 1), known.transpose(0, 1)


@dataclass(frozen=True)
class Summary:
    """Features of the longer past, each [feature, origin, node]."""

    features: Tensor
    volatility: Tensor  # three measures of variation, and how new the series is
    slope: Tensor  # how sales answered each numeric covariate
    usual_change: Tensor  # each covariate's, over the periods that make up the level


class Past:
    """The past of one batch's nodes."""

    def __init__(
        self,
        sales: SalesBuffer,
        banks: FilterBanks,
        rows: Tensor,
        origin: Tensor,
        encoding: Encoding,
        long_mean: Tensor,
    ) -> None:
        """Where `long_mean`, [step, node], is above zero, it stands in for a level with no recent periods."""
        self._sales, self._banks, self._rows, self._origin = sales, banks, rows, origin
        self._encoding, self._origins = encoding, len(banks.recent.origins)
        sold, known = self._read(banks.levels)
        total, support = banks.levels(sold)[:, 0], banks.levels(known)[:, 0]
        prior = (total[2] + PRIOR * encoding.typical_units) / (support[2] + PRIOR)
        own = torch.where(long_mean > 0, long_mean, prior)
        prior = torch.stack([own, prior, prior])
        self._levels = (total + PRIOR * prior) / (support + PRIOR) + 0.002 * prior  # [3, step, node]
        steps = total.shape[1]
        self.sold, self.known = sold[:, -steps:], known[:, -steps:]
        self.level = self._levels[:, -self._origins :]
        self.support = support[0, -self._origins :]  # how much of the level's weight fell on known periods

    def steps(self) -> Tensor:
        """Compare each step with the level at that step: [feature, step, node]."""
        relative = soft_log(self.sold / self._levels) * self.known
        return torch.cat([relative, self.known[:1], self.sold[:1].sign()])

    def summary(self, changes: Tensor) -> Summary:
        """Summarise the longer past. `changes` are the covariates' at the recent filters' offsets."""
        bank, level = self._banks.recent, self.level[0]
        sold, known = self._read(bank)
        total, support = bank(sold), bank(known) + PRIOR
        recent = soft_log((total / self.level[:, None] + PRIOR) / support)
        size = torch.stack([level / self._encoding.typical_units, level / self.level[2]]).log_() / 2

        # A fourth root is nearly a logarithm, in which promotions add, and yet it takes zeros.
        sold, known, support = sold[0], known[0], support[0]
        root, scale = sold.sqrt().sqrt_(), level.sqrt().sqrt_()
        mean_root, selling, mean_square = bank(torch.stack([root, sold.sign(), sold * sold])) / support
        # A history too short to show its variation is taken to vary by as much as its level.
        unseen = 0.02 * (1 - support) / (support + 0.02)
        relative_variance = (mean_square - (total[0] / support) ** 2) / level**2 + unseen
        variation = (relative_variance[2:].clamp_(min=0).sqrt_() + 0.1).log_()
        volatility = torch.cat([variation, 1 - self.support[None]])

        changes = changes * known
        mean_change, with_root, squared = bank(torch.stack([changes, changes * root, changes**2])) / support
        covariance = with_root[:, -1] - mean_change[:, -1] * mean_root[-1]
        slope = 4 * covariance / scale / (squared[:, -1] - mean_change[:, -1] ** 2 + 0.3)
        shape = [4 * (mean_root / scale - 1).clamp_(max=1), selling[1::2], mean_change.flatten(0, 1)]
        features = torch.cat([recent.flatten(0, 1), size, *shape, volatility])
        return Summary(features, volatility, slope, mean_change[:, LEVEL])

    def standing(self) -> list[Tensor]:
        """Compare earlier years with their level then, as format 1 did: [feature, horizon, origin, node]."""
        yearly, support = self._against_level(self._banks.yearly)
        # Earlier years give the product its season, and the series and store their standing within it.
        # They must not give its level, or a few years of growth would teach that every fall rebounds.
        seen = support.sign_()
        season = (yearly[2, :-1] - yearly[2, -1:]) * seen[2, -1:]
        standing = (yearly[:2] - yearly[2]).mul_(seen[:2])
        return [season, standing.flatten(0, 1), seen[0, :1]]

    def cycles(self) -> Tensor:
        """Compare the periods in step with each target to the level: [feature, horizon, origin, node]."""
        return self._against_level(self._banks.cycles)[0].flatten(0, 1)

    def repeat(self) -> tuple[Tensor, Tensor, Tensor]:
        """Give the multiple of the level that would sell if earlier years came again, at this year's size.

        It is [3, 2, horizon, origin, node], from the same period and from those around it. With it come
        whether those periods are known, and the growth since, [3, origin, node].
        """
        banks, seasonality = self._banks, self._encoding.calendar.seasonality
        total, support = (banks.yearly(x).unflatten(1, (3, -1)) for x in self._read(banks.yearly))
        earlier = total.div_(self.level[:, None, None]).div_(support + PRIOR)
        sold, known = (banks.quarter(x)[:, 0] for x in self._read(banks.quarter))
        now = sold / self.level / (known + PRIOR)
        # Growth counts as far as a whole quarter shows it, both now and then.
        shown = (support[:, 2, 0] * seasonality.years).clamp(max=1) * known
        growth = ((now + STEADYING) / (earlier[:, 2, 0] + STEADYING)) ** shown
        seen = support[:, :2].sign()
        return (earlier[:, :2] * growth[:, None, None] - 1).mul_(seen).add_(1), seen, growth

    def _read(self, bank: FilterBank) -> tuple[Tensor, Tensor]:
        return self._sales.read(self._rows, self._origin, bank)

    def _against_level(self, bank: FilterBank) -> tuple[Tensor, Tensor]:
        """Give a bank's averages over the level, and their support: [3, filter, horizon, origin, node]."""
        total, support = (bank(x).unflatten(1, (-1, self._encoding.horizon)) for x in self._read(bank))
        return soft_log(total.div_(self.level[:, None, None]).add_(PRIOR).div_(support + PRIOR)), support


def soft_log(ratio: Tensor) -> Tensor:
    """Take a logarithm that is zero at one and finite at zero. Overwrites `ratio`."""
    return ratio.mul_(0.8).add_(0.2).log_().mul_(1.5)
