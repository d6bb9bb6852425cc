"""Trains and tests in a world with assumed rules. With a click log, `fitted.trainer` does."""

from typing import Any

import pandas as pd

from tillwise.models.contract import Callbacks, Evaluation, Metrics, Scores, Trained, Trainer
from tillwise.models.networks import weights_of
from tillwise.models.slate_policy.dataset import SlateDataset
from tillwise.models.slate_policy.evaluation import MEASURES, baselines, compare, profile_gains, score
from tillwise.models.slate_policy.fitted.dataset import LogDataset
from tillwise.models.slate_policy.fitted.trainer import LogTrainer
from tillwise.models.slate_policy.model import SlateModel
from tillwise.models.slate_policy.q_learning import train
from tillwise.models.slate_policy.settings import SlateSettings
from tillwise.models.slate_policy.simulation.simulator import RandomStream, rollout
from tillwise.models.slate_policy.simulation.world import World
from tillwise.models.slate_policy.slateq import new_agent
from tillwise.models.slate_policy.study import vary_traits

STUDY_RATE = 0.3  # of the learning rate, since the network starts trained


class SlateTrainer(Trainer[SlateDataset, SlateSettings, SlateModel]):
    """Trains, validates and tests in the dataset's world, each on consumers of its own."""

    def validate(self, settings: SlateSettings, objective: str, callbacks: Callbacks) -> Metrics:
        return _measure(self.fit(settings, callbacks), settings, RandomStream.VALIDATION).metrics

    def fit(self, settings: SlateSettings, callbacks: Callbacks) -> SlateModel:
        agent = new_agent(self.dataset.world, settings)
        train(agent, settings.training_steps, RandomStream.TRAINING.rng(settings.seed), callbacks)
        return SlateModel(self.dataset.world, self.dataset.assumptions, settings, weights_of(agent.network))

    def refit(self, settings: SlateSettings, held_out: SlateModel, callbacks: Callbacks) -> SlateModel:
        """Return `held_out`: test episodes are new draws, so no rows were held back."""
        return held_out

    def test(self, settings: SlateSettings, held_out: SlateModel, callbacks: Callbacks) -> Scores:
        return _measure(held_out, settings, RandomStream.TEST)

    def evaluate(self, trained: Trained[SlateSettings, SlateModel], callbacks: Callbacks) -> Evaluation:
        from tillwise.models.slate_policy import report  # fitting alone needs no Matplotlib

        agent, world = trained.held_out.agent, self.dataset.world
        rivals = baselines(world, trained.settings.seed)
        comparison = compare(agent, rivals, callbacks)
        gains = profile_gains(agent, rivals["most_interesting"])
        scores = {name: each.metrics for name, each in comparison.scores.items()}
        replicates = {name: each.replicates for name, each in comparison.scores.items()}
        metrics = scores.pop("model")
        headline = report.headline(metrics["episode_return"], comparison.leads, world)
        sections = report.sections(comparison, gains, trained.study, world)
        return Evaluation(metrics, scores, comparison.episodes, headline, sections, replicates)

    def study_cases(self, settings: SlateSettings) -> list[dict[str, Any]]:
        seeds = settings.study_seeds if settings.world == "shop" else 0  # only shop consumers have traits
        return [{"seed": settings.seed + number} for number in range(seeds)]

    def study(self, settings: SlateSettings, held_out: SlateModel, case: dict[str, Any]) -> pd.DataFrame:
        """Train on and test for each kind of consumer. All share their draws, so differences are paired."""
        seed, fitted = case["seed"], held_out.settings
        slower = fitted.model_copy(update={"learning_rate": fitted.learning_rate * STUDY_RATE})

        def measure(world: World) -> Metrics:
            agent = new_agent(world, slower, held_out.weights)
            train(agent, slower.study_steps, RandomStream.STUDY_TRAINING.rng(seed), Callbacks())
            ours, theirs = (
                rollout(world, policy, slower.study_episodes, RandomStream.STUDY_TEST.rng(seed))
                for policy in (agent, baselines(world, seed)["most_interesting"])
            )
            return ours[list(MEASURES)].mean().to_dict() | {"simple_return": theirs["episode_return"].mean()}

        return vary_traits(held_out.world, measure).assign(seed=seed)


def _measure(model: SlateModel, settings: SlateSettings, stream: RandomStream) -> Scores:
    return score(rollout(model.world, model.agent, settings.test_episodes, stream.rng(settings.seed)))


def trainer_for(dataset: SlateDataset | LogDataset) -> SlateTrainer | LogTrainer:
    return LogTrainer(dataset) if isinstance(dataset, LogDataset) else SlateTrainer(dataset)


TRAINER = trainer_for
