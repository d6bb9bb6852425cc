"""Looks into a fitted model: what it leans on, what gives the answer away, and what an update saves."""

from functools import partial
from timeit import repeat

import numpy as np
import pandas as pd

from tillwise.models.listing_sales.encoder import Encoder
from tillwise.models.listing_sales.learner import Learner
from tillwise.models.listing_sales.rbf import RBF

_GIVEAWAY = 0.97  # the share of variance explained; honest signals such as review counts reach about 0.85
_SUSPECTS = 5
_PROBES = 500
_TIMED_SIZES = (20, 50, 100, 250, 500, 1000, 2000)


def relevance(learner: Learner, x: np.ndarray) -> pd.Series:
    """Each column's share of how far predictions move when one column at a time is shuffled."""
    shuffled = np.random.default_rng(learner.settings.seed).permutation(x)[:_PROBES]
    x, sources = x[-_PROBES:], np.array(learner.encoder.sources)
    usual = learner.rbf.predict_mean(x)
    moved = pd.Series(
        {
            name: np.square(learner.rbf.predict_mean(np.where(sources == name, shuffled, x)) - usual).mean()
            for name in dict.fromkeys(learner.encoder.sources)
        }
    ).pow(0.5)
    return (moved / (moved.sum() or 1)).sort_values(ascending=False, kind="stable")


def giveaways(encoder: Encoder, rows: pd.DataFrame) -> list[tuple[str, ...]]:
    """Columns that alone, or in a pair, nearly determine sales. In logarithms, revenue / price is a line."""
    names = [each.name for each in encoder.attributes if each.kind == "number"]
    values = rows[["sales", *names]][-5000:].astype(float)
    logs = values.where(values > 0).transform(np.log)
    closeness = logs.corr()["sales"][names].abs().dropna().sort_values(ascending=False)
    ranks = values.rank()
    alone = [name for name in closeness.index if _determine(logs, name) or _determine(ranks, name)]
    found: list[tuple[str, ...]] = [(name,) for name in alone]
    others = list(closeness.index.drop(alone))
    for position, name in enumerate(others[:_SUSPECTS]):
        found += [(name, other) for other in others[position + 1 :] if _determine(logs, name, other)][:1]
    return found


def _determine(values: pd.DataFrame, *names: str) -> bool:
    known = values[["sales", *names]].dropna().to_numpy()
    if len(known) < max(20, values["sales"].count() / 2):
        return False
    sales, columns = np.hsplit(known - known.mean(axis=0), [1])
    unexplained = sales - columns @ np.linalg.lstsq(columns, sales)[0]
    return bool(np.square(unexplained).sum() < (1 - _GIVEAWAY) * np.square(sales).sum())


def update_times(rbf: RBF, x: np.ndarray, y: np.ndarray) -> pd.DataFrame:
    """Milliseconds to take in one more row, by an update and by a fresh solve, as the sample grows."""
    times = {}
    for size in (size for size in _TIMED_SIZES if size <= len(y)):
        model = RBF(rbf.kernel, rbf.ridge, capacity=size + 10)

        def refit(model: RBF = model, size: int = size) -> None:
            model.hold(x[:size], y[:size])
            model.predict_one(x[-1])

        refit_seconds = min(repeat(refit, number=1, repeat=3))
        update_seconds = min(repeat(partial(model.learn_one, x[-1], y[-1]), number=1, repeat=5))
        times[size] = {"Refit": 1000 * refit_seconds, "Update": 1000 * update_seconds}
    return pd.DataFrame.from_dict(times, orient="index")
