"""Finds the columns that give sales away, because they were worked out from them.

A new listing has no such column, so a model that learns from one tests well and is of no use. A column may
do it alone, as a rank does, or in a formula with another, as revenue does with price.
"""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression

from tillwise.models.listing_sales.formulas import LEAST_ROWS, Formula, closest_formulas, unexplained

_MOST_ROWS, _LEAST_HALF = 5000, 100
_FEW = 10  # rows that could fit a pattern by chance
_MOST_BANDS, _MOST_GROUPINGS = 12, 10
# Shares of variance left unexplained. Honest signals such as review counts leave about 0.15.
_EXACT, _ALONE, _LOOSE, _IF_NAMED = 0.005, 0.03, 0.05, 0.15
# Names only help to judge a column that the figures have already put under suspicion.
_OUTCOME = re.compile(
    r"revenue|turnover|gmv|profit|sold|conver|cvr|per.?vi|rank|left|remain|销售额|成交|转化|排名|剩余|已售",
    re.I,
)
_PRICE = re.compile(r"price|discount|价|折扣", re.I)
_AUDIENCE = re.compile(r"view|visit|rating|favou?rite|like|评|访客|浏览|收藏", re.I)  # reviews too

Leaks = dict[str, str]  # column -> how it gives sales away


def leak_notes(leaks: Leaks, trusted: Collection[str]) -> list[str]:
    """Say what is done with each leaking column, and why."""
    return [
        f"Column '{name}' of listings is used because it is trusted, although {how}. If a new listing "
        "would not have it, every score is too good."
        if name in trusted
        else f"Column '{name}' of listings is not used: {how}, so it seems to be worked out from them. If it "
        "is known before the sales are, name it in the setting 'trust'."
        for name, how in leaks.items()
    ]


def find_leaks(attributes: pd.DataFrame, sales: np.ndarray, ignored: Collection[str] = ()) -> Leaks:
    """Find the leaks among a stream's numbers and labels. `ignored` columns can still expose another.

    The later half is also searched by itself, since a column may have begun to leak on the way.
    """
    found: Leaks = {}
    half = len(sales) // 2
    for start in (0, half) if half >= _LEAST_HALF else (0,):
        rows = slice(start, None, (len(sales) - start) // _MOST_ROWS + 1)
        for name, how in _search(attributes.iloc[rows].reset_index(drop=True), sales[rows], ignored):
            found.setdefault(name, how)
    return {name: how for name, how in found.items() if name not in ignored}


def _search(
    attributes: pd.DataFrame, sales: np.ndarray, ignored: Collection[str]
) -> Iterator[tuple[str, str]]:
    numbers = attributes.select_dtypes(["number", "bool"]).astype(float).replace([np.inf, -np.inf], np.nan)
    labels = attributes.drop(columns=numbers.columns)
    alone = {name: how for name in attributes if (how := _alone(numbers.get(name, attributes[name]), sales))}
    for formula in closest_formulas(numbers, sales):
        named = [name for name in formula.columns if name in ignored or _OUTCOME.search(name)]
        if formula.unexplained < (_IF_NAMED if named else _LOOSE):
            for name in _culprits(formula, numbers, sales, named, alone):
                (other,) = set(formula.columns) - {name}
                yield name, f"together with '{other}' it nearly determines sales"
    yield from alone.items()
    for grouping in labels.columns.difference(list(alone), sort=False)[:_MOST_GROUPINGS]:
        for name in _ranks_within(labels[grouping], numbers, sales):
            yield name, f"within each '{grouping}' it nearly determines sales"


def _is_named(name: object, *kinds: re.Pattern[str]) -> bool:
    """Say whether a name is that of one of these honest signals, and not of something made from one."""
    return any(kind.search(str(name)) for kind in kinds) and not _OUTCOME.search(str(name))


def _culprits(
    formula: Formula, numbers: pd.DataFrame, sales: np.ndarray, named: list[str], alone: Collection[str]
) -> list[str]:
    """Choose the side of a formula that was worked out from sales. The arithmetic alone is symmetric."""
    suspects = [name for name in formula.columns if not _is_named(name, _PRICE, _AUDIENCE)]
    if not suspects and formula.unexplained < _EXACT:
        suspects = list(formula.columns)
    if formula.operator == "+":  # the parts of sales
        return suspects
    for evidence in (named, [] if formula.operator == "-" else alone, suspects):
        if len(chosen := [name for name in suspects if name in evidence]) == 1:
            return chosen
    if formula.operator == "-":  # what is left of a stock
        return suspects[1:]
    if formula.operator == "/":  # revenue follows sales more closely than price does
        closeness = numbers[suspects].corrwith(pd.Series(sales), method="spearman").abs()
        return list(closeness.nlargest(1).index)
    # A rate has fractions, and more values than the count that it was divided by.
    return sorted(suspects, key=lambda name: ((numbers[name] % 1).any(), numbers[name].nunique()))[-1:]


def _alone(column: pd.Series, sales: np.ndarray) -> str | None:
    """Say how one column gives sales away, if it does."""
    codes, is_number = column.factorize(use_na_sentinel=False)[0], column.dtype.kind == "f"
    if _marks_unsold(codes, sales):
        return "it tells which listings have no sales"
    # Among rows that sold nothing, honest counts are zero too, and would look closer than they are.
    sold = (sales > 0) & column.notna().to_numpy()
    values, sales = (column.to_numpy() if is_number else codes)[sold], sales[sold]
    if len(sales) < LEAST_ROWS or not _varies(values) or not _varies(sales):
        return None
    if is_number and _is_multiple(values, sales):
        return "it is a whole multiple of sales"
    if _is_named(column.name, _PRICE):
        return None
    if not is_number:  # labels go in order of their sales
        values = np.bincount(values, _ranks(sales))[values] / np.bincount(values)[values]
    elif _follows(values, sales, _EXACT if _is_named(column.name, _AUDIENCE) else _ALONE):
        return "it nearly determines sales"
    return "it puts sales into bands" if _is_banded(values, sales) else None


def _varies(values: np.ndarray) -> bool:
    return bool(len(values) - np.unique(values, return_counts=True)[1].max() >= _FEW)


def _marks_unsold(codes: np.ndarray, sales: np.ndarray) -> bool:
    """Say whether one value, or a blank, tells rows that sold nothing even from those that sold very few."""
    unsold, barely = codes[sales == 0], codes[(sales > 0) & (sales <= 3)]
    if min(len(unsold), len(barely)) < _FEW:
        return False
    mark = np.bincount(unsold).argmax()
    return bool((unsold != mark).mean() + (barely == mark).mean() < _ALONE)


def _is_multiple(values: np.ndarray, sales: np.ndarray) -> bool:
    """Say whether sales divide the values, in cents, as they do revenue even where no price is given."""

    def divided(by: np.ndarray) -> float:
        cents = 100 * values[values != 0] / by[values != 0]
        return float(np.isclose(cents, cents.round(), rtol=1e-12, atol=1e-6).mean())

    # Round figures are divided by many numbers, so other rows' sales must fail where their own succeed.
    by_chance = divided(np.random.default_rng(0).permutation(sales))
    telling = (1 - by_chance) * np.count_nonzero(values)
    return bool(telling >= _FEW and 1 - divided(sales) < _LOOSE * (1 - by_chance))


def _follows(values: np.ndarray, sales: np.ndarray, limit: float) -> bool:
    """Say whether sales move with the values, to `limit` in ranks or logs, or exactly in any way."""
    ranks, logs = (_ranks(values), _ranks(sales)), np.log([values[values > 0], sales[values > 0]])
    return min(unexplained(*ranks), unexplained(*logs)) < limit or _steps(*ranks)[1] < _EXACT


def _is_banded(values: np.ndarray, sales: np.ndarray) -> bool:
    """Say whether the values are steps of sales. Kinds of product with a gulf between them are not."""
    (steps, missed), sold = _steps(sales, _ranks(values)), np.unique(sales)
    abut = (np.diff(steps) != 0) & (sold[1:] <= 1.25 * sold[:-1] + 1)
    return bool(abut.any() and missed < (_LOOSE if len(np.unique(values)) <= _MOST_BANDS else _EXACT))


def _steps(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, float]:
    """Fit y by a rising or falling step for each distinct x. Give them, and the share of variance missed."""
    _, step, sizes = np.unique(x, return_inverse=True, return_counts=True)
    rising = (sizes.cumsum() - sizes / 2)[step] @ (y - y.mean()) > 0  # with the ranks of x
    steps = isotonic_regression(np.bincount(step, y) / sizes, weights=sizes, increasing=rising).x
    return steps, float(np.mean((y - steps[step]) ** 2) / y.var())


def _ranks(values: np.ndarray) -> np.ndarray:
    return pd.Series(values).rank().to_numpy()


def _ranks_within(groups: pd.Series, numbers: pd.DataFrame, sales: np.ndarray) -> list[str]:
    """List the numbers that order sales inside each group, as a rank in a category does."""
    names, sold = [name for name in numbers if not _is_named(name, _PRICE, _AUDIENCE)], sales > 0
    keys = groups.factorize(use_na_sentinel=False)[0][sold]
    ranks = pd.DataFrame(np.column_stack([sales, numbers[names]])[sold]).groupby(keys).rank(pct=True)
    centred = (ranks - ranks.groupby(keys).transform("mean")).to_numpy()
    ours, *theirs = centred[centred[:, 0] != 0].T  # a row that is alone in its group says nothing
    return [name for name, each in zip(names, theirs, strict=True) if unexplained(each, ours) < _ALONE]
