"""What a policy knows: the observation, and the choice model averaged over the population."""

from functools import partial
from typing import NamedTuple

import numpy as np

from tillwise.models.slate_policy.simulation.choice import (
    DBN,
    PERSISTENCE,
    after_click,
    mean_attraction,
    top_down,
)
from tillwise.models.slate_policy.simulation.simulator import Observation, along
from tillwise.models.slate_policy.simulation.world import World

STATE_TOPICS = 64  # an item always carries its own topic's interest, so the state can stop at the largest
FAINT = 1e-7  # a trace of attraction, so that interest still orders items that nobody would click


class View(NamedTuple):
    """A row for each consumer."""

    state: np.ndarray  # patience as a share of the most, then each topic's interest and attraction
    topic: np.ndarray  # this and the rest are by candidate
    interest: np.ndarray
    price: np.ndarray
    quality: np.ndarray
    attraction: np.ndarray
    cart: np.ndarray  # the chance that a click adds to cart
    onward: np.ndarray  # the chance of examining the next item after this one

    def shown(self, slates: np.ndarray) -> "View":
        return View(self.state, *(along(column, slates) for column in self[1:]))


class Beliefs:
    def __init__(self, world: World) -> None:
        self.rules, self.most_patience = world.rules, world.population.most_patience()
        self.traits, self.shares = world.population.panel()
        self._attraction = partial(
            mean_attraction, self.rules.choice, *world.population.interest_thresholds()
        )
        self.top_down = top_down(self.rules.choice)
        self.state_size = 1 + 2 * min(len(world.topics), STATE_TOPICS)

    def view(self, seen: Observation) -> View:
        interests = np.ascontiguousarray(seen.interests[:, :STATE_TOPICS])
        by_topic = np.minimum(self._attraction(interests), 1)
        state = np.column_stack([seen.patience / self.most_patience, interests, by_topic])
        attraction = np.maximum(self._attraction(seen.interest), FAINT * np.exp(5 * seen.interest))
        cart = self.after_click(seen)[0] if self.rules.is_shop else np.zeros_like(attraction)
        ends_list = attraction * cart if self.rules.choice == DBN else attraction
        onward = (self.shares @ self.traits[:, PERSISTENCE]) * (1 - ends_list)
        return View(state, seen.topic, seen.interest, seen.price, seen.quality, attraction, cart, onward)

    def after_click(self, seen: Observation) -> tuple[np.ndarray, np.ndarray]:
        choice, noise = self.rules.choice, self.rules.satisfaction_noise
        return after_click(choice, noise, self.traits, self.shares, seen.interest, seen.quality)
