"""Fits the world to a log's earlier sessions, plans in it, and tests on the later ones."""

from functools import partial

import pandas as pd

from tillwise.models.contract import Callbacks, Evaluation, Metrics, Scores, Trained, Trainer
from tillwise.models.networks import weights_of
from tillwise.models.slate_policy.evaluation import Gain, compare, gain, profile_gains
from tillwise.models.slate_policy.fitted.click_rates import ClickRates
from tillwise.models.slate_policy.fitted.dataset import TEST, TRAINING, VALIDATION, LogDataset
from tillwise.models.slate_policy.fitted.evaluation import Evidence, scores_of
from tillwise.models.slate_policy.fitted.fitting import fit_world
from tillwise.models.slate_policy.fitted.log import Log
from tillwise.models.slate_policy.fitted.model import FittedModel
from tillwise.models.slate_policy.fitted.replay import Replay
from tillwise.models.slate_policy.fitted.simulator import FittedSimulator, baselines, fitted_agent
from tillwise.models.slate_policy.fitted.world import FittedWorld
from tillwise.models.slate_policy.q_learning import train
from tillwise.models.slate_policy.settings import SlateSettings, WorldSettings
from tillwise.models.slate_policy.simulation.simulator import Policy, RandomStream
from tillwise.settings import pick


class LogTrainer(Trainer[LogDataset, SlateSettings, FittedModel]):
    """A model sees the splits before the one that it is measured on."""

    def __init__(self, dataset: LogDataset) -> None:
        super().__init__(dataset)
        self._worlds: dict[tuple[int, str], FittedWorld] = {}  # the trials of a sweep share one

    def validate(self, settings: SlateSettings, objective: str, callbacks: Callbacks) -> Metrics:
        return self._replayed(self._fit(TRAINING, settings, callbacks), VALIDATION).metrics

    def fit(self, settings: SlateSettings, callbacks: Callbacks) -> FittedModel:
        return self._fit(VALIDATION, settings, callbacks)

    def refit(self, settings: SlateSettings, held_out: FittedModel, callbacks: Callbacks) -> FittedModel:
        return self.fit_all(settings, callbacks)

    def fit_all(self, settings: SlateSettings, callbacks: Callbacks) -> FittedModel:
        return self._fit(TEST, settings, callbacks)

    def test(self, settings: SlateSettings, held_out: FittedModel, callbacks: Callbacks) -> Scores:
        return self._replayed(held_out, TEST)

    def evaluate(self, trained: Trained[SlateSettings, FittedModel], callbacks: Callbacks) -> Evaluation:
        from tillwise.models.slate_policy.fitted import report  # fitting alone needs no Matplotlib

        model, rates = trained.held_out, self.click_rates(trained.held_out)
        callbacks.progress("Replaying held-out sessions", 0, 1)
        evidence = Evidence.of(Replay(model, self.dataset.of(TEST)), rates)
        rivals = baselines(model.world, rates, trained.settings.seed)
        simulated = compare(model.agent, rivals, callbacks, FittedSimulator)
        gains = _gains(model, rivals["click_rate"])

        metrics: dict[str, Metrics] = {}
        replicates: dict[str, dict[str, list[float]]] = {}
        replayed = {name: scores_of(own) for name, own in evidence.estimates.items()}
        for name, scores in [*replayed.items(), *simulated.scores.items()]:
            metrics.setdefault(name, {}).update(scores.metrics)
            replicates.setdefault(name, {}).update(scores.replicates)
        return Evaluation(
            metrics.pop("model"),
            metrics,
            pd.concat([evidence.clicks, simulated.episodes], ignore_index=True),
            report.headline(evidence, self.dataset.by_time),
            report.sections(evidence, model.world, simulated, gains),
            replicates,
            evidence.checks(),
        )

    def click_rates(self, held_out: FittedModel) -> ClickRates:
        """Fit the baseline to the sessions that this model learned from."""
        world, events = held_out.world, self.dataset.up_to(VALIDATION)
        offers = Log.of(events, held_out.identify(events)[1][0], world.conventions).choices()
        rivals = None if world.conventions.has_impressions else world.rules.candidate_count - 1
        return ClickRates.of(offers, len(world.catalog), rivals)

    def _fit(self, last: int, settings: SlateSettings, callbacks: Callbacks) -> FittedModel:
        """Learn from the splits up to `last`."""
        dataset, shaping = self.dataset, pick(WorldSettings, settings.model_dump())
        if (key := (last, shaping.model_dump_json())) not in self._worlds:
            callbacks.progress("Fitting the consumer", 0, 1)
            self._worlds[key] = fit_world(dataset.up_to(last), dataset.given, dataset.conventions, shaping)
        agent = fitted_agent(self._worlds[key], settings)
        rng = RandomStream.TRAINING.rng(settings.seed)
        train(agent, settings.training_steps, rng, callbacks, FittedSimulator)
        return FittedModel(self._worlds[key], settings, weights_of(agent.network))

    def _replayed(self, model: FittedModel, split: int) -> Scores:
        replay = Replay(model, self.dataset.of(split))
        return scores_of(replay.scores(replay.clicks(replay.served)))


def _gains(model: FittedModel, simple: Policy) -> list[Gain]:
    """Simulate the gain over the simple policy for each kind that was found, and each of the user's own."""
    world, agent = model.world, model.agent
    found = [
        gain(f"Kind {kind + 1}", share, world, agent, simple, partial(FittedSimulator, kind=kind))
        for kind, share in enumerate(world.shares)
    ]
    return found + profile_gains(agent, simple, partial(FittedSimulator, profiles=True))
