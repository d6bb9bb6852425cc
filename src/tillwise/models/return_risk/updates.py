"""What each scored line must add to the stored records, and what it must take from them.

It gains all that a fresh history shows before its own order began. If training had its order, it loses that.
So it never sees its own outcome, and nothing that is stored is built again.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from tillwise.data.ledger.lines import baskets
from tillwise.models.return_risk.delay import DAY, days_before
from tillwise.models.return_risk.fresh import NEW, FreshLines
from tillwise.models.return_risk.history import Entries, History, PairIndex
from tillwise.models.return_risk.training_lines import TrainingLines

DUE_STEPS = 4  # in which a fresh line's returns fall due
_LATEST = np.datetime64("2200", "us")


@dataclass(frozen=True)
class Updates:
    """Dated entries for the fresh lines, followed by negative ones for the scored orders' training lines."""

    rows: pd.DataFrame  # the scored lines, then the fresh ones, then those training lines
    count: int  # of the scored lines
    entries: Entries
    at: np.ndarray  # of each fresh entry, in order
    moment: np.ndarray  # of each scored line: it sees the entries before it
    order: np.ndarray  # the training order of each scored line, then of each negative entry; else -1

    @classmethod
    def of(
        cls, lines: pd.DataFrame, fresh: FreshLines | None, training: TrainingLines, history: History
    ) -> Self | None:
        """Give None if the stored records hold as they are."""
        keys = training.order_keys(lines)
        rows, their_keys = training.of_orders(keys)
        if fresh is None and not len(rows):
            return None
        frames, parts, at = [lines], [], np.empty(0, "M8[us]")
        if fresh:
            frames.append(fresh.lines)
            entries, at = _fresh_entries(fresh, history, len(lines))
            parts.append(entries)
        if len(rows):
            parts.append(_own_entries(own := training.lines.iloc[rows], history, sum(map(len, frames))))
            frames.append(own)
        basket = np.concatenate(
            [len(frames) * each["basket"].to_numpy() + n for n, each in enumerate(frames)]
        )
        both = pd.concat([each.filter(lines.columns) for each in frames], ignore_index=True)
        fitted = {
            name: np.append(np.zeros(len(both) - len(rows)), training.lines[name].to_numpy()[rows])
            for name in ("residual", "information")
        }
        both = both.assign(basket=pd.factorize(basket)[0], **fitted)
        order = pd.Index(np.unique(their_keys)).get_indexer(np.append(keys, their_keys))
        moment = _moments(both, len(lines), fresh) if fresh else np.full(len(lines), _LATEST)
        return cls(
            both, len(lines), Entries(*map(np.concatenate, zip(*parts, strict=True))), at, moment, order
        )

    @cached_property
    def own(self) -> np.ndarray:
        """Whether each entry takes away a training line."""
        return np.arange(len(self.entries.row)) >= len(self.at)

    @property
    def in_training(self) -> np.ndarray:
        """Whether training had each scored line's order."""
        return self.order[: self.count] >= 0

    def sums(self, key: np.ndarray, amounts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Sum the entries' amounts, for each scored line, over those that it sees and that share its key.

        `key` has an integer for each of `rows`, which is negative where it has none.
        """
        key = np.where(key >= 0, pd.factorize(key)[0], -1)
        ours, theirs, fresh = key[: self.count], key[self.entries.row], len(self.at)
        values, sums = np.column_stack(list(amounts.values())), np.zeros((self.count, len(amounts)))
        if fresh:
            places = PairIndex.key(theirs[:fresh], np.arange(fresh))
            sums += _between(
                places, values[:fresh], ours << 32, PairIndex.key(ours, self.at.searchsorted(self.moment))
            )
        if fresh < len(theirs):
            wanted = PairIndex.key(ours, self.order[: self.count])
            sums += _between(
                PairIndex.key(theirs[fresh:], self.order[self.count :]), values[fresh:], wanted, wanted + 1
            )
        return dict(zip(amounts, (sums * (ours >= 0)[:, None]).T, strict=True))


def _between(places: np.ndarray, values: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """Sum the rows of `values` whose place lies in each range."""
    order = places.argsort()
    running = np.vstack([np.zeros(values.shape[1]), values[order].cumsum(axis=0)])
    return running[places[order].searchsorted(highs)] - running[places[order].searchsorted(lows)]


def _moments(rows: pd.DataFrame, count: int, fresh: FreshLines) -> np.ndarray:
    """Find when each scored line's order began, by any table's word. An undated order is placed last."""
    order, at = baskets(rows), rows["ordered_at"].to_numpy()
    began = np.full(len(rows), _LATEST)
    np.fmin.at(began, order, at)
    known = fresh.lines["ordered_at"].to_numpy()
    # A history with no times of day would otherwise put the order before itself.
    unit = "M8[D]" if (known == known.astype("M8[D]")).all() else "M8[us]"
    return np.minimum(began[order[:count]].astype(unit).astype("M8[us]"), fresh.end.to_datetime64())


def _first_returns(basket: np.ndarray, returned_at: np.ndarray) -> np.ndarray:
    first = np.full(basket.max(initial=0) + 1, None, "M8[us]")
    np.fmin.at(first, basket, returned_at)
    return first[basket]


def _fresh_entries(fresh: FreshLines, history: History, first_row: int) -> tuple[Entries, np.ndarray]:
    """Enter each new purchase, each share of its returns as it falls due, and each change of outcome."""
    lines, delay = fresh.lines, history.delay
    ordered_at, basket = lines["ordered_at"].to_numpy(), lines["basket"].to_numpy()
    new = lines["row"].to_numpy() == NEW
    events = [("bought", 1.0, ordered_at, new)]
    steps = np.append(0, delay.days)[delay.share.searchsorted((np.arange(DUE_STEPS) + 0.5) / DUE_STEPS)]
    for days, times in zip(*np.unique(steps, return_counts=True), strict=True):
        at = ordered_at + (days * DAY.astype("m8[us]"))
        events.append(("due", times / DUE_STEPS, at, new | (at >= history.as_of.to_datetime64())))
    now, was = lines["returned_at"].to_numpy(), lines["was_returned_at"].to_numpy()
    outcomes = {
        "returned": (now, was),
        "order_returned": (_first_returns(basket, now), _first_returns(basket, was)),
    }
    for name, (now, was) in outcomes.items():
        events += [
            (name, 1.0, now, ~np.isnat(now) & (now != was)),
            (name, -1.0, was, ~np.isnat(was) & (now != was)),
        ]

    at = np.concatenate([at[chosen] for _, _, at, chosen in events])
    order, sizes = at.argsort(kind="stable"), [chosen.sum() for *_, chosen in events]
    row = first_row + np.concatenate([np.flatnonzero(chosen) for *_, chosen in events])
    amounts = (
        np.repeat([amount * (kind == name) for kind, amount, *_ in events], sizes)
        for name in Entries._fields[1:]
    )
    return Entries(row[order], *(each[order] for each in amounts)), at[order]


def _own_entries(lines: pd.DataFrame, history: History, first_row: int) -> Entries:
    due = history.delay.share_due(days_before(history.as_of, lines["ordered_at"]))
    row, *amounts = Entries.of(lines, due, lines["returned_at"].notna().to_numpy())
    return Entries(first_row + row, *(-each for each in amounts))
