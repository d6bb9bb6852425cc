"""What a log's events mean, and the interests that a policy with assumed rules infers from them.

A session's interest in a topic is the mean of a beta posterior:

    interest = (clicks + 2 prior) / (clicks + skip_weight × skips + 2)
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from tillwise.data.frames import Remarks
from tillwise.errors import InputError

EVENT_NAMES = {
    "impression": ("impression", "shown", "exposure", "view_item_list", "曝光"),
    "skip": ("skip", "跳过"),
    "click": ("click", "select_item", "点击"),
    "view": ("view", "detail_view", "view_item", "pv", "浏览"),
    "cart": ("cart", "add_to_cart", "cart_add", "add_cart", "加购"),
    "purchase": ("purchase", "buy", "transaction", "order", "购买"),
}
LISTED_EVENTS = 8
PRIOR_CLICKS = 2  # the weight of what is assumed before any evidence


def event_meanings(events: pd.Series, own_names: Mapping[str, str]) -> pd.Series:
    """Map each event to a key of `EVENT_NAMES`, or to a blank."""
    known = {_letters(name): meaning for meaning, names in EVENT_NAMES.items() for name in names}
    known |= {_letters(name): meaning for name, meaning in own_names.items()}
    return events.map({name: known.get(_letters(name)) for name in events.dropna().unique()}).astype("str")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def with_counts(events: pd.DataFrame, meaning: pd.Series) -> pd.DataFrame:
    """Flag the events `shown` and `clicks`. Each rule looks at one session, so chunks cannot change it."""
    session = pd.factorize(events["session_id"])[0]
    rows = {name: (meaning == name).to_numpy() for name in EVENT_NAMES}
    has = {name: np.bincount(session, flags)[session] > 0 for name, flags in rows.items()}
    # Logs record one act twice, as a click and a view or as a cart add and a purchase.
    carts = np.where(has["cart"], rows["cart"], rows["purchase"])
    clicks = np.where(has["click"], rows["click"], rows["view"])
    # A log of skips has one row for each item shown, which gives how far it got.
    outcomes = has["skip"] & ~has["impression"]
    clicks |= outcomes & carts
    shown = np.where(outcomes, rows["skip"] | clicks, rows["impression"])
    return events.assign(shown=shown, clicks=clicks)


def known_events(events: pd.DataFrame, own_names: Mapping[str, str], remarks: Remarks) -> pd.DataFrame:
    """Keep the events that have a `meaning`, and record the others as left out."""
    meaning = event_meanings(events["event"], own_names)
    unused = events["event"][meaning.isna()].value_counts()
    if meaning.isna().all():
        raise InputError(
            f"events has no event that Tillwise knows, only {', '.join(unused.index[:LISTED_EVENTS])}. "
            "Say what they mean, as in event_names={YOUR_NAME: click}."
        )
    for name, rows in unused.iloc[:LISTED_EVENTS].items():
        remarks.leave_out("events", f"'{name}' is not an impression, click or cart add", rows)
    remarks.leave_out("events", "other events of no use", unused.iloc[LISTED_EVENTS:].sum())
    return events.assign(meaning=meaning)[meaning.notna()]


def posterior_mean(hits: np.ndarray, misses: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """Give the mean of a beta posterior."""
    return (hits + PRIOR_CLICKS * prior) / (hits + misses + PRIOR_CLICKS)


class TopicCounts:
    """Items shown and clicked, as [session, topic]. `session` and `topic` are positions, by event."""

    def __init__(self, counted: pd.DataFrame, session: np.ndarray, topic: np.ndarray, topics: int) -> None:
        self.shown, self.clicks = (
            csr_array((counted[name].to_numpy(float), (session, topic)), (session.max() + 1, topics))
            for name in ("shown", "clicks")
        )

    def hits_and_misses(
        self, sessions: np.ndarray, skip_weight: float, topics: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Count for and against each topic: its clicks, and its skips or else clicks on the other topics."""
        shown, clicks = self.shown[sessions].toarray(), self.clicks[sessions].toarray()
        elsewhere = (clicks.sum(axis=1, keepdims=True) - clicks) / max(topics - 1, 1)
        skipped = skip_weight * np.maximum(shown - clicks, 0)
        return clicks, np.where(shown.any(axis=1, keepdims=True), skipped, elsewhere)
