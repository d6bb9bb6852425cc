"""What each planned column does to each product's sales: price elasticities and lifts, with intervals.

A Poisson regression compares periods only within one series, one block of a few weeks and one weekday, so
that levels and seasons drop out. Blocks are left out in turn for the interval, as stores share their luck.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from tillwise.models.store_forecast.members.history import History
from tillwise.preprocessing.attributes import FIRST_LEVEL

BLOCK = {"daily": 8, "weekly": 8, "monthly": 6}  # periods that are compared with one another
FEWEST_BLOCKS, MOST_BLOCKS = 6, 26
MAX_LEVELS = 6  # a label with more is no kind of promotion
CONFIDENCE = 0.95
NEWTON_STEPS, RIDGE = 8, 1e-6
COLUMNS = ["product_id", "column", "measure", "estimate", "low", "high"]


@dataclass(frozen=True)
class Term:
    label: str
    measure: str  # elasticity, or lift
    covariate: int
    values: np.ndarray  # [series, period]


@dataclass(frozen=True)
class Blocks:
    """The latest stretch of a history, cut into blocks within which periods are compared."""

    count: int
    size: int
    weekdays: int
    columns: slice

    @classmethod
    def of(cls, history: History) -> Self:
        frequency = history.encoding.calendar.frequency
        weekdays = 7 if frequency == "daily" else 1
        size = int(np.clip(history.length // weekdays // FEWEST_BLOCKS, 2, BLOCK[frequency]))
        count = min(history.length // (size * weekdays), MOST_BLOCKS)
        return cls(count, size, weekdays, slice(history.length - count * size * weekdays, history.length))

    def regress(self, terms: Sequence[np.ndarray], units: np.ndarray) -> np.ndarray:
        """Give each term's slope and interval, [term, 3]. All arrays are [series, period of `columns`]."""
        return _regress(np.stack([self._grouped(x) for x in terms], -1, dtype=float), self._grouped(units))

    def _grouped(self, values: np.ndarray) -> np.ndarray:
        """Rearrange [series, period] as [block, series and weekday, place in the block]."""
        by_block = values.reshape(-1, self.count, self.size, self.weekdays).transpose(1, 0, 3, 2)
        return by_block.reshape(self.count, -1, self.size)


def plan_effects(history: History) -> pd.DataFrame:
    """Give `COLUMNS` for each product and planned column that has changed for it. A lift of 0.6 is 60%."""
    encoding, blocks = history.encoding, Blocks.of(history)
    terms, rows = list(_terms(history, blocks.columns)) if blocks.count else [], []
    for product, series in history.panel.keys.groupby("product_id").indices.items() if terms else ():
        read = [t for t in terms if encoding.covariates.sources(t.covariate, pd.Series([product])) != "usual"]
        if not read:
            continue
        slopes = blocks.regress([term.values[series] for term in read], history.units[series, blocks.columns])
        for term, found in zip(read, slopes, strict=True):
            if not np.isnan(found[0]):
                shown = found if term.measure == "elasticity" else np.expm1(found.clip(max=20))
                rows.append((product, term.label, term.measure, *shown))
    return pd.DataFrame(rows, columns=COLUMNS)


def _terms(history: History, columns: slice) -> Iterator[Term]:
    panel, covariates = history.panel, history.encoding.covariates
    known = ~np.isnan(history.units[:, columns])
    for index, number in enumerate(covariates.numbers):
        values = number.decode(panel.numbers[:, columns, index])
        seen = values[known]
        if not seen.any():
            continue
        if seen.min() > 0:
            yield Term(number.name, "elasticity", index, np.log(np.where(known, values, 1)))
        else:
            usual = np.median(seen[seen != 0])
            label = number.name if usual == 1 else f"{number.name} of {usual:.3g}"
            yield Term(label, "lift", index, values / usual)
    for index, category in enumerate(covariates.categories):
        codes = panel.labels[:, columns, index]
        commonest = np.bincount(codes[known], minlength=1).argmax()
        for code, level in enumerate(
            category.levels if len(category.levels) <= MAX_LEVELS else (), FIRST_LEVEL
        ):
            if code != commonest:
                yield Term(
                    f"{category.name} = {level}", "lift", len(covariates.numbers) + index, codes == code
                )


def _regress(x: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Give each term's slope and interval, [term, 3], by conditional maximum likelihood.

    `units` are [block, group, period], and `x` has a last axis of terms. A term that never moved gets NaN.
    """
    known, units, count = ~np.isnan(units), np.nan_to_num(units), x.shape[-1]
    totals, slopes = units.sum(-1, keepdims=True, dtype=float), np.zeros(count)
    for _ in range(NEWTON_STEPS):
        odds = known * np.exp((x @ slopes).clip(-30, 30))
        shares = odds / odds.sum(-1, keepdims=True).clip(1e-300)
        centred = (x - shares[..., None, :] @ x).reshape(len(x), -1, count)
        expected = (totals * shares).reshape(len(x), -1)
        residuals = units.reshape(len(x), -1) - expected
        scores = np.vecmat(residuals, centred)
        by_block = (centred * expected[..., None]).mT @ centred
        information = by_block.sum(0) + RIDGE * (1 + by_block.sum(0).trace()) * np.eye(count) / count
        slopes = slopes + np.linalg.solve(information, scores.sum(0)).clip(-2, 2)

    shifts = np.linalg.solve(information - by_block, scores[..., None])[..., 0]
    dispersion = (residuals**2 / expected.clip(1e-9)).sum() / max(
        1, (expected > 0).sum() - (totals > 0).sum()
    )
    variance = np.maximum((shifts**2).sum(0), dispersion * np.linalg.inv(information).diagonal())
    weights = by_block.diagonal(0, 1, 2)
    moved = weights.sum(0) > 1e-8 * totals.sum()
    telling = weights.sum(0) ** 2 / (weights**2).sum(0).clip(1e-300)  # how many blocks, in effect
    margin = stats.t.ppf(
        (1 + CONFIDENCE) / 2, np.where(telling > 1.5, telling.clip(2) - 1, np.nan)
    ) * np.sqrt(variance)
    return np.where(
        moved[:, None], slopes[:, None] + np.column_stack([np.zeros(count), -margin, margin]), np.nan
    )
