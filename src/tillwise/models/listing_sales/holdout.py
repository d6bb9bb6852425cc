"""The second test, for a file without times: the model as it is served, on rows held out at random.

Along a sorted stream each row follows others like it, which a new listing will not.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.contract import Check, Metrics, Scores
from tillwise.models.listing_sales.copies import looks, recognisable
from tillwise.models.listing_sales.evaluation import design_matrix, mean_of_nearest, score
from tillwise.models.listing_sales.learner import Learner, to_units
from tillwise.models.listing_sales.rbf import Kernel
from tillwise.models.noise import paired_margin

_FOLDS = 5
_ENOUGH = 3000  # rows held out, since a few best sellers sway the scores of fewer
_LEAST_RESUMED = 200  # new rows: half of fewer could show little but noise
_LEAST_LISTINGS = 20
_NEIGHBOUR_ROWS, _BLOCK = 10_000, 256
# The stream settles close contests, under gate_tolerance. This check is for a model that the stream flatters,
# so it allows more than the 6% by which an RBF without a trend trails a regression on exactly linear sales.
_TOLERANCE = 0.1
_GATED = ("mean", "linear", "nearest_neighbours")


@dataclass(frozen=True)
class Holdout:
    predictions: pd.DataFrame
    scores: dict[str, Scores]  # of "model" and each baseline

    @classmethod
    def run(
        cls,
        rows: pd.DataFrame,
        folds: list[np.ndarray],
        train: Callable[[pd.DataFrame], Learner],
        kernel: Kernel,
        stream: tuple[np.ndarray, np.ndarray],
    ) -> Self:
        """Predict each fold from the other rows. `stream` is the baselines' x and y, and ends with `rows`."""
        x, y = stream
        answers, others = [], []
        for fold in folds:
            learner = train(rows.drop(rows.index[fold]))
            answers.append(learner.predict(learner.encoder.encode(rows.iloc[fold])))
            others.append(_baselines(kernel, x, y, fold + len(y) - len(rows)))
        sales = rows["sales"].to_numpy()[np.concatenate(folds)]
        predictions = pd.concat(answers, ignore_index=True).assign(sales=sales)
        sides = {
            str(name): pd.DataFrame({"sales": sales, "prediction": to_units(logs.to_numpy())})
            for name, logs in pd.concat(others).items()
        }
        return cls(predictions, {name: score(side) for name, side in {"model": predictions, **sides}.items()})

    @property
    def metrics(self) -> Metrics:
        return {f"holdout_{name}": value for name, value in self.scores["model"].metrics.items()}

    def check(self, resumed: bool) -> Check:
        """Ask for no real lag behind a simple baseline and, unless resuming, a real lead over the mean."""
        ours = self.scores["model"]
        rmsle = ours.metrics["rmsle"]
        opening = f"On {len(self.predictions):,} rows held out at random, its rmsle of {rmsle:.4g}"
        theirs = {name: self.scores[name].metrics["rmsle"] for name in _GATED}
        for name in _GATED:
            noise = paired_margin(ours.replicates, self.scores[name].replicates, "rmsle")
            if rmsle - theirs[name] > max(noise, _TOLERANCE * theirs[name]):
                return Check("held-out rows", False, f"{opening} trails the {theirs[name]:.4g} of {name}.")
            if name == "mean" and not resumed and theirs[name] - rmsle <= noise:
                return Check(
                    "held-out rows", False, f"{opening} does not beat the mean's {theirs[name]:.4g}."
                )
        best = min(theirs, key=theirs.__getitem__)
        return Check("held-out rows", True, f"{opening} stands beside the {theirs[best]:.4g} of {best}.")


def listing_numbers(rows: pd.DataFrame, x: np.ndarray) -> np.ndarray:
    """Number the listings from 0. Rows are of one listing if they share an id, or recognisable features."""
    numbers, sales = pd.Series(np.arange(len(rows))), rows["sales"].to_numpy()
    numbers = numbers.mask(recognisable(x, sales), numbers.groupby(looks(x)).transform("min"))
    if "listing_id" in rows:
        numbers = numbers.groupby(rows["listing_id"].to_numpy()).transform("min").fillna(numbers)
    return numbers.factorize()[0] if numbers.nunique() >= _LEAST_LISTINGS else np.arange(len(rows))


def draw_folds(listings: np.ndarray, seed: int, resumed: bool) -> list[np.ndarray]:
    """Choose the positions to hold out, by whole listings. A resumed run holds out half of its new ones."""
    if resumed and len(listings) < _LEAST_RESUMED:
        return []
    count = listings.max() + 1
    order, most = np.random.default_rng(seed).permutation(count), max(1, _ENOUGH * count // len(listings))
    parts = np.array_split(order, 2)[:1] if resumed else np.array_split(order, _FOLDS)
    parts = parts[: -(-most // len(parts[0]))]
    # In a random order with each listing's rows together, so that runs of them are independent replicates.
    ranks = np.argsort(order)[listings]
    positions = np.argsort(ranks, kind="stable")
    return [positions[np.isin(listings[positions], part[:most])] for part in parts]


def _baselines(kernel: Kernel, x: np.ndarray, y: np.ndarray, held_out: np.ndarray) -> pd.DataFrame:
    from sklearn.ensemble import HistGradientBoostingRegressor  # slow to import, and scoring needs neither
    from sklearn.linear_model import Ridge

    known = np.delete(np.arange(len(y)), held_out)
    design, near = design_matrix(x, len(y), kernel.numbers), known[:: len(known) // _NEIGHBOUR_ROWS + 1]
    blocks = np.array_split(x[held_out], len(held_out) // _BLOCK + 1)
    neighbours = [mean_of_nearest(kernel.distances(block, x[near]), y[near]) for block in blocks]
    regressors = {"linear": Ridge(), "boosting": HistGradientBoostingRegressor(random_state=0)}
    return pd.DataFrame(
        {
            "mean": y[known].mean(),
            "nearest_neighbours": np.concatenate(neighbours),
            **{
                n: each.fit(design[known], y[known]).predict(design[held_out])
                for n, each in regressors.items()
            },
        }
    )
