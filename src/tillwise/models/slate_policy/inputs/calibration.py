"""Fits the simulated consumers to a click log."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from tillwise.models.slate_policy.baselines import random_policy
from tillwise.models.slate_policy.inputs.events import Evidence, balance
from tillwise.models.slate_policy.settings import Profile, WorldSettings
from tillwise.models.slate_policy.simulation.choice import mean_attraction
from tillwise.models.slate_policy.simulation.episodes import Stream, play
from tillwise.models.slate_policy.simulation.world import World

MOST_SESSIONS, MOST_CELLS = 20_000, 500_000
SPREAD = 0.1  # consumers' thresholds differ by this much either way, so rates move smoothly with them
EPISODES = 8000
# The trait that sets each rate, and a value high enough to bring that rate near zero.
LEVERS = {"click_rate": ("interest_threshold", 3.0), "cart_rate": ("satisfaction_threshold", 1.2)}


@dataclass(frozen=True)
class Calibration:
    make: Callable[[np.ndarray, Profile], World]  # from the arrivals' interests and the thresholds
    logged: dict[str, float]
    settings: WorldSettings

    def run(self, counted: pd.DataFrame, topics: list[str], skip_weight: float) -> tuple[World, np.ndarray]:
        """The world, and the interest in each topic of a session that shows none."""
        session, ids = pd.factorize(counted["session_id"], sort=True)
        topic = pd.Index(topics).get_indexer(counted["topic"])
        evidence = Evidence.of(counted, session, topic, len(topics))
        whole_log = Evidence.of(counted, np.zeros_like(session), topic, len(topics))
        most = min(MOST_SESSIONS, max(200, MOST_CELLS // len(topics)))
        sample = Stream.CALIBRATION.rng(self.settings.seed).permutation(len(ids))[:most]
        arrivals = partial(balance, *evidence.weigh(sample, skip_weight, len(topics)))
        prior = balance(*whole_log.weigh(np.array([0]), skip_weight, len(topics)))[0]

        # Each step disturbs the others a little, so the thresholds are fitted before and after the topics.
        thresholds = self._thresholds(arrivals(prior), {})
        prior = _priors(self.make(arrivals(prior), thresholds), arrivals, lift=prior / (1 - prior))
        return self.make(arrivals(prior), self._thresholds(arrivals(prior), thresholds)), prior

    def _thresholds(self, arrivals: np.ndarray, start: Profile) -> Profile:
        """Each threshold that the user has not set, such that its rate is the log's."""
        thresholds = dict(start)

        def too_low(rate: str, centre: np.ndarray) -> bool:
            world = self.make(arrivals, thresholds | {LEVERS[rate][0]: _around(centre)})
            return simulated_rates(world, Stream.CALIBRATION, self.settings.seed)[rate] > self.logged[rate]

        for rate in self.logged:
            trait, highest = LEVERS[rate]
            if getattr(self.settings, trait) is None:
                centre = _bisect(partial(too_low, rate), np.array(-2 * SPREAD), np.array(highest))
                thresholds[trait] = _around(centre)
        return thresholds


def simulated_rates(world: World, stream: Stream, seed: int) -> dict[str, float]:
    """Random slates stand in for whatever chose the log's."""
    total = play(world, random_policy(world.rules, seed), EPISODES, stream.rng(seed)).sum()
    return {
        "click_rate": float(total["clicks"] / total["items_shown"]),
        "cart_rate": float(total["cart_adds"] / max(total["clicks"], 1)),
    }


def _priors(world: World, arrivals: Callable[[np.ndarray], np.ndarray], lift: np.ndarray) -> np.ndarray:
    """Interests that draw clicks in proportion to `lift`. A threshold would magnify the log's own."""
    attraction = partial(mean_attraction, world.rules.choice, *world.population.interest_thresholds())
    products = np.bincount(world.shelf.topic)
    target = lift * (attraction(world.population.arrivals).mean(axis=0) @ products) / (lift @ products)

    def too_low(prior: np.ndarray) -> np.ndarray:
        return attraction(arrivals(prior)).mean(axis=0) < target

    return _bisect(too_low, np.zeros(len(lift)), np.ones(len(lift)))


def _around(centre: np.ndarray) -> list[float]:
    return [float(centre - SPREAD), float(centre + SPREAD)]


def _bisect(
    too_low: Callable[[np.ndarray], np.ndarray | bool], low: np.ndarray, high: np.ndarray
) -> np.ndarray:
    """A target out of reach gives the nearer end."""
    while np.max(high - low) > 0.0001:
        middle = (low + high) / 2
        under = too_low(middle)
        low, high = np.where(under, middle, low), np.where(under, high, middle)
    return high
