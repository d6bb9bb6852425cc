"""Finds the attributes of customers or products that were computed from the returns to be predicted.

An honest attribute can at best tell each one's true chance of a return, which leaves the luck of its orders
unexplained. A return count, rate or flag knows the luck too. So strength alone condemns nothing.
"""

from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import cached_property
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import bdtr, fdtri, ndtri

PERIODS = 12  # a column may cover any run of them
MOST_ENTITIES = 5_000  # more are sampled
CHANCE = 1e-4  # of a false alarm in one test, of which an attribute has many
MOST_LUCK_LEFT = 0.6  # under 1, as an honest attribute may also tell which kinds of line were ordered
MOST_RETURNS_LEFT = 0.03  # among those whose value says "none", as a share of what the others' rate gives
BANDS = 20


@dataclass(frozen=True)
class Record:
    """The lines and returns of each customer or product that has lines in one span of time."""

    rows: np.ndarray  # in the attribute table
    lines: np.ndarray
    value: np.ndarray
    returns: np.ndarray
    luck: np.ndarray  # the variance of `returns`, from how its orders differ; blank with a single order

    @cached_property
    def with_several_orders(self) -> "Record":
        several = ~np.isnan(self.luck)
        return Record(*(each[several] for each in astuple(self)))


def _records(lines: pd.DataFrame, end: pd.Timestamp) -> list[Record]:
    """Tally each run of periods, longest first: the lines ordered in it, and their returns within it."""
    row, value, returned_at = (lines[name].to_numpy() for name in ("row", "value", "returned_at"))
    # The lines of an order come back together, so the order is the unit of luck.
    order, keys = pd.factorize(lines["basket"].to_numpy() << 32 | row)
    owner, width = keys % 2**32, row.max() + 1

    def tally(start: pd.Timestamp, stop: pd.Timestamp) -> Record:
        span = slice(*lines["ordered_at"].searchsorted([start, stop]))
        first = order[span].min()
        own = order[span] - first
        size, back = np.bincount(own), np.bincount(own, returned_at[span] < stop.to_datetime64())
        entity = owner[first : first + len(size)]
        count, returns = np.bincount(entity, size, width), np.bincount(entity, back, width)
        surprise = back - size * (returns / np.maximum(count, 1))[entity]
        rows = np.flatnonzero(count)
        free = 1 - np.bincount(entity, size**2)[rows] / count[rows] ** 2
        luck = np.bincount(entity, surprise**2)[rows] / np.where(free > 0, free, np.nan)
        return Record(rows, count[rows], np.bincount(row[span], value[span])[rows], returns[rows], luck)

    starts = lines["ordered_at"].iloc[len(lines) * np.arange(PERIODS) // PERIODS].drop_duplicates()
    spans = sorted(combinations([*starts, end], 2), key=lambda span: span[0] - span[1])
    return [tally(*span) for span in spans]


def find_leaks(table: pd.DataFrame, key: str, lines: pd.DataFrame, end: pd.Timestamp) -> dict[str, str]:
    """Name the columns of `table` that give away the returns of `lines`, each with its evidence."""
    if len(table.columns) < 2:
        return {}
    table = table[table[key].isin(lines[key].unique())]
    table = table.sample(min(len(table), MOST_ENTITIES), random_state=0)
    lines = (
        lines[["basket", "ordered_at", "returned_at"]]
        .assign(
            row=pd.Index(table[key]).get_indexer(lines[key]),
            value=(lines["price"] * lines["quantity"]).fillna(0),
        )
        .query("row >= 0")
    )
    if lines.empty:
        return {}
    records, last_dates = _records(lines, end), _last_dates(lines)
    leaks = {}
    for name, values in table.drop(columns=key).items():
        groups = groups_of(values)
        numbers = values.fillna(0).to_numpy() if values.dtype.kind == "f" else None
        levels = pd.factorize(values, use_na_sentinel=False)[0]
        if any(_marks_no_returns(levels[each.rows], each) for each in records):
            leaks[str(name)] = "one of its values marks those with no returns in these orders"
        elif numbers is not None and _dates_the_last_return(values, last_dates):
            leaks[str(name)] = "it follows the date of the last return in these orders"
        elif any(_explains_luck(numbers, groups, each.with_several_orders) for each in records):
            leaks[str(name)] = "it matches the returns in these orders more closely than any forecast could"
    return leaks


def groups_of(values: pd.Series) -> np.ndarray:
    """Number the levels of a column, or bands of its numbers. A blank is one of them."""
    if values.dtype.kind == "f" and values.nunique() > BANDS:
        values = np.ceil(values.rank(pct=True) * BANDS)
    return pd.factorize(values, use_na_sentinel=False)[0]


def _marks_no_returns(level: np.ndarray, record: Record) -> bool:
    """Tell whether one value, such as 0 or a blank, picks out those that happened to have no returns.

    Goods that cannot be returned have none either. But they were not picked by luck, which spares mainly
    those with few lines, and luck would spare some of the other goods too.
    """
    spared = record.returns == 0
    if spared.all() or not spared.any():
        return False
    marked = level == np.bincount(level[spared]).argmax()
    if marked.all() or marked[spared].mean() < 0.3:
        return False
    lines, returns = record.lines, record.returns
    rate = returns[~marked].sum() / lines[~marked].sum()
    chance = 1 - (1 - rate) ** lines  # of any return
    found, expected = np.sum(~spared[marked]), chance[marked].sum()
    if found > MOST_RETURNS_LEFT * expected or not _too_few(found, chance[marked]):
        return False
    ranks = pd.Series(lines).rank().to_numpy()
    spread = ranks.std() * np.sqrt(1 / marked.sum() + 1 / np.sum(~marked))
    fewer_lines = ranks[marked].mean() - ranks[~marked].mean() < ndtri(CHANCE) * spread
    unmarked = np.sum(spared[~marked])
    none_missed = unmarked < 0.5 * np.sum(1 - chance[~marked]) and _too_few(unmarked, 1 - chance[~marked])
    return bool(fewer_lines or none_missed)


def _too_few(count: int, chances: np.ndarray) -> bool:
    return bool(bdtr(count, len(chances), chances.mean()) < CHANCE)


def _last_dates(lines: pd.DataFrame) -> pd.DataFrame:
    """Give, for each row with a return, when the last arrived, when it was ordered, and the last order."""
    returned = lines.dropna(subset="returned_at").groupby("row")[["returned_at", "ordered_at"]].max()
    return returned.assign(last_order=lines.groupby("row")["ordered_at"].max())


def _dates_the_last_return(values: pd.Series, dates: pd.DataFrame) -> bool:
    """Tell whether numbers, such as days since, rank as the last return does and the last order does not."""
    ranks = dates.assign(value=values.to_numpy()[dates.index]).dropna().rank()
    if len(ranks) < BANDS:
        return False
    misfit = 1 - ranks.corr()["value"].abs()
    return bool(misfit[["returned_at", "ordered_at"]].min() < min(0.05, misfit["last_order"] / 4))


def _fits(numbers: np.ndarray | None, groups: np.ndarray, record: Record) -> Iterator[tuple[np.ndarray, int]]:
    """Fit the return rates, and give each fit's number of parameters.

    A number is tried as a rate, a count and an amount of money. Bands stand in for any other curve.
    """
    rows, lines, returns, group = record.rows, record.lines, record.returns, groups[record.rows]
    sizes = np.bincount(group, lines)
    yield np.bincount(group, returns)[group] / sizes[group], int(np.count_nonzero(sizes))
    if numbers is not None:
        for per in (1, lines, np.maximum(record.value, 1e-9)):  # least squares, weighted by lines
            centred = (x := numbers[rows] / per) - lines @ x / lines.sum()
            spread = lines @ centred**2  # of a constant, only what rounding leaves
            slope = returns @ centred / spread if spread > 1e-20 * (lines @ x**2) else 0.0
            yield returns.sum() / lines.sum() + slope * centred, 2


def _explains_luck(numbers: np.ndarray | None, groups: np.ndarray, record: Record) -> bool:
    """Tell whether any fit leaves less variance than the true chances would (an F test, from below)."""
    lines, returns = record.lines, record.returns
    luck = record.luck / lines
    if luck.sum() < 1e-9:
        return False
    witnesses = luck.sum() ** 2 / np.sum(luck**2)  # Kish's effective number
    for rates, parameters in _fits(numbers, groups, record):
        if (freedom := witnesses - parameters) >= 5:
            left = np.sum((returns - rates * lines) ** 2 / lines) / luck.sum() * witnesses / freedom
            if left < min(MOST_LUCK_LEFT, fdtri(freedom, lines.sum() - len(lines), CHANCE)):
                return True
    return False
