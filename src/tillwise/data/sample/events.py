"""The sample shop's click log, with planted appeal, position bias and two kinds of consumer."""

import numpy as np
import pandas as pd
from scipy.special import expit

from tillwise.data.sample.shop import LAST_DAY, Shop

SLATE_LENGTH, WEEKS = 8, 26
EXAMINATION = np.arange(1, SLATE_LENGTH + 1) ** -0.7
KINDS = pd.DataFrame(
    {
        "share": [0.65, 0.35],
        "favourites": [("accessories", "shirts"), ("shoes", "coats")],
        "cart": [0.15, 0.45],  # the chance that a click adds to cart
        "goes_on": [0.6, 0.75],  # the chance of another slate, after one with no click
    },
    index=["browser", "buyer"],
)
USUAL_ODDS, FAVOURITE_ODDS = 0.04, 6.0
HIDDEN = ["kind", "attraction"]  # the causes, which no export has


def click_log(shop: Shop, sessions: int | None = None, shuffled: float = 0.5) -> pd.DataFrame:
    """Log sessions over half a year, with the `HIDDEN` columns.

    A slate holds random products. The shop orders them by a rough guess of their appeal, but for a share
    that it has `shuffled`, which makes its propensities.
    """
    rng, products = shop.rng("events"), shop.products
    count = sessions or shop.count(6000, least=1500)
    kind = rng.choice(len(KINDS), count, p=KINDS["share"])
    start = LAST_DAY - pd.to_timedelta(np.sort(rng.integers(WEEKS * 7 * 86_400, size=count))[::-1], "s")
    liked = np.array([products["category"].isin(topics) for topics in KINDS["favourites"]])
    attraction = expit(np.log(USUAL_ODDS * products["appeal"].to_numpy() * FAVOURITE_ODDS**liked))
    guess = products["appeal"].to_numpy() * shop.rng("merchandising").lognormal(0, 1.5, len(products))

    rounds: list[pd.DataFrame] = []
    staying = np.arange(count)
    while len(staying):
        shape, own = (len(staying), SLATE_LENGTH), kind[staying, None]
        offered = rng.random((len(staying), len(products))).argpartition(SLATE_LENGTH)[:, :SLATE_LENGTH]
        by_guess = np.take_along_axis(offered, np.argsort(-guess[offered]), axis=1)
        shown = np.where(rng.random((len(staying), 1)) < shuffled, rng.permuted(offered, axis=1), by_guess)
        clicked = rng.random(shape) < EXAMINATION * attraction[own, shown]
        carted = clicked & (rng.random(shape) < KINDS["cart"].to_numpy()[own])
        who = staying.repeat(SLATE_LENGTH)
        slate = pd.DataFrame(
            {
                "session_id": who,
                "product_id": products["product_id"].array[shown.ravel()],
                "price": products["price"].to_numpy()[shown.ravel()],
                "topic": products["category"].array[shown.ravel()],
                "slate_id": str(len(rounds) + 1),
                "position": np.tile(np.arange(SLATE_LENGTH) + 1.0, len(staying)),
                "occurred_at": start[who] + pd.Timedelta(minutes=len(rounds)),
                "propensity": (shuffled / SLATE_LENGTH + (1 - shuffled) * (shown == by_guess)).ravel(),
                "kind": KINDS.index[kind[who]],
                "attraction": attraction[own, shown].ravel(),
            }
        )
        acts = [slate.assign(event="impression")]
        for seconds, event, happened in ((10, "click", clicked), (20, "add_to_cart", carted)):
            rows = slate[happened.ravel()].drop(columns=["slate_id", "position", "propensity"])
            acts.append(
                rows.assign(event=event, occurred_at=rows["occurred_at"] + pd.Timedelta(seconds=seconds))
            )
        rounds.append(pd.concat(acts))
        goes_on = KINDS["goes_on"].to_numpy()[kind[staying]] + 0.1 * clicked.any(axis=1)
        staying = staying[rng.random(len(staying)) < goes_on]

    log = pd.concat(rounds).sort_values(["session_id", "occurred_at"], kind="stable", ignore_index=True)
    return log.assign(session_id="V" + log["session_id"].astype("str").str.zfill(6))
