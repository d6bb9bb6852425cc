"""The simulator against RecSim, what the agent learns in RecSim's kind of world, and scoring speed."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.harness import Measure, Race, run_peer, timed
from tillwise.models.contract import Callbacks
from tillwise.models.slate_policy.dataset import SlateDataset
from tillwise.models.slate_policy.settings import SlateSettings
from tillwise.models.slate_policy.simulation.simulator import Simulator
from tillwise.models.slate_policy.simulation.world import World
from tillwise.models.slate_policy.trainer import SlateTrainer

CANDIDATES, SLATE_SIZE = 20, 4
CONSUMERS, ROUNDS, PEER_STEPS = 1000, 500, 5000
CASES = {"shop": "slate_simulator", "interest_evolution": "slate_simulator_interest_evolution"}


def run() -> Iterator[Race | Measure]:
    peer = run_peer("recsim_steps.py", CANDIDATES, SLATE_SIZE, PEER_STEPS)
    steps = CONSUMERS * ROUNDS
    for name, case in CASES.items():
        world = SlateDataset.from_tables({}, SlateSettings(world=name)).world
        world = replace(world, rules=replace(world.rules, candidate_count=CANDIDATES, slate_size=SLATE_SIZE))
        first_call, _ = timed(lambda world=world: simulate(world, rounds=1), repeats=1)
        seconds, clicked_slates = timed(lambda world=world: simulate(world, ROUNDS))
        if name == "interest_evolution":
            assert abs(clicked_slates - peer["clicked_slates"]) < 0.03, (clicked_slates, peer)
        workload = (
            f"{steps:,} steps of the {name} world with observations and resets, {CANDIDATES} candidates, "
            f"slates of {SLATE_SIZE}, {CONSUMERS:,} consumers at once; peer timed on {PEER_STEPS:,} steps"
        )
        yield Race(case, "RecSim", seconds, peer["seconds"] * steps / PEER_STEPS, workload, first_call)
    yield from learning()
    yield from scoring()


def simulate(world: World, rounds: int) -> float:
    """Step the simulator, and give the share of slates that were clicked."""
    simulator = Simulator(world, CONSUMERS, np.random.default_rng(0))
    slates, clicked = np.tile(np.arange(SLATE_SIZE), (CONSUMERS, 1)), 0
    for _ in range(rounds):
        simulator.observe()
        clicked += np.count_nonzero(simulator.step(slates).clicks.any(axis=1))
        simulator.reset(np.flatnonzero(simulator.patience <= 0))
    return clicked / (rounds * CONSUMERS)


def learning() -> Iterator[Measure]:
    settings = SlateSettings(world="interest_evolution")
    trainer = SlateTrainer(SlateDataset.from_tables({}, settings))
    workload = f"{settings.training_steps:,} steps of interest_evolution"
    seconds, policy = timed(lambda: trainer.fit(settings, Callbacks()), repeats=1)
    episode_return = trainer.test(settings, policy, Callbacks()).metrics["episode_return"]
    yield Measure("slate_training_time", seconds, "s", workload)
    yield Measure("slate_episode_return", episode_return, "watch time", workload)


def scoring() -> Iterator[Measure]:
    settings = SlateSettings(steps=5000)
    policy = SlateTrainer(SlateDataset.from_tables({}, settings)).fit(settings, Callbacks())
    world, rng = policy.world, np.random.default_rng(0)
    for count, products in ((1, 100), (100_000, 100)):
        sessions = pd.DataFrame({f"interest_{topic}": rng.random(count) for topic in world.topics})
        tables = {
            "sessions": sessions.assign(session_id=sessions.index.astype(str)),
            "candidates": world.catalog.sample(products, random_state=0),
        }
        seconds, _ = timed(lambda tables=tables: policy.predict("sessions", tables))
        yield Measure(f"slate_scoring_{count}", seconds, "s", f"{count:,} sessions × {products} candidates")
