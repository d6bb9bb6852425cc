"""Puts a click log in order: which impressions were one slate, and which of them each click belongs to.

Every rule looks only at a session's earlier events, so training, replay and scoring read a visit alike.
What takes the whole log to tell is settled once, as its `Conventions`.
"""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd

SHOWN, CLICK, VIEW, CART = range(4)
MAX_POSITIONS = 30  # those further down count as the last of these
RARE = 0.1  # clicks this rare beside views, or this rarely on an impression, are not what the log records


@dataclass(frozen=True)
class Conventions:
    """How a shop writes its log."""

    has_impressions: bool = True  # or else each view is a choice from the whole catalog
    views_are_clicks: bool = False
    has_skips: bool = False  # each product shown has one row, which says how far it got
    impressions_first: bool = False  # among events of one time, as the rows are not in order
    first_position: int = 1
    slates_by: Literal["position", "time", "run"] = "run"  # where slate_id is blank

    @classmethod
    def of(cls, events: pd.DataFrame) -> Self:
        """Infer them from events that have a `meaning`."""
        counts = events["meaning"].value_counts()
        places = optional_column(events, "position")[events["meaning"].isin(["impression", "skip"])]
        found = cls(
            views_are_clicks=bool(counts.get("click", 0) < RARE * counts.get("view", 0)),
            has_skips="skip" in counts and "impression" not in counts,
            first_position=int(2 * np.sum(places == 0) <= np.sum(places == 1)),
        )
        product = pd.factorize(events["product_id"])[0]
        regrouped = replace(found, impressions_first=True)
        log, other = (Log.of(events, product, each) for each in (found, regrouped))
        if other.clicks_with_impression() > 1.25 * log.clicks_with_impression():
            found, log = regrouped, other
        if log.clicks_with_impression() <= RARE * np.sum(log.act == CLICK):
            return cls(has_impressions=False, views_are_clicks=True)

        rows, session = log.row[log.act == SHOWN], log.session[log.act == SHOWN]
        if np.sum(np.diff(optional_column(events, "position")[rows]) == 1) >= len(rows) / 3:
            return replace(found, slates_by="position")
        times = len(np.unique(_keys(session, _times(events)[rows])))
        shared = 1.05 * len(np.unique(session)) < times <= len(rows) / 2
        return replace(found, slates_by="time" if shared else "run")


class Choices(NamedTuple):
    """Products that were on offer, slate by slate, and what came of each."""

    moment: np.ndarray  # the slate's first event: all before it was known
    event: np.ndarray  # the impression or view, or −1 for a product that was drawn as its rival
    product: np.ndarray
    position: np.ndarray  # 0 is the top
    clicked: np.ndarray
    carted: np.ndarray

    @classmethod
    def of_all(cls, moments: np.ndarray, products: np.ndarray) -> "Choices":
        """Offer every product at every moment, with no outcomes."""
        moment, product = moments.repeat(len(products)), np.tile(products, len(moments))
        never = np.zeros(len(moment), bool)
        return cls(moment, np.full(len(moment), -1), product, np.zeros_like(moment), never, never)

    def take(self, rows: np.ndarray) -> "Choices":
        return Choices(*(column[rows] for column in self))

    def slates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Give each slate's moment, each row's slate, and each slate's length."""
        return np.unique(self.moment, return_inverse=True, return_counts=True)

    def with_rivals(self, pool: np.ndarray, count: int, rng: np.random.Generator) -> "Choices":
        """Set `count` unclicked products, drawn from `pool`, beside each of these."""
        rows = self.take(np.repeat(np.arange(len(self.moment)), count + 1))
        own = np.arange(len(rows.moment)) % (count + 1) == 0
        product = np.where(own, rows.product, rng.choice(pool, len(own)))
        event = np.where(own, rows.event, -1)
        return Choices(rows.moment, event, product, rows.position, rows.clicked & own, rows.carted & own)


class Log(NamedTuple):
    """Events in order, session by session."""

    row: np.ndarray  # in the table
    session: np.ndarray  # numbered as they first appear there
    act: np.ndarray
    product: np.ndarray
    moment: np.ndarray  # the first event of its slate, or −1 if it put nothing on offer
    position: np.ndarray
    offer: np.ndarray  # of a click: the event that offered its product, or −1

    @classmethod
    def of(cls, events: pd.DataFrame, product: np.ndarray, conventions: Conventions) -> Self:
        """Read events that have a `meaning`. `product` numbers their products."""
        session = pd.factorize(events["session_id"])[0]
        row, act = _in_order(events, session, product, conventions)
        session, product, index = session[row], product[row], np.arange(len(row))
        moment, position = np.full(len(row), -1), np.zeros(len(row), np.int64)
        pair = _keys(session, product)
        if conventions.has_impressions:
            offers = np.flatnonzero(act == SHOWN)
            moment[offers], position[offers] = _slates(events, row, session, product, offers, conventions)
        else:  # a click and its view, or a page loaded twice, are one choice
            clicks = np.flatnonzero(act == CLICK)
            offers = clicks[_changes(pair[clicks])]
            moment[offers] = index[offers]
        offer = np.where(act == CLICK, _latest(pair, moment >= 0), -1)
        return cls(row, session, act, product, moment, position, offer)

    def clicks_with_impression(self) -> int:
        return int(np.sum(self.offer >= 0))

    def choices(self) -> Choices:
        """List the offers. A cart add belongs to the latest click on its product."""
        click = _latest(_keys(self.session, self.product), self.act == CLICK)[self.act == CART]
        events = np.flatnonzero(self.moment >= 0)
        events = events[np.lexsort((self.position[events], self.moment[events]))]
        outcomes = np.isin(events, self.offer), np.isin(events, self.offer[click[click >= 0]])
        return Choices(self.moment[events], events, self.product[events], self.position[events], *outcomes)

    def starts(self, sessions: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.session, sessions)

    def is_new(self) -> np.ndarray:
        """Mark the first event of each product in each session."""
        return _earlier(_keys(self.session, self.product)) == 0


def _in_order(
    events: pd.DataFrame, session: np.ndarray, product: np.ndarray, conventions: Conventions
) -> tuple[np.ndarray, np.ndarray]:
    """Give the rows that count, by session and time, and the act that each stands for."""
    acts = {"click": CLICK, "view": CLICK if conventions.views_are_clicks else VIEW}
    acts |= {"cart": CART, "purchase": CART}
    if conventions.has_impressions:
        acts["skip" if conventions.has_skips else "impression"] = SHOWN
    codes, meanings = pd.factorize(events["meaning"])
    act = np.array([*(acts.get(meaning, -1) for meaning in meanings), -1])[codes]

    row = np.argsort(session, kind="stable")
    time = _times(events)[row]
    dated = (time != np.iinfo(np.int64).min) | _changes(session[row])
    time = time[np.maximum.accumulate(np.where(dated, np.arange(len(row)), 0))]  # a blank follows its row
    stage = np.select([act[row] == SHOWN, act[row] == CART], [0, 2], 1) * conventions.impressions_first
    row = row[np.lexsort((stage, time, session[row]))]
    row = row[act[row] >= 0]
    if not conventions.has_skips:
        return row, act[row]
    # A click implies its impression, and a cart add both.
    act, fresh = act[row], _changes(_keys(session[row], product[row]))
    implied = np.column_stack([fresh & np.isin(act, (CLICK, CART)), fresh & (act == CART), act >= 0])
    steps = np.column_stack([np.full(len(act), SHOWN), np.full(len(act), CLICK), act])
    return np.repeat(row, implied.sum(axis=1)), steps[implied]


def _slates(
    events: pd.DataFrame,
    row: np.ndarray,
    session: np.ndarray,
    product: np.ndarray,
    shown: np.ndarray,
    conventions: Conventions,
) -> tuple[np.ndarray, np.ndarray]:
    """Give each impression's moment and position. A place that comes again starts another slate."""
    stated = optional_column(events, "position")[row[shown]] - conventions.first_position
    starts = (np.diff(shown, prepend=0) > 1) & (not conventions.has_skips)
    if conventions.slates_by == "position":
        rise = np.diff(stated, prepend=np.nan)
        starts = np.where(np.isnan(rise), starts, rise <= 0)
    guess = _times(events)[row[shown]] if conventions.slates_by == "time" else np.cumsum(starts)
    named = (
        pd.factorize(events["slate_id"])[0][row[shown]] if "slate_id" in events else np.full(len(shown), -1)
    )
    slate = _keys(_keys(session[shown], named), np.where(named < 0, guess, 0))
    place = np.where(stated >= 0, stated, -1 - product[shown])  # with no position, the product will do
    slate = _keys(slate, _earlier(_keys(slate, place)))
    _, first, slate = np.unique(slate, return_index=True, return_inverse=True)
    position = np.where(stated >= 0, stated, _earlier(slate))
    return shown[first][slate], np.minimum(position, MAX_POSITIONS - 1)


def optional_column(events: pd.DataFrame, name: str) -> np.ndarray:
    return events[name].to_numpy(float) if name in events else np.full(len(events), np.nan)


def _times(events: pd.DataFrame) -> np.ndarray:
    blank = np.full(len(events), np.datetime64("NaT", "us"))
    return (events["occurred_at"].to_numpy("M8[us]") if "occurred_at" in events else blank).view(np.int64)


def _keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Give equal keys to the rows that agree on both."""
    return pd.factorize(first)[0] * len(second) + pd.factorize(second)[0]


def _changes(keys: np.ndarray) -> np.ndarray:
    return np.diff(keys, prepend=-1) != 0


def _latest(keys: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Find for each row the latest wanted one with its key, itself included, or else −1."""
    order, found = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    last = order[np.maximum.accumulate(np.where(wanted[order], np.arange(len(keys)), 0))]
    found[order] = np.where(wanted[last] & (keys[last] == keys[order]), last, -1)
    return found


def _earlier(keys: np.ndarray) -> np.ndarray:
    """Count for each row the earlier ones with its key."""
    order, counts = np.argsort(keys, kind="stable"), np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts
