"""Trains the agent in a simulator: show slates, remember them, and learn from a replayed batch."""

from copy import copy, deepcopy
from typing import NamedTuple

import numpy as np
import torch

from tillwise.errors import NonFiniteError
from tillwise.models.contract import Callbacks
from tillwise.models.slate_policy.simulation.simulator import Simulate, Simulator, random_slates
from tillwise.models.slate_policy.slateq import Features, SlateQ

CONSUMERS = 128  # stepped together, with one update for each such round
EXPLORING_STARTS = 0.25  # the share who arrive in any state, as scored sessions may
CURVE_POINTS = 25
MAX_REPLAY_BYTES = 2**29


def train(
    agent: SlateQ, steps: int, rng: np.random.Generator, callbacks: Callbacks, simulate: Simulate = Simulator
) -> None:
    """Train the agent in place on `steps` slates, by Q-learning or SARSA with a soft target network."""
    settings, rounds = agent.settings, steps // CONSUMERS
    target = copy(agent)
    target.network = deepcopy(agent.network)
    weights, target_weights = list(agent.network.parameters()), list(target.network.parameters())
    optimiser = torch.optim.Adam(weights, fused=True)
    simulator = simulate(agent.world, CONSUMERS, rng)
    _reset(simulator, np.arange(CONSUMERS))
    replay = ReplayBuffer(settings.replay_size, _act(agent, simulator))

    for number in range(1, rounds):
        replay.add(_act(agent, simulator))

        batch, following = replay.sample(settings.batch_size, rng)
        next_slates = following.slates if settings.update == "sarsa" else None
        _, next_value = target.plan(following.features, next_slates)
        outcome = batch.clicks, batch.rewards, settings.discount * batch.stayed * next_value
        shown = agent.network(batch.features.shown(batch.slates))
        loss = agent.loss(shown, *map(agent.network.tensor, outcome))
        if not loss.isfinite():
            raise NonFiniteError("The Q values diverged. Lower learning_rate or target_rate.")

        optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 - number / rounds)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        with torch.no_grad():
            for follower, leader in zip(target_weights, weights, strict=True):
                follower.lerp_(leader, settings.target_rate)

        if (rounds - 1 - number) % max(1, rounds // CURVE_POINTS) == 0:
            callbacks.progress("Showing slates", (number + 1) * CONSUMERS, rounds * CONSUMERS)
            curve = {"loss": loss.item(), "slate_value": float(next_value.mean())}
            callbacks.curve(number * CONSUMERS, curve)


class Transition(NamedTuple):
    """One slate for each consumer, and what came of it."""

    features: Features
    slates: np.ndarray
    clicks: np.ndarray
    rewards: np.ndarray
    stayed: np.ndarray


def _act(agent: SlateQ, simulator: Simulator) -> Transition:
    """Show every consumer an ε-greedy slate, and replace those who leave."""
    rules, rng = agent.world.rules, simulator.rng
    features = agent.choice_model.features(simulator.observe())
    slates, _ = agent.plan(features)
    exploring = rng.random(len(slates)) < agent.settings.exploration
    slates[exploring] = random_slates(int(exploring.sum()), rules, rng)
    response = simulator.step(slates)
    stayed = simulator.patience > 0
    _reset(simulator, np.flatnonzero(~stayed))
    return Transition(features, slates, response.clicks, response.reward, stayed)


def _reset(simulator: Simulator, rows: np.ndarray) -> None:
    """Put new consumers in these rows, some of them with exploring starts."""
    simulator.reset(rows)
    simulator.explore(rows[simulator.rng.random(len(rows)) < EXPLORING_STARTS])


class ReplayBuffer:
    """A ring of recent rounds. A transition is followed by the same consumer's row, one round on."""

    def __init__(self, capacity: int, first: Transition) -> None:
        arrays = [*first.features, *first[1:]]
        narrow = [array.astype(np.float32) if array.dtype.kind == "f" else array for array in arrays]
        self.consumers, self.written = len(first.slates), 0
        rounds = min(capacity // self.consumers, MAX_REPLAY_BYTES // sum(array.nbytes for array in narrow))
        self.capacity = max(2, rounds) * self.consumers
        self.columns = [np.empty((self.capacity, *array.shape[1:]), array.dtype) for array in narrow]
        self.add(first)

    def add(self, transition: Transition) -> None:
        start = self.written % self.capacity
        for column, array in zip(self.columns, [*transition.features, *transition[1:]], strict=True):
            column[start : start + self.consumers] = array
        self.written += self.consumers

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Transition, Transition]:
        """Draw transitions, with those that followed them. It needs two rounds."""
        rows = rng.integers(max(0, self.written - self.capacity), self.written - self.consumers, count)
        return self._take(rows), self._take(rows + self.consumers)

    def _take(self, rows: np.ndarray) -> Transition:
        rows = rows % self.capacity
        arrays, split = [column.take(rows, axis=0) for column in self.columns], len(Features._fields)
        return Transition(Features(*arrays[:split]), *arrays[split:])
