"""Tests the policy and its baselines on the same consumers and the same luck."""

import numpy as np
import pandas as pd

from tillwise.models.contract import Context, Evaluation, Features
from tillwise.models.slate_policy import figures
from tillwise.models.slate_policy.agent.slateq import SlateQ
from tillwise.models.slate_policy.baselines import baselines
from tillwise.models.slate_policy.simulation.episodes import Policy, Stream, margin, play, summarise
from tillwise.models.slate_policy.simulation.simulator import Observation, along
from tillwise.models.slate_policy.study_figures import study_sections


def evaluate(features: Features, agent: SlateQ, study: pd.DataFrame, context: Context) -> Evaluation:
    world, settings = agent.world, agent.settings
    policies: dict[str, Policy] = {"model": agent, **baselines(world, settings.seed)}
    played: dict[str, pd.DataFrame] = {}
    shown = {name: np.zeros(len(world.topics)) for name in policies}
    for name, policy in policies.items():
        context.progress("Testing policies", len(played), len(policies))
        watched = _counting_topics(policy, shown[name])
        played[name] = play(world, watched, settings.test_episodes, Stream.TEST.rng(settings.seed))
    metrics = {name: summarise(episodes) for name, episodes in played.items()}
    returns = pd.DataFrame({name: episodes["episode_return"] for name, episodes in played.items()})
    leads = returns.drop(columns="model").rsub(returns["model"], axis=0).agg(["mean", margin]).T
    sections = [
        figures.earnings(pd.DataFrame(metrics).T, leads, pd.DataFrame(shown, index=world.topics), world),
        *study_sections(study),
        figures.simulation(world, features.facts.get("calibration")),
    ]
    headline = figures.headline(metrics["model"]["episode_return"], leads, world)
    predictions = pd.concat(played, names=["policy", "episode"]).reset_index()
    return Evaluation(metrics.pop("model"), metrics, predictions, headline, sections)


def _counting_topics(policy: Policy, counts: np.ndarray) -> Policy:
    def watched(seen: Observation) -> np.ndarray:
        slates = policy(seen)
        np.add.at(counts, along(seen.topic, slates).ravel(), 1.0)
        return slates

    return watched
