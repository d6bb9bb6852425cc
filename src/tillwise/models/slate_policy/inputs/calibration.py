"""Fits the simulated consumers to a click log."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from tillwise.models.slate_policy.baselines import random_policy
from tillwise.models.slate_policy.inputs.events import Evidence, balance
from tillwise.models.slate_policy.settings import Profile, WorldSettings
from tillwise.models.slate_policy.simulation.episodes import Stream, play
from tillwise.models.slate_policy.simulation.world import World

MOST_SESSIONS, MOST_CELLS = 20_000, 2_000_000
SPREAD = 0.1  # consumers' thresholds differ by this much either way, so rates move smoothly with them
EPISODES = 4000
# The trait that sets each rate, and a value high enough to bring that rate near zero.
LEVERS = {"click_rate": ("interest_threshold", 3.0), "cart_rate": ("satisfaction_threshold", 1.2)}


def logged_interests(
    counted: pd.DataFrame, topics: list[str], skip_weight: float, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The whole log's interest in each topic, and that of each of a sample of its sessions."""
    session, ids = pd.factorize(counted["session_id"], sort=True)
    evidence = Evidence.of(counted, session, pd.Index(topics).get_indexer(counted["topic"]), len(topics))
    most = min(MOST_SESSIONS, max(1000, MOST_CELLS // len(topics)))
    sample = Stream.CALIBRATION.rng(seed).permutation(len(ids))[:most]
    hits, misses = evidence.weigh(sample, skip_weight, len(topics))
    prior = balance(hits.sum(axis=0), misses.sum(axis=0))
    return prior, balance(hits, misses, prior).astype(np.float32)


def simulated_rates(world: World, stream: Stream, seed: int) -> dict[str, float]:
    """Random slates stand in for whatever chose the log's."""
    total = play(world, random_policy(world.rules, seed), EPISODES, stream.rng(seed)).sum()
    return {
        "click_rate": float(total["clicks"] / total["items_shown"]),
        "cart_rate": float(total["cart_adds"] / max(total["clicks"], 1)),
    }


def calibrate(make: Callable[[Profile], World], logged: dict[str, float], settings: WorldSettings) -> World:
    """Bisects each threshold in turn, twice over, since a cart add ends the list and so costs clicks."""
    free = [rate for rate in logged if getattr(settings, LEVERS[rate][0]) is None]
    thresholds: Profile = {}
    for rate in free * len(free):
        trait, high = LEVERS[rate]
        low = -2 * SPREAD
        while high - low > 0.001:
            middle = (low + high) / 2
            thresholds[trait] = [middle - SPREAD, middle + SPREAD]
            if simulated_rates(make(thresholds), Stream.CALIBRATION, settings.seed)[rate] > logged[rate]:
                low = middle
            else:
                high = middle
    return make(thresholds)
