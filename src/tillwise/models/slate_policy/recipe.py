"""Wires slate_policy into the pipeline."""

from typing import Any

import pandas as pd

from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Context, Evaluation, Features, Metrics, Recipe, Tables, Trained
from tillwise.models.slate_policy.agent.slateq import new_agent
from tillwise.models.slate_policy.agent.training import train
from tillwise.models.slate_policy.evaluation import evaluate
from tillwise.models.slate_policy.inputs.assumptions import Assumptions
from tillwise.models.slate_policy.inputs.build import build_features
from tillwise.models.slate_policy.inputs.examples import example_requests
from tillwise.models.slate_policy.predictor import SlatePolicy
from tillwise.models.slate_policy.settings import SlateSettings, WorldSettings
from tillwise.models.slate_policy.simulation.episodes import Stream, play, summarise
from tillwise.models.slate_policy.simulation.world import World
from tillwise.models.slate_policy.study import run_study


class SlateRecipe(Recipe[WorldSettings, SlateSettings, SlatePolicy]):
    def sample(self, shop: Shop) -> Tables:
        """None: with no tables, `features` builds the world that the settings name."""
        return {}

    def features(self, tables: Tables, settings: WorldSettings) -> Features:
        return build_features(tables, settings)

    def validate(
        self, features: Features, settings: SlateSettings, objective: str, context: Context
    ) -> Metrics:
        return _measure(self.fit(features, settings, context), settings, Stream.VALIDATION)

    def fit(self, features: Features, settings: SlateSettings, context: Context) -> SlatePolicy:
        agent = new_agent(World.from_parts(features), settings)
        train(agent, settings.training_steps, Stream.TRAINING.rng(settings.seed), context)
        return SlatePolicy(agent, Assumptions(**features.facts["assumptions"]))

    def refit(
        self, features: Features, settings: SlateSettings, held_out: SlatePolicy, context: Context
    ) -> SlatePolicy:
        """Test episodes are new draws, so no rows were held back."""
        return held_out

    def test(
        self, features: Features, settings: SlateSettings, held_out: SlatePolicy, context: Context
    ) -> Metrics:
        return _measure(held_out, settings, Stream.TEST)

    def evaluate(
        self, features: Features, trained: Trained[SlateSettings, SlatePolicy], context: Context
    ) -> Evaluation:
        return evaluate(features, trained.held_out.agent, trained.study, context)

    def examples(self, features: Features) -> dict[str, Tables]:
        return example_requests(World.from_parts(features))

    def study_cases(self, settings: SlateSettings) -> list[dict[str, Any]]:
        seeds = settings.study_seeds if settings.world == "shop" else 0  # only shop consumers have traits
        return [{"seed": settings.seed + number} for number in range(seeds)]

    def study(
        self, features: Features, settings: SlateSettings, held_out: SlatePolicy, case: dict[str, Any]
    ) -> pd.DataFrame:
        return run_study(held_out.agent, case["seed"])


def _measure(policy: SlatePolicy, settings: SlateSettings, stream: Stream) -> Metrics:
    return summarise(
        play(policy.agent.world, policy.agent, settings.test_episodes, stream.rng(settings.seed))
    )


RECIPE = SlateRecipe()
