"""The heterogeneity study: change one trait for every consumer, train on, and test."""

from dataclasses import replace

import pandas as pd

from tillwise.models.contract import Context
from tillwise.models.slate_policy.agent.slateq import SlateQ, new_agent
from tillwise.models.slate_policy.agent.training import train
from tillwise.models.slate_policy.simulation.episodes import MEASURES, Stream, play
from tillwise.models.slate_policy.simulation.world import World

GRID = {
    "rationality": (0.2, 0.5, 0.8),
    "enjoyment": (0.2, 0.5, 0.8),
    "interest_threshold": (0.2, 0.5, 0.8),
    "satisfaction_threshold": (0.5, 0.7, 0.9),
}
GENTLER = 0.3  # of the learning rate, since the network starts trained


def run_study(trained: SlateQ, seed: int) -> pd.DataFrame:
    """A row for each trait and value. All share their test draws, so differences are paired."""
    rows, measured = [], {}
    for trait, values in GRID.items():
        for value in values:
            population = trained.world.population.with_trait(trait, value)
            if (kind := population.traits.tobytes()) not in measured:  # middle values are often the default
                measured[kind] = _measure(trained, replace(trained.world, population=population), seed)
            rows.append({"seed": seed, "trait": trait, "value": value, **measured[kind]})
    return pd.DataFrame(rows)


def _measure(trained: SlateQ, world: World, seed: int) -> dict[str, float]:
    settings = trained.settings.model_copy(update={"learning_rate": trained.settings.learning_rate * GENTLER})
    agent = new_agent(world, settings)
    agent.network.load_state_dict(trained.network.state_dict())
    train(agent, settings.study_steps, Stream.STUDY_TRAINING.rng(seed), Context())
    played = play(world, agent, settings.study_episodes, Stream.STUDY_TEST.rng(seed))
    return played[list(MEASURES)].mean().to_dict()
