"""Estimates what another policy's slates would have earned, from the slates that the shop showed.

Each logged impression has an importance weight w, and r is its reward. Over n slates:

    SNIPS = Σ w r × (the policy's exposure / Σ w × logged exposure) / n
    doubly robust = (Σ predicted, over the policy's slates + Σ w (r − predicted)) / n

With logged propensities, w is 1 / propensity where the policy puts the same product at the same position.
With a position model, w is the examination of the policy's position over that of the logged one.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tillwise.models.slate_policy.fitted.estimates import Estimate
from tillwise.models.slate_policy.fitted.world import FittedWorld

MAX_WEIGHT = 20  # under a position model; the doubly robust estimate makes up for what this cuts off


class Placed(NamedTuple):
    """Products at positions of the logged slates."""

    slate: np.ndarray
    product: np.ndarray
    position: np.ndarray
    predicted: np.ndarray  # the fitted world's reward, if the product is examined

    def take(self, rows: np.ndarray) -> "Placed":
        return Placed(*(column[rows] for column in self))

    def find(self, slate: np.ndarray, keys: np.ndarray, own: np.ndarray) -> np.ndarray:
        """Give the row with each slate and key, or −1. `own` are this one's keys."""
        width = max(keys.max(initial=0), own.max(initial=0)) + 1
        ours, wanted = np.append(self.slate * width + own, -1), slate * width + keys
        order = np.argsort(ours)
        rows = order[np.searchsorted(ours[order][:-1], wanted)]
        return np.where(ours[rows] == wanted, rows, -1)


class Feedback(NamedTuple):
    """What the shop showed, and what that earned."""

    session: np.ndarray  # by slate
    shown: Placed
    reward: np.ndarray  # this and the next are by impression
    propensity: np.ndarray | None


def estimates(world: FittedWorld, log: Feedback, target: Placed) -> dict[str, Estimate]:
    """Estimate the reward a slate of the `target` slates, both ways."""
    shown = log.shown
    if log.propensity is not None:  # of a position that the shop left empty, the log says nothing
        target = target.take(shown.find(target.slate, target.position, shown.position) >= 0)
    moved_to = np.append(target.position, -1)[target.find(shown.slate, shown.product, target.product)]
    examined, exposure = world.examined(shown.position), world.examined(target.position)
    if log.propensity is None:
        weight = np.minimum(world.examined(moved_to) / examined, MAX_WEIGHT) * (moved_to >= 0)
    else:
        weight = (moved_to == shown.position) / log.propensity

    def total(rows: Placed, values: np.ndarray) -> np.ndarray:
        return np.bincount(rows.slate, values, len(log.session))

    earned = weight * log.reward
    rate = Estimate.ratio(total(shown, earned), total(shown, weight * examined), log.session)
    offered = Estimate.mean(total(target, exposure), log.session)
    spread = rate.replicates * offered.value + rate.value * (offered.replicates - offered.value)
    corrected = total(target, exposure * target.predicted)
    corrected += total(shown, earned - weight * examined * shown.predicted)
    found = {
        "snips": Estimate(rate.value * offered.value, spread),
        "doubly_robust": Estimate.mean(corrected, log.session),
    }
    if log.propensity is not None:
        return found

    # The examinations are estimates too. Each click moves the result with those of its two positions.
    last = len(world.examination) - 1
    to, origin = (np.bincount(each.clip(0, last), earned, last + 1) for each in (moved_to, shown.position))
    error = (to - origin) / len(log.session) @ np.linalg.cholesky(world.position_covariance)
    return {name: replace(estimate, model_error=error) for name, estimate in found.items()}


def on_policy(log: Feedback, size: int) -> dict[str, Estimate]:
    """Measure the reward a slate of the shop's own top positions, which takes no weights."""
    earned = np.bincount(log.shown.slate, log.reward * (log.shown.position < size), len(log.session))
    return dict.fromkeys(("snips", "doubly_robust"), Estimate.mean(earned, log.session))
