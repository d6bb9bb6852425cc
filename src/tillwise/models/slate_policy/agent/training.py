"""The training loop: show slates, remember them, and learn from a replayed batch."""

from copy import copy, deepcopy

import numpy as np
import torch

from tillwise.errors import NonFiniteError
from tillwise.models.contract import Context
from tillwise.models.slate_policy.agent.replay import Replay, Turn
from tillwise.models.slate_policy.agent.slateq import SlateQ
from tillwise.models.slate_policy.baselines import random_slates
from tillwise.models.slate_policy.simulation.simulator import Simulator

CONSUMERS = 128  # stepped together, with one update for each such round
STRANGERS = 0.25  # the share who arrive with any interests and patience, as scored sessions may
REPORTS = 25


def train(agent: SlateQ, steps: int, rng: np.random.Generator, context: Context) -> None:
    settings, rounds = agent.settings, steps // CONSUMERS
    target = copy(agent)
    target.network = deepcopy(agent.network)
    weights, target_weights = list(agent.network.parameters()), list(target.network.parameters())
    optimiser = torch.optim.Adam(weights, fused=True)
    simulator, replay = Simulator(agent.world, CONSUMERS, rng), Replay(settings.replay_size)
    _admit(simulator, np.arange(CONSUMERS))
    replay.add(_act(agent, simulator))

    for number in range(1, rounds):
        replay.add(_act(agent, simulator))

        turn, successor = replay.sample(settings.batch_size, rng)
        _, next_value = target.plan(successor.view, successor.slates if settings.update == "sarsa" else None)
        outcome = turn.clicks, turn.rewards, settings.discount * turn.stayed * next_value
        loss = agent.loss(agent.network(turn.view.shown(turn.slates)), *map(agent.network.tensor, outcome))
        if not loss.isfinite():
            raise NonFiniteError("The Q values diverged. Lower learning_rate or target_rate.")

        optimiser.param_groups[0]["lr"] = settings.learning_rate * (1 - number / rounds)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        with torch.no_grad():
            for follower, leader in zip(target_weights, weights, strict=True):
                follower.lerp_(leader, settings.target_rate)

        if (rounds - 1 - number) % max(1, rounds // REPORTS) == 0:
            context.progress("Showing slates", (number + 1) * CONSUMERS, rounds * CONSUMERS)
            context.curve(number * CONSUMERS, {"loss": loss.item(), "slate_value": float(next_value.mean())})


def _act(agent: SlateQ, simulator: Simulator) -> Turn:
    rules, rng = agent.world.rules, simulator.rng
    view = agent.beliefs.view(simulator.observe())
    slates, _ = agent.plan(view)
    exploring = rng.random(len(slates)) < agent.settings.exploration
    slates[exploring] = random_slates(int(exploring.sum()), rules, rng)
    response = simulator.step(slates)
    stayed = simulator.patience > 0
    _admit(simulator, np.flatnonzero(~stayed))
    return Turn(view, slates, response.clicks, response.reward, stayed)


def _admit(simulator: Simulator, places: np.ndarray) -> None:
    world, rng = simulator.world, simulator.rng
    simulator.admit(places)
    strangers = places[rng.random(len(places)) < STRANGERS]
    shape = len(strangers), len(world.topics)
    simulator.interests[strangers] = rng.uniform(world.rules.lowest_interest, 1, shape)
    simulator.patience[strangers] = world.population.most_patience() * (1 - rng.random(len(strangers)))
