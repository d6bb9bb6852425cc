"""One consumer of the simulator as a Gymnasium environment, for trying other agents."""

from typing import Any

import gymnasium
import numpy as np
import pandas as pd
from gymnasium.spaces import Box, Dict, MultiDiscrete

from tillwise.data.read import read_frame
from tillwise.errors import InputError
from tillwise.models.slate_policy.dataset import EitherDataset
from tillwise.models.slate_policy.fitted.dataset import LogDataset
from tillwise.models.slate_policy.fitted.fitting import fit_world
from tillwise.models.slate_policy.fitted.simulator import FittedSimulator
from tillwise.models.slate_policy.settings import WorldSettings
from tillwise.models.slate_policy.simulation.simulator import Simulate, Simulator
from tillwise.models.slate_policy.spec import CATALOG, EVENTS
from tillwise.settings import check_settings, pick

Seen = dict[str, np.ndarray]


class SlateEnvironment(gymnasium.Env[Any, np.ndarray]):
    """A visit to the world that the settings describe, as in `SlateEnvironment(choice_model="logit")`.

    It takes any of `WorldSettings`, and the tables of training. `remarks` says how those were used.
    With events, the consumer is fitted to them: see `Observation` for what that changes.
    An action lists candidates, top first. Repeats are dropped and unpicked candidates fill the end.
    """

    def __init__(
        self, *, catalog: pd.DataFrame | None = None, events: pd.DataFrame | None = None, **settings: Any
    ) -> None:
        check_settings(settings, [WorldSettings])
        tables = {}
        for table, rows in ((CATALOG, catalog), (EVENTS, events)):
            if isinstance(rows, pd.DataFrame) and len(rows):
                tables[table.name] = read_frame(rows, table.name, table).frame
            elif rows is not None:
                raise InputError(f"{table.name} must be a pandas DataFrame with at least one row.")
        shaping = pick(WorldSettings, settings)
        dataset = EitherDataset.from_tables(tables, shaping)
        self.remarks = dataset.remarks
        self._simulate: Simulate = Simulator
        if isinstance(dataset, LogDataset):
            self.world = fit_world(dataset.events, dataset.given, dataset.conventions, shaping)
            self._simulate, interests = FittedSimulator, len(self.world.shares) + 1
        else:
            self.world, interests = dataset.world, len(dataset.world.topics)

        rules, topics = self.world.rules, len(self.world.topics)
        lowest, candidates = rules.lowest_interest, rules.candidate_count
        self.action_space = MultiDiscrete([candidates] * rules.slate_size)
        self.observation_space = Dict(
            interests=Box(lowest, 1, (interests,), np.float64),
            patience=Box(0, self.world.max_patience, (1,), np.float64),
            topic=MultiDiscrete([topics] * candidates),
            interest=Box(lowest, 1, (candidates,), np.float64),
            price=Box(0, 1, (candidates,), np.float64),
            quality=Box(0, 1, (candidates,), np.float64),
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Seen, dict[str, Any]]:
        """Start a new consumer's visit."""
        super().reset(seed=seed)
        self._simulator = self._simulate(self.world, 1, self.np_random)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[Seen, float, bool, bool, dict[str, Any]]:
        """Show one slate. The info holds each position's clicks, carts, satisfaction, profit and reward."""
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
        by_name = {name: values[0] for name, values in seen._asdict().items() if name != "product"}
        return by_name | {"patience": np.maximum(seen.patience, 0)}
