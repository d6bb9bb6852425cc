"""SlateQ: learns a value for each item, and values a slate from those of its items.

Ie et al., "SlateQ: A Tractable Decomposition for Reinforcement Learning with Recommendation Sets"
(IJCAI 2019), as Chen and Zhao (2023) use it in their section 2.2. The equation numbers are Chen and Zhao's.

    Q(s, A) = Σ_{i∈A} P(i | s, A) Q(s, i)          (5)

`SlateQ` counts no click as one of the choices, with the rest of the probability, which gives

    Q(s, A) = Q(s, no click) + Σ_{i∈A} P(i | s, A) (Q(s, i) − Q(s, no click))

`SummedQ` is Chen and Zhao's own variant:

    score_i = interest_i Q(s, i)                   (4), of which A is the top k
    R = Σ_{i∈A} r_i                                (6)
    Q(s, A) = Σ_{i∈A} Q(s, i)                      (7)
"""

from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from tillwise.data.state import Arrays
from tillwise.models.networks import seeded, with_weights
from tillwise.models.slate_policy import _kernels
from tillwise.models.slate_policy.settings import SlateSettings
from tillwise.models.slate_policy.simulation.simulator import Observation, gather
from tillwise.models.slate_policy.simulation.world import World
from tillwise.models.slate_policy.slates import Items, build_slates, slate_advantage, top_k

STATE_TOPICS = 64  # an item always carries its own topic's interest, so the state can stop at the largest
TRACE = 1e-7  # of attraction, so that interest still orders items that nobody would click


class Features(NamedTuple):
    """An observation with what the choice model makes of it. A row for each consumer."""

    state: np.ndarray  # patience as a share of the highest, then each topic's interest and attraction
    topic: np.ndarray  # this and the rest are by candidate
    interest: np.ndarray
    price: np.ndarray
    quality: np.ndarray
    attraction: np.ndarray
    cart: np.ndarray  # the chance that a click adds to cart
    continuation: np.ndarray  # the chance of examining the next item after this one

    def shown(self, slates: np.ndarray) -> "Features":
        return Features(self.state, *(gather(column, slates) for column in self[1:]))


class ChoiceModel(Protocol):
    """The source of P(i | s, A)."""

    state_size: int
    topics: int  # that have values of their own

    def features(self, seen: Observation) -> Features: ...

    def best_slates(self, builder: str, items: Items, size: int) -> np.ndarray: ...

    def advantage(self, slate: Items) -> np.ndarray:
        """Sum P(i | s, A) × the advantage of i."""


class AssumedChoice:
    """The choice model of a world with assumed rules, averaged over the consumers' hidden traits."""

    def __init__(self, world: World) -> None:
        self.rules, self.max_patience = world.rules, world.max_patience
        self.traits, self.shares = world.population.latin_hypercube()
        thresholds = world.population.interest_thresholds()
        self._attraction = partial(_kernels.mean_attraction, self.rules.choice, *thresholds)
        self.top_down = _kernels.top_down(self.rules.choice)
        self.state_size, self.topics = 1 + 2 * min(len(world.topics), STATE_TOPICS), len(world.topics)

    def features(self, seen: Observation) -> Features:
        interests = np.ascontiguousarray(seen.interests[:, :STATE_TOPICS])
        by_topic = np.minimum(self._attraction(interests), 1)
        state = np.column_stack([seen.patience / self.max_patience, interests, by_topic])
        attraction = np.maximum(self._attraction(seen.interest), TRACE * np.exp(5 * seen.interest))
        cart = self.after_click(seen)[0] if self.rules.is_shop else np.zeros_like(attraction)
        ends_list = attraction * cart if self.rules.choice == _kernels.DBN else attraction
        continuation = (self.shares @ self.traits[:, _kernels.PERSISTENCE]) * (1 - ends_list)
        candidates = seen.topic, seen.interest, seen.price, seen.quality
        return Features(state, *candidates, attraction, cart, continuation)

    def best_slates(self, builder: str, items: Items, size: int) -> np.ndarray:
        return build_slates(builder, items, size, self.top_down)

    def advantage(self, slate: Items) -> np.ndarray:
        return slate_advantage(slate, self.top_down)

    def after_click(self, seen: Observation) -> tuple[np.ndarray, np.ndarray]:
        """Give each candidate's chance of a cart add, and its mean satisfaction, if it is clicked."""
        choice, noise = self.rules.choice, self.rules.satisfaction_noise
        return _kernels.after_click(choice, noise, self.traits, self.shares, seen.interest, seen.quality)


class QValues(NamedTuple):
    """The parts of Q(s, i) = no_click + reward + future."""

    no_click: Tensor  # by consumer
    reward: Tensor  # by item: what a click earns at once
    future: Tensor  # by item: what a click adds to the rest of the visit


class QNetwork(nn.Module):
    """The network of `QValues`. Items differ by a hundredth of `no_click`, so they have their own layers."""

    def __init__(self, state_size: int, topics: int, width: int, max_patience: float) -> None:
        super().__init__()
        self.max_patience = max_patience
        self.no_click = nn.Sequential(nn.Linear(state_size, width), _head(width))
        self.state = nn.Linear(state_size, width)
        self.item = nn.Linear(4, width, bias=False)
        # The last row is for topics unknown in training, and stays zero.
        self.topic = nn.Embedding.from_pretrained(torch.zeros(topics + 1, width), freeze=False)
        self.click = _head(width)

    def forward(self, features: Features) -> QValues:
        state = self.tensor(features.state)
        items = np.stack([features.interest, features.price, features.quality, features.cart], axis=-1)
        hidden = self.item(self.tensor(items) * 2 - 1)
        hidden += self.topic(torch.from_numpy(features.topic))
        hidden += self.state(state)[:, None]
        # A visit's worth is nearly in proportion to the patience left, so learn the rate.
        rate, offset = self.no_click(state).unbind(-1)
        return QValues(rate * state[:, 0] * self.max_patience + offset, *self.click(hidden).unbind(-1))

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, dtype=self.item.weight.dtype)


def _head(width: int) -> nn.Sequential:
    last = nn.Linear(width, 2)
    nn.init.zeros_(last.weight)
    nn.init.zeros_(last.bias)
    return nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU(inplace=True), last)


class SlateQ:
    """The agent, which values a slate by its choice probabilities. Called, it is a `Policy`."""

    def __init__(
        self, world: World, choice_model: ChoiceModel, settings: SlateSettings, weights: Arrays | None
    ) -> None:
        self.world, self.choice_model, self.settings = world, choice_model, settings
        sizes = choice_model.state_size, choice_model.topics, settings.hidden_size
        build = partial(QNetwork, *sizes, world.max_patience)
        with seeded(settings.seed):
            self.network = with_weights(build, weights) if weights else build()

    def __call__(self, seen: Observation) -> np.ndarray:
        return self.plan(self.choice_model.features(seen))[0]

    @torch.inference_mode()
    def plan(self, features: Features, slates: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Give the best slates, or else those given, and their values Q(s, A)."""
        no_click, reward, future = (values.numpy() for values in self.network(features))
        reward = self._click_reward(features, reward)
        # Rounding lets equal products tie, whatever their place in a matrix product.
        items = Items((reward + future).round(9), features.attraction, features.continuation)
        if slates is None:
            slates = self._choose(features, no_click, items)
        return slates, no_click + self._advantage(items.take(slates))

    def _click_reward(self, features: Features, learned: np.ndarray) -> np.ndarray:
        return learned

    def _choose(self, features: Features, no_click: np.ndarray, items: Items) -> np.ndarray:
        return self.choice_model.best_slates(self.settings.builder, items, self.world.rules.slate_size)

    def _advantage(self, slate: Items) -> np.ndarray:
        return self.choice_model.advantage(slate)  # (5)

    def loss(self, shown: QValues, clicks: Tensor, rewards: Tensor, next_value: Tensor) -> Tensor:
        """Regress each click on its own reward, and a slate's clicks together on what comes next."""
        now = (clicks * (shown.reward - rewards) ** 2).sum(1)
        future = (shown.no_click + (clicks * shown.future).sum(1) - next_value) ** 2
        return (now + future).mean()


class SummedQ(SlateQ):
    """The paper's variant, in which every item counts, clicked or not, and holds 1/k of `no_click`."""

    def _choose(self, features: Features, no_click: np.ndarray, items: Items) -> np.ndarray:
        size = self.world.rules.slate_size
        return top_k(features.interest * (no_click[:, None] / size + items.advantage), size)  # (4)

    def _advantage(self, slate: Items) -> np.ndarray:
        return slate.advantage.sum(axis=1)  # (7)

    def loss(self, shown: QValues, clicks: Tensor, rewards: Tensor, next_value: Tensor) -> Tensor:
        """Regress the sum on the slate's target. Giving each item the whole next ΣQ would diverge."""
        total = shown.no_click + (shown.reward + shown.future).sum(1)  # (7)
        return ((total - rewards.sum(1) - next_value) ** 2).mean()  # (6)


def new_agent(world: World, settings: SlateSettings, weights: Arrays | None = None) -> SlateQ:
    """Make an agent of the settings' variant, which is untrained if it is given no weights."""
    return (SummedQ if settings.variant == "paper" else SlateQ)(
        world, AssumedChoice(world), settings, weights
    )
