"""Tests a policy and its baselines on the same consumers and the same luck."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tillwise.models.contract import Callbacks, Scores
from tillwise.models.noise import block_means, margin, paired_margin
from tillwise.models.slate_policy._kernels import click_profit, click_reward
from tillwise.models.slate_policy.simulation import simulator
from tillwise.models.slate_policy.simulation.simulator import (
    Observation,
    Policy,
    RandomStream,
    Simulate,
    Simulator,
)
from tillwise.models.slate_policy.simulation.world import World
from tillwise.models.slate_policy.slateq import AssumedChoice, SlateQ
from tillwise.models.slate_policy.slates import Items, top_k

MEASURES = ("episode_return", "profit", "satisfaction", "click_rate", "episode_length")


@dataclass(frozen=True)
class Comparison:
    """How the agent, named `model`, and each baseline did."""

    episodes: pd.DataFrame  # a row for each policy and episode
    scores: dict[str, Scores]  # by policy
    leads: pd.DataFrame  # by baseline: the mean and margin of the agent's paired lead in return
    shown: pd.DataFrame  # [topic, policy]: items shown


def compare(
    agent: SlateQ, rivals: dict[str, Policy], callbacks: Callbacks, simulate: Simulate = Simulator
) -> Comparison:
    """Roll out the test episodes under the agent and under each baseline."""
    world, settings = agent.world, agent.settings
    policies: dict[str, Policy] = {"model": agent, **rivals}
    episodes: dict[str, pd.DataFrame] = {}
    shown = {name: np.zeros(len(world.topics)) for name in policies}
    for name, policy in policies.items():
        callbacks.progress("Testing policies", len(episodes), len(policies))
        counting, rng = _counting_topics(policy, shown[name]), RandomStream.TEST.rng(settings.seed)
        episodes[name] = simulator.rollout(world, counting, settings.test_episodes, rng, simulate)
    scores = {name: score(rows) for name, rows in episodes.items()}
    leads = {name: _lead(scores["model"], theirs) for name, theirs in scores.items() if name != "model"}
    return Comparison(
        pd.concat(episodes, names=["policy", "episode"]).reset_index(),
        scores,
        pd.DataFrame(leads, index=["mean", "margin"]).T,
        pd.DataFrame(shown, index=world.topics),
    )


class Gain(NamedTuple):
    """What the agent and a simple policy earn a visit from one kind of consumer."""

    kind: str
    share: float
    ours: float
    theirs: float
    margin: float  # of the paired lead


def gain(kind: str, share: float, world: World, agent: SlateQ, simple: Policy, simulate: Simulate) -> Gain:
    """Roll out the agent and the simple policy on the same consumers."""
    episodes, seed = agent.settings.test_episodes, agent.settings.seed
    ours, theirs = (
        score(simulator.rollout(world, policy, episodes, RandomStream.TEST.rng(seed), simulate))
        for policy in (agent, simple)
    )
    returns = ours.metrics["episode_return"], theirs.metrics["episode_return"]
    return Gain(kind, share, *returns, _lead(ours, theirs)[1])


def profile_gains(agent: SlateQ, simple: Policy, simulate: Simulate = Simulator) -> list[Gain]:
    """Measure the gain for each profile of the user's own, if there are any."""
    world, settings, gains = agent.world, agent.settings, []
    for number, profile in enumerate(settings.population):
        stated = [f"{name} {value}" for name, value in profile.items() if name != "share"]
        name = f"Your profile {number + 1}" + f" ({', '.join(stated)})" * bool(stated)
        alone = replace(world, population=world.population.only(number))
        gains.append(gain(name, world.population.shares[number], alone, agent, simple, simulate))
    return gains


def score(episodes: pd.DataFrame) -> Scores:
    """Average each measure over the episodes, and give the return's margin and replicates."""
    means = {name: float(episodes[name].mean()) for name in MEASURES if name in episodes}
    returns = episodes["episode_return"].to_numpy()
    return Scores(
        means | {"episode_return_margin": margin(returns)}, {"episode_return": block_means(returns)}
    )


def _lead(ours: Scores, theirs: Scores) -> tuple[float, float]:
    lead = ours.metrics["episode_return"] - theirs.metrics["episode_return"]
    return lead, paired_margin(ours.replicates, theirs.replicates, "episode_return")


def baselines(world: World, seed: int) -> dict[str, Policy]:
    """Make the policies that do not learn."""
    return {
        "random": simulator.random_policy(world.rules, seed),
        "most_interesting": lambda seen: top_k(seen.interest, world.rules.slate_size),
        "myopic": _myopic_policy(world),
    }


def _myopic_policy(world: World) -> Policy:
    """Make the policy that is told the reward rule, and shows the exact best slate for this step alone."""
    rules, choice_model = world.rules, AssumedChoice(world)

    def policy(seen: Observation) -> np.ndarray:
        features = choice_model.features(seen)
        if rules.is_shop:
            cart, satisfaction = choice_model.after_click(seen)
            profit = click_profit.py_func(seen.price, cart)
            reward = click_reward.py_func(satisfaction, profit, rules.satisfaction_weight)
        else:
            reward = np.ones_like(seen.interest)  # every click is watched for as long
        items = Items(reward, features.attraction, features.continuation)
        return choice_model.best_slates("exact", items, rules.slate_size)

    return policy


def _counting_topics(policy: Policy, counts: np.ndarray) -> Policy:
    """Wrap a policy so that it adds the items that it shows to `counts`, by topic."""

    def counting(seen: Observation) -> np.ndarray:
        slates = policy(seen)
        np.add.at(counts, simulator.gather(seen.topic, slates).ravel(), 1.0)
        return slates

    return counting
