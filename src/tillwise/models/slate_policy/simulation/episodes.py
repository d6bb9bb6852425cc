"""Plays whole episodes with a policy, and sums them up."""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from tillwise.models.slate_policy.simulation.simulator import Observation, Simulator
from tillwise.models.slate_policy.simulation.world import World

Policy = Callable[[Observation], np.ndarray]  # returns a slate for each consumer
MEASURES = ("episode_return", "profit", "satisfaction", "click_rate", "episode_length")
_TOTALS = ("clicks", "cart_adds", "satisfaction", "profit", "episode_return")  # of a `Response`
_TOGETHER = 1000


class Stream(IntEnum):
    """Each use of the simulator has consumers and luck of its own."""

    CALIBRATION, TRAINING, VALIDATION, TEST, STUDY_TRAINING, STUDY_TEST, RANDOM_POLICY = range(7)

    def rng(self, seed: int) -> np.random.Generator:
        return np.random.default_rng([seed, self.value])


def play(world: World, policy: Policy, episodes: int, rng: np.random.Generator) -> pd.DataFrame:
    """A row for each episode. With equal generators, a row is the same consumer under every policy."""
    counts = np.diff([*range(0, episodes, _TOGETHER), episodes])
    totals = [
        _play_together(Simulator(world, count, own), policy)
        for count, own in zip(counts, rng.spawn(len(counts)), strict=True)
    ]
    played = pd.DataFrame(np.vstack(totals), columns=[*_TOTALS, "episode_length"])
    played = played.astype(dict.fromkeys(["clicks", "cart_adds", "episode_length"], "int64"))
    played["items_shown"] = played["episode_length"] * world.rules.slate_size
    played["click_rate"] = played["clicks"] / played["items_shown"]
    return played if world.rules.is_shop else played.drop(columns=["cart_adds", "satisfaction", "profit"])


def _play_together(simulator: Simulator, policy: Policy) -> np.ndarray:
    slates = np.zeros((len(simulator.patience), simulator.world.rules.slate_size), np.int64)
    totals, length = np.zeros((len(_TOTALS), *slates.shape)), np.zeros(len(slates))
    while len(staying := np.flatnonzero(simulator.patience > 0)):
        slates[staying] = policy(simulator.observe(staying))
        totals += simulator.step(slates)
        length[staying] += 1
    return np.column_stack([*totals.sum(axis=2), length])


def margin(values: pd.Series) -> float:
    """Half the width of the 95% confidence interval of the mean."""
    return float(stdtrit(len(values) - 1, 0.975) * values.sem())


def summarise(played: pd.DataFrame) -> dict[str, float]:
    means = {name: float(played[name].mean()) for name in MEASURES if name in played}
    return means | {"episode_return_margin": margin(played["episode_return"])}
