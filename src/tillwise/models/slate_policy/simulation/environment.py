"""One consumer of the simulator as a Gymnasium environment, for trying other agents."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, MultiDiscrete

from tillwise.models.slate_policy.simulation.simulator import Simulator
from tillwise.models.slate_policy.simulation.world import World

Seen = dict[str, np.ndarray]


class SlateEnvironment(gymnasium.Env[Any, np.ndarray]):
    """An action lists candidates, top first. Repeats are dropped and unpicked candidates fill the end."""

    def __init__(self, world: World) -> None:
        self.world = world
        lowest, candidates = world.rules.lowest_interest, world.rules.candidate_count
        self.action_space = MultiDiscrete([candidates] * world.rules.slate_size)
        self.observation_space = Dict(
            interests=Box(lowest, 1, (len(world.topics),), np.float64),
            patience=Box(0, world.population.most_patience(), (1,), np.float64),
            topic=MultiDiscrete([len(world.topics)] * candidates),
            interest=Box(lowest, 1, (candidates,), np.float64),
            price=Box(0, 1, (candidates,), np.float64),
            quality=Box(0, 1, (candidates,), np.float64),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Seen, dict[str, Any]]:
        super().reset(seed=seed)
        self._simulator = Simulator(self.world, 1, self.np_random)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Seen, float, bool, bool, dict[str, Any]]:
        rules = self.world.rules
        if not self.action_space.contains(np.asarray(action)):
            raise ValueError(f"A slate is {rules.slate_size} numbers from 0 to {rules.candidate_count - 1}.")
        slate = list(dict.fromkeys([*action, *range(rules.slate_size)]))[: rules.slate_size]
        response = self._simulator.step(np.array([slate], dtype=np.int64))
        by_position = {name: values[0] for name, values in response._asdict().items()}
        left = bool(self._simulator.patience[0] <= 0)
        return self._observe(), float(response.reward.sum()), left, False, by_position

    def _observe(self) -> Seen:
        seen = self._simulator.observe()
        by_name = {name: values[0] for name, values in seen._asdict().items()}
        return by_name | {"patience": np.maximum(seen.patience, 0)}
