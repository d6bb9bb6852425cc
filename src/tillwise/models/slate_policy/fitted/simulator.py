"""Steps consumers of the fitted world, and gives SlateQ its choice model."""

import numpy as np
from scipy.special import logit, softmax

from tillwise.data.state import Arrays
from tillwise.models.slate_policy import _kernels
from tillwise.models.slate_policy.fitted.click_rates import ClickRates
from tillwise.models.slate_policy.fitted.history import SIGNALS
from tillwise.models.slate_policy.fitted.latent_classes import chance
from tillwise.models.slate_policy.fitted.log import CART, CLICK, SHOWN
from tillwise.models.slate_policy.fitted.world import MAX_SLATES, FittedWorld, Moments, going_on
from tillwise.models.slate_policy.settings import TRAITS, SlateSettings, WorldSettings
from tillwise.models.slate_policy.simulation.simulator import (
    Observation,
    Policy,
    Response,
    Simulator,
    gather,
    random_policy,
)
from tillwise.models.slate_policy.simulation.world import DEFAULT_THRESHOLDS
from tillwise.models.slate_policy.slateq import Features, SlateQ, SummedQ
from tillwise.models.slate_policy.slates import Items, top_k

# The traits of the consumer as fitted. A profile moves that consumer by its distance from these.
USUAL = np.array([(WorldSettings().model_dump() | DEFAULT_THRESHOLDS)[name] for name in TRAITS])
EXPLORING_CLICKS = 5


def interest_lift(interest: np.ndarray) -> np.ndarray:
    """Give what a stated interest adds to the log odds of a click: nothing at 0.5."""
    return logit(np.clip(interest, 0.01, 0.99))


class FittedSimulator(Simulator):
    """Consumers as they were fitted. They may be all of one `kind`, or moved by the world's `profiles`."""

    world: FittedWorld

    def __init__(
        self,
        world: FittedWorld,
        consumers: int,
        rng: np.random.Generator,
        kind: int | None = None,
        profiles: bool = False,
    ) -> None:
        self.shares = world.shares if kind is None else np.eye(len(world.shares))[kind]
        self.profiles = profiles
        self.kind, self.slates, self.events = np.zeros((3, consumers), np.int64)
        self.evidence = np.zeros((consumers, len(world.shares)))
        room = EXPLORING_CLICKS + MAX_SLATES * 3 * world.rules.slate_size
        self.act, self.seen = np.zeros((2, consumers, room), np.int64)
        super().__init__(world, consumers, rng)

    def reset(self, rows: np.ndarray) -> None:
        self.traits[rows] = USUAL
        if self.profiles:
            super().reset(rows)
        self.kind[rows] = self.rng.choice(len(self.shares), len(rows), p=self.shares)
        self.slates[rows], self.events[rows], self.evidence[rows] = 0, 0, np.log(self.world.shares)
        self.patience[rows] = 1  # or 0, once the consumer has left

    def explore(self, rows: np.ndarray) -> None:
        """Give these new consumers a few earlier clicks and slates."""
        self.act[rows, :EXPLORING_CLICKS] = CLICK
        shape = len(rows), EXPLORING_CLICKS
        self.seen[rows, :EXPLORING_CLICKS] = self.rng.integers(len(self.world.catalog), size=shape)
        self.events[rows], self.slates[rows] = self.rng.integers(EXPLORING_CLICKS + 1, size=(2, len(rows)))

    def observe(self, rows: np.ndarray | None = None) -> Observation:
        rows, world = np.arange(len(self.patience)) if rows is None else rows, self.world
        product = self.candidates[rows]
        return world.observe(world.attributes, self._moments(rows), product, world.products.price[product])

    def step(self, slates: np.ndarray) -> Response:
        world, rows = self.world, np.flatnonzero(self.patience > 0)
        click_draw, cart_draw, stay_draw = self.rng.random((3, *slates.shape))[:, rows]
        product, own = gather(self.candidates, slates)[rows], (self.kind[rows], np.arange(len(rows)))
        design, shape = world.offer(world.attributes, self._moments(rows), product), (-1, *product.shape)
        click, cart = (design.utility(each).reshape(shape) for each in (world.click, world.cart))
        examined = world.examined(np.arange(slates.shape[1]))

        _, enjoyment, _, fussiness, _, _ = (self.traits[rows] - USUAL).T / _kernels.SOFTNESS
        clicks = click_draw < self._click_chance(rows, product, click[own], examined)
        carts = clicks & (cart_draw < chance(cart[own] - fussiness[:, None]))
        stay = going_on(self.slates[rows], clicks.any(axis=1), carts.any(axis=1)).utility(world.go_on)[own]
        stay += enjoyment * clicks.any(axis=1) + np.log(self.traits[rows] / USUAL)[:, _kernels.PATIENCE]

        yes = examined * chance(click)
        self.evidence[rows] += np.log(np.where(clicks, yes, 1 - yes)).sum(axis=2).T
        for act, happened in ((SHOWN, np.ones_like(clicks)), (CLICK, clicks), (CART, carts)):
            self._remember(rows, act, product, happened)
        self.slates[rows] += 1
        self.patience[rows] = (stay_draw[:, 0] < chance(stay)) & (self.slates[rows] < MAX_SLATES)
        self._draw_candidates()

        price, response = world.products.price[product], np.zeros((len(Response._fields), *slates.shape))
        satisfaction, profit = (_kernels.click_profit.py_func(each, carts) for each in (1.0, price))
        response[:, rows] = clicks * np.stack(
            [clicks, carts, satisfaction, profit, world.reward(price, carts)]
        )
        return Response(*response)

    def _click_chance(
        self, rows: np.ndarray, product: np.ndarray, utility: np.ndarray, examined: np.ndarray
    ) -> np.ndarray:
        """Give each shown product's chance of a click, as the consumer's profile moves it."""
        if self.profiles:
            world = self.world
            rationality, _, threshold, _, persistence, _ = self.traits[rows].T[..., None]
            # The more rational go by a product's own merit: what it draws beyond its topic and price.
            plain = world.design(world.attributes, product.ravel(), np.zeros((product.size, len(SIGNALS))))
            merit = (world.shares @ world.click[:, plain.effects[-1]]).reshape(product.shape)
            utility = utility + merit * (rationality / USUAL[_kernels.RATIONALITY] - 1)
            utility += interest_lift(gather(self.interests[rows], world.attributes.topic[product]))
            utility -= (threshold - USUAL[_kernels.INTEREST_THRESHOLD]) / _kernels.SOFTNESS
            further = (persistence / USUAL[_kernels.PERSISTENCE]) ** np.arange(len(examined))
            examined = np.minimum(examined * further, 1)
        return examined * chance(utility)

    def _remember(self, rows: np.ndarray, act: int, product: np.ndarray, happened: np.ndarray) -> None:
        who, _ = np.nonzero(happened)
        at = rows[who], self.events[rows[who]] + happened.cumsum(axis=1)[happened] - 1
        self.act[at], self.seen[at] = act, product[happened]
        self.events[rows] += happened.sum(axis=1)

    def _moments(self, rows: np.ndarray) -> Moments:
        start, belief = rows * self.act.shape[1], softmax(self.evidence[rows], axis=1)
        patience = self.world.patience(belief, self.slates[rows]) * self.patience[rows]
        return Moments(
            self.act.ravel(), self.seen.ravel(), start, start + self.events[rows], belief, patience
        )


class PositionBasedChoice:
    """The fitted source of P(i | s, A), in which an item's click does not depend on its neighbours."""

    def __init__(self, world: FittedWorld) -> None:
        self.world = world
        self.state_size, self.topics = 2 + len(world.shares), 0

    def features(self, seen: Observation) -> Features:
        state = np.column_stack([seen.patience / self.world.max_patience, seen.interests])
        # Going on does not depend on the topic clicked, so a value for each topic would be noise.
        no_topic, attraction, cart = np.zeros_like(seen.topic), seen.interest, seen.quality
        return Features(state, no_topic, attraction, seen.price, cart, attraction, cart, np.ones_like(cart))

    def best_slates(self, builder: str, items: Items, size: int) -> np.ndarray:
        """Rank by attraction × advantage, which is what every builder comes to under this model."""
        return top_k(items.attraction * items.advantage, size)

    def advantage(self, slate: Items) -> np.ndarray:
        return (slate.attraction * slate.advantage) @ self.world.examined(np.arange(slate.advantage.shape[1]))


class FittedSlateQ(SlateQ):
    """SlateQ that takes a click's own reward from the fitted world, and learns what it adds to the rest."""

    world: FittedWorld

    def _click_reward(self, features: Features, learned: np.ndarray) -> np.ndarray:
        return self.world.reward(features.price, features.cart)


def fitted_agent(world: FittedWorld, settings: SlateSettings, weights: Arrays | None = None) -> SlateQ:
    variant = SummedQ if settings.variant == "paper" else FittedSlateQ
    return variant(world, PositionBasedChoice(world), settings, weights)


def baselines(world: FittedWorld, rates: ClickRates, seed: int) -> dict[str, Policy]:
    """Make the policies that do not plan. `myopic` shows the best slate for this step alone."""
    size = world.rules.slate_size
    return {
        "random": random_policy(world.rules, seed),
        "click_rate": lambda seen: top_k(rates.score(np.asarray(seen.product)), size),
        "most_interesting": lambda seen: top_k(seen.interest, size),
        "myopic": lambda seen: top_k(seen.interest * world.reward(seen.price, seen.quality), size),
    }
