"""Policies that do not learn."""

import numpy as np

from tillwise.models.slate_policy.agent.slates import Items, build, top_k
from tillwise.models.slate_policy.agent.view import Beliefs
from tillwise.models.slate_policy.simulation.episodes import Policy, Stream
from tillwise.models.slate_policy.simulation.rules import click_profit, click_reward
from tillwise.models.slate_policy.simulation.simulator import Observation
from tillwise.models.slate_policy.simulation.world import Rules, World


def random_slates(consumers: int, rules: Rules, rng: np.random.Generator) -> np.ndarray:
    return rng.random((consumers, rules.candidate_count)).argsort(axis=1)[:, : rules.slate_size]


def random_policy(rules: Rules, seed: int) -> Policy:
    rng = Stream.RANDOM_POLICY.rng(seed)
    return lambda seen: random_slates(len(seen.patience), rules, rng)


def myopic_policy(world: World) -> Policy:
    """Is told the reward rule, and shows the exact best slate for this step alone."""
    rules, beliefs = world.rules, Beliefs(world)

    def policy(seen: Observation) -> np.ndarray:
        view = beliefs.view(seen)
        if rules.is_shop:
            cart, satisfaction = beliefs.after_click(seen)
            profit = click_profit.py_func(seen.price, cart)
            reward = click_reward.py_func(satisfaction, profit, rules.satisfaction_weight)
        else:
            reward = np.ones_like(seen.interest)  # every click is watched for as long
        return build("exact", Items(reward, view.attraction, view.onward), rules.slate_size, beliefs.top_down)

    return policy


def baselines(world: World, seed: int) -> dict[str, Policy]:
    return {
        "random": random_policy(world.rules, seed),
        "most_interesting": lambda seen: top_k(seen.interest, world.rules.slate_size),
        "myopic": myopic_policy(world),
    }
