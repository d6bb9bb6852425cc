"""Reads a click log: what each session saw and clicked, and the interests that this shows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from tillwise.errors import InputError

NAMES = {
    "impression": ("impression", "shown", "exposure", "view_item_list", "曝光"),
    "skip": ("skip", "跳过"),
    "click": ("click", "select_item", "点击"),
    "view": ("view", "detail_view", "view_item", "pv", "浏览"),
    "cart": ("cart", "add_to_cart", "cart_add", "add_cart", "加购"),
    "purchase": ("purchase", "buy", "transaction", "order", "购买"),
}
COUNTS = ["shown", "clicks", "carts"]
PRIOR_CLICKS = 2  # the weight of what is assumed before any evidence


def meanings(events: pd.Series, own_names: Mapping[str, str]) -> pd.Series:
    """A key of `NAMES` for each event, or a blank."""
    known = {_letters(name): meaning for meaning, names in NAMES.items() for name in names}
    known |= {_letters(name): meaning for name, meaning in own_names.items()}
    return events.map({name: known.get(_letters(name)) for name in events.dropna().unique()}).astype("str")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))


def with_counts(events: pd.DataFrame, meaning: pd.Series) -> pd.DataFrame:
    """Adds a flag for each of `COUNTS`. Each rule looks at one session, so chunks cannot change it."""
    session = pd.factorize(events["session_id"])[0]
    rows = {name: (meaning == name).to_numpy() for name in NAMES}
    has = {name: np.bincount(session, flags)[session] > 0 for name, flags in rows.items()}
    # Logs record one act twice, as a click and a view or as a cart add and a purchase.
    carts = np.where(has["cart"], rows["cart"], rows["purchase"])
    clicks = np.where(has["click"], rows["click"], rows["view"])
    # A log of skips has one row for each item shown, which gives how far it got.
    outcomes = has["skip"] & ~has["impression"]
    clicks |= outcomes & carts
    shown = np.where(outcomes, rows["skip"] | clicks, rows["impression"])
    return events.assign(shown=shown, clicks=clicks, carts=carts)


def balance(hits: np.ndarray, misses: np.ndarray, prior: np.ndarray | float = 0.5) -> np.ndarray:
    """The mean of a beta posterior. With misses weighted to equal the hits overall, 0.5 is average."""
    return (hits + PRIOR_CLICKS * prior) / (hits + misses + PRIOR_CLICKS)


def miss_weight(hits: float, trials: float) -> float:
    return hits / max(trials - hits, 1)


@dataclass(frozen=True)
class Evidence:
    """[session, topic] counts."""

    shown: csr_array
    clicks: csr_array

    @classmethod
    def of(cls, counted: pd.DataFrame, session: np.ndarray, topic: np.ndarray, topics: int) -> Self:
        """`session` and `topic` are positions, by event."""
        places, shape = (session, topic), (session.max() + 1, topics)
        shown, clicks = (counted[name].to_numpy(float) for name in ("shown", "clicks"))
        return cls(csr_array((shown, places), shape), csr_array((clicks, places), shape))

    def weigh(self, sessions: np.ndarray, skip_weight: float, topics: int) -> tuple[np.ndarray, np.ndarray]:
        """What speaks for and against each topic: clicks, and skips or else clicks on the other topics."""
        shown, clicks = self.shown[sessions].toarray(), self.clicks[sessions].toarray()
        elsewhere = (clicks.sum(axis=1, keepdims=True) - clicks) / max(topics - 1, 1)
        skipped = skip_weight * np.maximum(shown - clicks, 0)
        return clicks, np.where(shown.any(axis=1, keepdims=True), skipped, elsewhere)


def logged_rates(counted: pd.DataFrame) -> dict[str, float]:
    """Clicks for each item shown and cart adds for each click, where the log has them."""
    sessions = counted.groupby("session_id", sort=False)[COUNTS].sum()
    total, listed = sessions.sum(), sessions[sessions["shown"] > 0].sum()
    if not total["clicks"]:
        raise InputError(
            "events has no click on a product of the catalog, so it shows no interests. Check that the "
            "product ids match, or say which event is a click: event_names={YOUR_NAME: click}."
        )
    rates = {}
    if listed["clicks"]:
        rates["click_rate"] = float(listed["clicks"] / listed["shown"])
    if total["carts"]:
        rates["cart_rate"] = float(total["carts"] / total["clicks"])
    return rates
