"""Steps many consumers at once."""

from typing import NamedTuple

import numpy as np

from tillwise.models.slate_policy.settings import TRAITS
from tillwise.models.slate_policy.simulation.choice import PATIENCE
from tillwise.models.slate_policy.simulation.rules import DRIFT_DRAW, deal, evolution_step, shop_step
from tillwise.models.slate_policy.simulation.world import World


class Observation(NamedTuple):
    """A row for each consumer. Traits are hidden."""

    interests: np.ndarray  # by topic
    patience: np.ndarray
    topic: np.ndarray  # this and the rest are by candidate
    interest: np.ndarray
    price: np.ndarray
    quality: np.ndarray


class Response(NamedTuple):
    """[consumer, position in the slate]"""

    clicks: np.ndarray
    carts: np.ndarray
    satisfaction: np.ndarray
    profit: np.ndarray
    reward: np.ndarray


class Simulator:
    """Every step takes the same draws whatever is shown, so policies with one seed meet the same luck."""

    def __init__(self, world: World, consumers: int, rng: np.random.Generator) -> None:
        self.world, self.rng = world, rng
        self.traits = np.empty((consumers, len(TRAITS)))
        self.interests = np.empty((consumers, len(world.topics)))
        self.patience = np.empty(consumers)
        self.admit(np.arange(consumers))
        self._deal()

    def admit(self, places: np.ndarray) -> None:
        """New consumers take these places."""
        self.traits[places], self.interests[places] = self.world.population.draw(len(places), self.rng)
        self.patience[places] = self.traits[places, PATIENCE]

    def observe(self, places: np.ndarray | None = None) -> Observation:
        places = np.arange(len(self.patience)) if places is None else places
        topic, price, quality = self.world.shelf.take(self.offer[places])
        interests = self.interests[places]
        quality = self.world.rules.visible(quality)
        return Observation(interests, self.patience[places], topic, along(interests, topic), price, quality)

    def step(self, slates: np.ndarray) -> Response:
        """Show each consumer the candidates at these places of their offer, top first."""
        rules = self.world.rules
        shown = self.world.shelf.take(along(self.offer, slates))
        draws = self.rng.random((*slates.shape, DRIFT_DRAW + 1))
        state = self.interests, self.patience
        if rules.is_shop:
            noise = self.rng.normal(0, rules.satisfaction_noise, slates.shape)
            weight = rules.satisfaction_weight
            response = shop_step(rules.choice, weight, *state, self.traits, *shown, draws, noise)
        else:
            response = evolution_step(rules.choice, *state, shown.topic, shown.quality, draws)
        self._deal()
        return Response(*response)

    def _deal(self) -> None:
        draws = self.rng.random((len(self.patience), self.world.rules.candidate_count))
        self.offer = deal(len(self.world.catalog), draws)


def along(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each row's own columns. A flat `take` is several times faster than `take_along_axis`."""
    return values.take(columns + np.arange(0, values.size, values.shape[1])[:, None])
