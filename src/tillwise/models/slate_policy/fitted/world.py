"""The world that is fitted to a click log: who visits, what they click and add to cart, and when they leave.

    P(click) = examination(position) × attraction
    logit attraction = appeal(kind, product) + weights · signals from the session's past
    appeal = intercept + price, quality, topic and product effects

The chance that a click adds to cart has the form of attraction. The chance of going on to another slate
depends on the kind of consumer, the slates so far, and whether this one drew a click or a cart add.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from tillwise.data.state import Stored
from tillwise.models.slate_policy import _kernels
from tillwise.models.slate_policy.fitted import latent_classes
from tillwise.models.slate_policy.fitted.history import (
    FOLLOWS,
    OPENED_SO_FAR,
    SIGNALS,
    Attributes,
    Transitions,
    recall,
)
from tillwise.models.slate_policy.fitted.latent_classes import Design, chance
from tillwise.models.slate_policy.fitted.log import CART, SHOWN, Choices, Conventions, Log
from tillwise.models.slate_policy.simulation.simulator import Observation
from tillwise.models.slate_policy.simulation.world import World

COVARIATES = ("intercept", "price", "quality", "popularity")  # before `SIGNALS`
MAX_APPEALS = 20_000  # the commonest products have an effect of their own, and the rest share one
USUAL_INTEREST = 0.5  # a stated interest that leaves a topic's appeal as it was fitted
MAX_SLATES = 50  # of a simulated visit


class Moments(NamedTuple):
    """Points in sessions at which a slate is wanted. Each has the events from `start` up to `stop`."""

    act: np.ndarray  # this and the next are by event
    seen: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    belief: np.ndarray  # [moment, kind]
    patience: np.ndarray

    def take(self, rows: np.ndarray) -> "Moments":
        return Moments(self.act, self.seen, *(column[rows] for column in self[2:]))


@dataclass(frozen=True)
class Shelf(World):
    """A world's products, as the consumer's logits see them."""

    conventions: Conventions
    price_bands: tuple[float, ...]  # the prices that divide topics, where bands stand for them
    has_prices: bool  # without any, every product costs 1
    usual_length: float  # of a logged slate
    popularity: np.ndarray  # see `Attributes`
    transitions: Annotated[Transitions, Stored(prefix="transitions_")]

    @cached_property
    def attributes(self) -> Attributes:
        return self.describe(self.catalog, self.products.topic)._replace(popularity=self.popularity)

    @cached_property
    def topic_index(self) -> pd.Index:
        return pd.Index(self.topics)

    @cached_property
    def usual_price(self) -> float:
        return float(self.catalog["price"].median())

    def describe(self, products: pd.DataFrame, topic: np.ndarray) -> Attributes:
        """Centre products' prices and qualities. A blank is taken as usual."""
        price, quality = products["price"].to_numpy() / self.usual_price, products["quality"].to_numpy()
        price = np.log(np.where(price > 0, price, 1)).clip(-4, 4) * self.has_prices
        return Attributes(
            topic, price, np.nan_to_num(quality - self.catalog["quality"].mean()), np.zeros(len(topic))
        )

    @cached_property
    def groups(self) -> np.ndarray:
        """The group of each coefficient. The last topic and the last product stand for all others."""
        shared = len(COVARIATES) - 2 + len(SIGNALS)
        counts = 1, 1, shared, len(self.topics) + 1, min(len(self.catalog), MAX_APPEALS) + 1
        return np.repeat(np.arange(latent_classes.PRODUCT + 1), counts)

    def design(self, known: Attributes, product: np.ndarray, signals: np.ndarray) -> Design:
        """Lay out the logit of a click, or of a cart add, for these products."""
        own = np.broadcast_arrays(
            1.0, known.price[product], known.quality[product], known.popularity[product]
        )
        topic_at = len(COVARIATES) + len(SIGNALS)
        topic = topic_at + np.minimum(known.topic[product], len(self.topics))
        appeal = np.minimum(topic_at + len(self.topics) + 1 + product, len(self.groups) - 1)
        return Design(np.column_stack([*own, signals]), (topic, appeal))

    def logged_design(self, known: Attributes, log: Log, choices: Choices, fitting: bool = False) -> Design:
        """Lay out logged choices, each with what was known as its slate was shown."""
        session = log.session[choices.moment]
        past = log.act, log.product, log.starts(session), choices.moment
        signals, last = recall(*past, choices.product, known.topic, known.price)
        own = self.transitions.made_by(log, session, last, choices.product) if fitting else 0
        signals[:, FOLLOWS] = self.transitions.lift(last, choices.product, own)
        return self.design(known, choices.product, signals)


def going_on(slates: np.ndarray, clicked: np.ndarray | bool, carted: np.ndarray | bool) -> Design:
    """Lay out the logit of seeing another slate, after one that had `slates` before it."""
    return Design(np.column_stack(np.broadcast_arrays(1.0, np.log1p(slates), clicked, carted)))


@dataclass(frozen=True)
class FittedWorld(Shelf):
    """The products with the consumer. `population` holds the user's own profiles, for the report alone."""

    shares: np.ndarray  # by kind, largest first
    examination: np.ndarray  # by position
    position_covariance: np.ndarray  # of its logarithms
    click: np.ndarray  # this and the next two are coefficients, as [kind, coefficient]
    cart: np.ndarray
    go_on: np.ndarray
    kinds: pd.DataFrame  # what each kind did in the log

    @property
    def max_patience(self) -> float:
        return MAX_SLATES / 5

    def examined(self, position: np.ndarray) -> np.ndarray:
        return self.examination.take(position, mode="clip")

    def appeal(self, known: Attributes, product: np.ndarray) -> np.ndarray:
        """Give the log odds that a new visitor clicks an examined product, as [kind, product]."""
        return self.design(known, product, np.zeros((len(product), len(SIGNALS)))).utility(self.click)

    @cached_property
    def _log_total_appeal(self) -> np.ndarray:
        return logsumexp(self.appeal(self.attributes, np.arange(len(self.catalog))), axis=1, keepdims=True)

    def reward(self, price: np.ndarray, carted: np.ndarray) -> np.ndarray:
        """Give a click's reward. A log shows satisfaction only as a click or a cart add."""
        satisfaction, profit = (_kernels.click_profit.py_func(each, carted) for each in (1.0, price))
        return _kernels.click_reward.py_func(satisfaction, profit, self.rules.satisfaction_weight)

    def patience(self, belief: np.ndarray, slates: np.ndarray) -> np.ndarray:
        """Give about how many slates are left, if none is clicked."""
        stays = (belief * chance(going_on(slates, False, False).utility(self.go_on)).T).sum(axis=1)
        return np.minimum(1 / (1 - stays), self.max_patience)

    def moments(self, known: Attributes, log: Log, session: np.ndarray, stop: np.ndarray) -> Moments:
        """Follow sessions up to these events, and infer their kinds by Bayes' rule."""
        start, evidence = log.starts(session), np.zeros((len(self.shares), len(log.act) + 1))
        by_event = evidence[:, 1:]
        if len(self.shares) > 1:
            if self.conventions.has_impressions:
                shown = log.choices()
                utility = self.logged_design(known, log, shown).utility(self.click)
                yes = self.examined(shown.position) * chance(utility)
                by_event[:, shown.event] = np.log1p(-yes)
                # An impression counts as skipped until its first click comes.
                clicks = np.flatnonzero(log.offer >= 0)
                offers, first = np.unique(log.offer[clicks], return_index=True)
                order = np.argsort(shown.event)
                yes = yes[:, order[np.searchsorted(shown.event[order], offers)]]
                by_event[:, clicks[first]] = np.log(yes / (1 - yes))
            # A product that was opened without being shown was chosen from the whole catalog.
            found = np.flatnonzero(log.is_new() & (log.act != SHOWN) & (log.act != CART))
            by_event[:, found] = self.appeal(known, log.product[found]) - self._log_total_appeal
        total = np.cumsum(evidence - evidence[0], axis=1)
        belief = softmax(np.log(self.shares) + (total[:, stop] - total[:, start]).T, axis=1)
        slates = np.append(0, np.cumsum(log.moment == np.arange(len(log.act))))
        patience = self.patience(belief, slates[stop] - slates[start])
        return Moments(log.act, log.product, start, stop, belief, patience)

    def offer(self, known: Attributes, moments: Moments, product: np.ndarray) -> Design:
        """Lay out the candidates, which are [moment, candidate]."""
        start, stop = (each.repeat(product.shape[1]) for each in (moments.start, moments.stop))
        asked = product.ravel()
        signals, last = recall(moments.act, moments.seen, start, stop, asked, known.topic, known.price)
        signals[:, FOLLOWS] = self.transitions.lift(last, asked)
        return self.design(known, asked, signals)

    def observe(
        self,
        known: Attributes,
        moments: Moments,
        product: np.ndarray,
        price: np.ndarray,
        lift: np.ndarray | float = 0,
    ) -> Observation:
        """Describe the candidates to a policy, over the belief. `lift` adds to the log odds of a click."""
        design, shape = self.offer(known, moments, product), (-1, *product.shape)
        clicks = moments.belief.T[..., None] * chance(design.utility(self.click).reshape(shape) + lift)
        attraction = clicks.sum(axis=0)
        cart = (clicks * chance(design.utility(self.cart)).reshape(shape)).sum(axis=0) / attraction
        opened = design.covariates[:: product.shape[1], len(COVARIATES) + OPENED_SO_FAR]
        state = np.column_stack([moments.belief, -np.expm1(-opened)])
        return Observation(state, moments.patience, known.topic[product], attraction, price, cart, product)
