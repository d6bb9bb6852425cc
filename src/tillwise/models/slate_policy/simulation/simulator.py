"""Steps many consumers at once, and rolls out whole episodes under a policy."""

from collections.abc import Callable
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from tillwise.models.slate_policy import _kernels
from tillwise.models.slate_policy.settings import TRAITS
from tillwise.models.slate_policy.simulation.world import Rules, World

_TOTALS = ("clicks", "cart_adds", "satisfaction", "profit", "episode_return")  # of a `Response`
_ROLLOUT_BATCH = 1000


class Observation(NamedTuple):
    """What a policy sees, with a row for each consumer. Traits are hidden.

    In a fitted world, `interests` is the chance of each kind and then how active the visit has been,
    `interest` is a candidate's attraction, and `quality` the chance that its click adds to cart.
    """

    interests: np.ndarray  # by topic
    patience: np.ndarray
    topic: np.ndarray  # this and the rest are by candidate
    interest: np.ndarray
    price: np.ndarray
    quality: np.ndarray
    product: np.ndarray | None = None  # only a fitted world tells products apart


class Response(NamedTuple):
    """What each shown item earned, as [consumer, position in the slate]."""

    clicks: np.ndarray
    carts: np.ndarray
    satisfaction: np.ndarray
    profit: np.ndarray
    reward: np.ndarray


Policy = Callable[[Observation], np.ndarray]  # returns a slate for each consumer


class RandomStream(IntEnum):
    """The uses of the simulator, each with consumers and luck of its own."""

    FITTING, TRAINING, VALIDATION, TEST, STUDY_TRAINING, STUDY_TEST, RANDOM_POLICY, REPLAY = range(8)

    def rng(self, seed: int) -> np.random.Generator:
        return np.random.default_rng([seed, self.value])


class Simulator:
    """Consumers who browse side by side.

    Every step takes the same draws whatever is shown, so policies with one seed meet the same luck.
    """

    def __init__(self, world: World, consumers: int, rng: np.random.Generator) -> None:
        self.world, self.rng = world, rng
        self.traits = np.empty((consumers, len(TRAITS)))
        self.interests = np.empty((consumers, len(world.topics)))
        self.patience = np.empty(consumers)
        self.reset(np.arange(consumers))
        self._draw_candidates()

    def reset(self, rows: np.ndarray) -> None:
        """Put new consumers in these rows."""
        self.traits[rows], self.interests[rows] = self.world.population.draw(len(rows), self.rng)
        self.patience[rows] = self.traits[rows, _kernels.PATIENCE]

    def explore(self, rows: np.ndarray) -> None:
        """Give these new consumers any interests and patience, as scored sessions may have."""
        world, shape = self.world, (len(rows), len(self.world.topics))
        self.interests[rows] = self.rng.uniform(world.rules.lowest_interest, 1, shape)
        self.patience[rows] = world.max_patience * (1 - self.rng.random(len(rows)))

    def observe(self, rows: np.ndarray | None = None) -> Observation:
        """Describe these consumers, or else all, and their candidates."""
        rows = np.arange(len(self.patience)) if rows is None else rows
        topic, price, quality = self.world.products.take(self.candidates[rows])
        interests = self.interests[rows]
        quality = self.world.rules.visible(quality)
        return Observation(interests, self.patience[rows], topic, gather(interests, topic), price, quality)

    def step(self, slates: np.ndarray) -> Response:
        """Show each consumer a slate, which lists indices of their candidates, top first."""
        rules = self.world.rules
        shown = self.world.products.take(gather(self.candidates, slates))
        draws = self.rng.random((*slates.shape, _kernels.DRIFT_DRAW + 1))
        state = self.interests, self.patience
        if rules.is_shop:
            noise = self.rng.normal(0, rules.satisfaction_noise, slates.shape)
            weight = rules.satisfaction_weight
            response = _kernels.shop_step(rules.choice, weight, *state, self.traits, *shown, draws, noise)
        else:
            response = _kernels.evolution_step(rules.choice, *state, shown.topic, shown.quality, draws)
        self._draw_candidates()
        return Response(*response)

    def _draw_candidates(self) -> None:
        draws = self.rng.random((len(self.patience), self.world.rules.candidate_count))
        self.candidates = _kernels.sample_candidates(len(self.world.catalog), draws)


Simulate = Callable[[Any, int, np.random.Generator], Simulator]  # from a world and a number of consumers


def gather(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Take each row's own columns. A flat `take` is several times faster than `take_along_axis`."""
    return values.take(columns + np.arange(0, values.size, values.shape[1])[:, None])


def random_slates(consumers: int, rules: Rules, rng: np.random.Generator) -> np.ndarray:
    return rng.random((consumers, rules.candidate_count)).argsort(axis=1)[:, : rules.slate_size]


def random_policy(rules: Rules, seed: int) -> Policy:
    rng = RandomStream.RANDOM_POLICY.rng(seed)
    return lambda seen: random_slates(len(seen.patience), rules, rng)


def rollout(
    world: World, policy: Policy, episodes: int, rng: np.random.Generator, simulate: Simulate = Simulator
) -> pd.DataFrame:
    """Run whole visits, and give a row of totals for each: the paper's equations (8) to (10).

    With equal generators, a row is the same consumer under every policy.
    """
    counts = np.diff([*range(0, episodes, _ROLLOUT_BATCH), episodes])
    totals = [
        _rollout_batch(simulate(world, count, own), policy)
        for count, own in zip(counts, rng.spawn(len(counts)), strict=True)
    ]
    visits = pd.DataFrame(np.vstack(totals), columns=[*_TOTALS, "episode_length"])
    visits = visits.astype(dict.fromkeys(["clicks", "cart_adds", "episode_length"], "int64"))
    visits["items_shown"] = visits["episode_length"] * world.rules.slate_size
    visits["click_rate"] = visits["clicks"] / visits["items_shown"]  # (10)
    return visits if world.rules.is_shop else visits.drop(columns=["cart_adds", "satisfaction", "profit"])


def _rollout_batch(simulator: Simulator, policy: Policy) -> np.ndarray:
    slates = np.zeros((len(simulator.patience), simulator.world.rules.slate_size), np.int64)
    totals, length = np.zeros((len(_TOTALS), *slates.shape)), np.zeros(len(slates))
    while len(staying := np.flatnonzero(simulator.patience > 0)):
        slates[staying] = policy(simulator.observe(staying))
        totals += simulator.step(slates)  # (8) and (9)
        length[staying] += 1
    return np.column_stack([*totals.sum(axis=2), length])
