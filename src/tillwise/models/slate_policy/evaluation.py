"""Tests a policy and its baselines on the same consumers and the same luck."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tillwise.models.contract import Callbacks, Scores
from tillwise.models.noise import block_means, margin, paired_margin
from tillwise.models.slate_policy._kernels import click_profit, click_reward
from tillwise.models.slate_policy.simulation import simulator
from tillwise.models.slate_policy.simulation.simulator import Observation, Policy, RandomStream
from tillwise.models.slate_policy.simulation.world import World
from tillwise.models.slate_policy.slateq import ChoiceModel, SlateQ
from tillwise.models.slate_policy.slates import Items, build_slates, top_k

MEASURES = ("episode_return", "profit", "satisfaction", "click_rate", "episode_length")


@dataclass(frozen=True)
class Comparison:
    """How the agent, named `model`, and each baseline did."""

    episodes: pd.DataFrame  # a row for each policy and episode
    scores: dict[str, Scores]  # by policy
    leads: pd.DataFrame  # by baseline: the mean and margin of the agent's paired lead in return
    shown: pd.DataFrame  # [topic, policy]: items shown


def compare(agent: SlateQ, callbacks: Callbacks) -> Comparison:
    """Roll out the test episodes under the agent and under each baseline."""
    world, settings = agent.world, agent.settings
    policies: dict[str, Policy] = {"model": agent, **baselines(world, settings.seed)}
    episodes: dict[str, pd.DataFrame] = {}
    shown = {name: np.zeros(len(world.topics)) for name in policies}
    for name, policy in policies.items():
        callbacks.progress("Testing policies", len(episodes), len(policies))
        counting, rng = _counting_topics(policy, shown[name]), RandomStream.TEST.rng(settings.seed)
        episodes[name] = simulator.rollout(world, counting, settings.test_episodes, rng)
    scores = {name: score(rows) for name, rows in episodes.items()}
    leads = {name: _lead(scores["model"], theirs) for name, theirs in scores.items() if name != "model"}
    return Comparison(
        pd.concat(episodes, names=["policy", "episode"]).reset_index(),
        scores,
        pd.DataFrame(leads, index=["mean", "margin"]).T,
        pd.DataFrame(shown, index=world.topics),
    )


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
    rules, choice_model = world.rules, ChoiceModel(world)

    def policy(seen: Observation) -> np.ndarray:
        features = choice_model.features(seen)
        if rules.is_shop:
            cart, satisfaction = choice_model.after_click(seen)
            profit = click_profit.py_func(seen.price, cart)
            reward = click_reward.py_func(satisfaction, profit, rules.satisfaction_weight)
        else:
            reward = np.ones_like(seen.interest)  # every click is watched for as long
        items = Items(reward, features.attraction, features.continuation)
        return build_slates("exact", items, rules.slate_size, choice_model.top_down)

    return policy


def _counting_topics(policy: Policy, counts: np.ndarray) -> Policy:
    """Wrap a policy so that it adds the items that it shows to `counts`, by topic."""

    def counting(seen: Observation) -> np.ndarray:
        slates = policy(seen)
        np.add.at(counts, simulator.gather(seen.topic, slates).ravel(), 1.0)
        return slates

    return counting
