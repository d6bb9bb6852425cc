"""Replays held-out sessions: at each logged slate, a policy reorders its products, knowing only the past.

A hit is a clicked product that the policy put in its top few. Where the log has no slates to reorder, each
clicked product is set among rivals that are drawn at random.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pandas as pd

from tillwise.models.slate_policy.fitted.click_rates import ClickRates
from tillwise.models.slate_policy.fitted.estimates import Estimate
from tillwise.models.slate_policy.fitted.latent_classes import chance
from tillwise.models.slate_policy.fitted.log import Choices, Log, optional_column
from tillwise.models.slate_policy.fitted.model import FittedModel
from tillwise.models.slate_policy.fitted.off_policy import Feedback, Placed, estimates, on_policy
from tillwise.models.slate_policy.fitted.world import Moments
from tillwise.models.slate_policy.serving import batches
from tillwise.models.slate_policy.simulation.simulator import RandomStream

MAX_PAIRS = 2_000_000  # of a slate and a candidate that is not in the log; more slates are sampled
SUPPORT = 1.4  # the factor by which propensities may miss the number of products that a policy chooses from
WIDEST = 0.5  # of an estimate from propensities: a wider margin rests on too few clicks to hold
Ranker = Callable[[Choices], np.ndarray]  # gives each row's place in its slate, with 0 at the top


class Replay:
    """A model that never saw these events, set to meet them."""

    def __init__(self, model: FittedModel, events: pd.DataFrame) -> None:
        self.model, self.world, self.events = model, model.world, events
        self.assortment, (seen,) = model.identify(events)
        self.log = Log.of(events, seen, self.world.conventions)
        self.offers = self.log.choices()
        rules, usual = self.world.rules, self.world.usual_length
        self.has_slates = usual >= 2
        # In a slate no longer than the policy's, every product would be a hit.
        self.depth = int(usual // 2) if self.has_slates and usual <= rules.slate_size else rules.slate_size

    @cached_property
    def contests(self) -> Choices:
        """The slates that hold a click and something to choose from."""
        offers, (_, slate, lengths) = self.offers, self.offers.slates()
        if self.has_slates:
            return offers.take(((np.bincount(slate, offers.clicked) > 0) & (lengths > self.depth))[slate])
        # The pool must not depend on what was clicked, or a product's being in it would give that away.
        count, shown = self.world.rules.candidate_count, self.world.conventions.has_impressions
        pool = offers.product if shown else np.arange(len(self.world.catalog))
        clicked = self._sampled(offers.take(offers.clicked & np.isin(offers.product, pool)), count)
        return clicked.with_rivals(pool, count - 1, self._rng())

    def rankers(self, rates: ClickRates) -> dict[str, Ranker]:
        """Give the model and the baselines that need no luck."""
        found: dict[str, Ranker] = {"model": self.served}
        found["click_rate"] = lambda rows: self._ranked(rows, rates.score(rows.product))
        if self.has_slates:
            found["shop_order"] = lambda rows: self._ranked(rows, -rows.position)
        return found

    def served(self, rows: Choices) -> np.ndarray:
        """Rank as scoring does. The candidates go in at random, since a tie goes to the earlier one."""
        moments, slate = self._moments(rows), rows.slates()[1]
        order = np.lexsort((self._rng().random(len(slate)), slate))
        price = self._prices(rows)[order]
        observe = self.model.observer(self.assortment.known, moments, rows.product[order], price)
        slates = self.model.slates(observe, slate[order], len(moments.stop))
        places = np.full(len(slate), self.world.rules.slate_size)
        places[order[slates[slates >= 0]]] = np.nonzero(slates >= 0)[1]
        return places

    def clicks(self, ranker: Ranker | None) -> pd.DataFrame:
        """Give a row for each replayed click. With no ranker, its hit is the chance of one at random."""
        rows, (_, slate, lengths) = self.contests, self.contests.slates()
        hit = self.depth / lengths[slate] if ranker is None else 1.0 * (ranker(rows) < self.depth)
        source = self.events.iloc[self.log.row[rows.event[rows.clicked]]]
        outcomes = {"hit_rate": hit[rows.clicked], "replayed_value": (hit * self.rewards(rows))[rows.clicked]}
        return source[["session_id", "product_id"]].assign(**outcomes)

    def scores(self, clicks: pd.DataFrame) -> dict[str, Estimate]:
        session = pd.factorize(clicks["session_id"])[0]
        return {
            name: Estimate.mean(clicks[name].to_numpy(), session) for name in ("hit_rate", "replayed_value")
        }

    def rewards(self, rows: Choices) -> np.ndarray:
        return rows.clicked * self.world.reward(self._prices(rows), rows.carted)

    def log_losses(self, rates: ClickRates) -> dict[str, Estimate]:
        """Score predictions of each click. `random` knows the positions' click rates, and no product's."""
        world = self.world
        rows = self.offers if world.conventions.has_impressions else self.contests
        utility = world.logged_design(self.assortment.known, self.log, rows).utility(world.click)
        attraction = (self._moments(rows).belief[rows.slates()[1]].T * chance(utility)).sum(axis=0)
        chances = {
            "model": world.examined(rows.position) * attraction,
            "click_rate": rates.chance(rows.product, rows.position),
            "random": rates.by_position[rows.position],
        }
        losses = {name: -np.log(np.where(rows.clicked, yes, 1 - yes)) for name, yes in chances.items()}
        return {name: Estimate.mean(loss, self.log.session[rows.moment]) for name, loss in losses.items()}

    def off_policy(self, rankers: dict[str, Ranker]) -> tuple[str, dict[str, dict[str, Estimate]]]:
        """Estimate each policy's reward a slate. Say what that rests on, or "" if the log allows none."""
        if not self.world.conventions.has_impressions:
            return "", {}
        rankers = rankers | {"random": lambda rows: self._ranked(rows, np.zeros(len(rows.product)))}
        rows, (_, slate, _) = self.offers, self.offers.slates()
        known = rows.take((np.bincount(slate, ~(self._logged(rows, "propensity") > 0)) == 0)[slate])
        if len(known.moment) > len(rows.moment) / 2 and (found := self._by_propensity(known, rankers)):
            return found
        if not self.has_slates:
            return "", {}
        log = self._feedback(rows)
        targets = {name: self._placed(rows, ranker(rows)) for name, ranker in rankers.items()}
        return "positions", {name: estimates(self.world, log, target) for name, target in targets.items()}

    def _by_propensity(
        self, rows: Choices, rankers: dict[str, Ranker]
    ) -> tuple[str, dict[str, dict[str, Estimate]]] | None:
        # The mean of 1 / propensity is the number of products that could have stood at a position.
        eligible, shown = np.mean(1 / self._logged(rows, "propensity")), np.unique(self.offers.product)
        _, slate, lengths = rows.slates()
        reordered = self.has_slates and 1 / SUPPORT < eligible / lengths[slate].mean() < SUPPORT
        if not reordered and eligible < len(shown) / SUPPORT:
            return None  # the shop seldom varied its slates, or chose among candidates that it did not log
        candidates = rows
        if not reordered:
            rows = self._sampled(rows, len(shown))
            candidates = Choices.of_all(np.unique(rows.moment), shown)
        log = self._feedback(rows)._replace(propensity=self._logged(rows, "propensity"))
        targets = {
            n: self._placed(candidates, rank(candidates)) for n, rank in rankers.items() if n != "shop_order"
        }
        found = {name: estimates(self.world, log, target) for name, target in targets.items()}
        if not found["model"]["snips"].margin < WIDEST * found["model"]["snips"].value:
            return None
        found["shop_order"] = on_policy(log, self.world.rules.slate_size)
        return "slate propensities" if reordered else "catalog propensities", found

    def _feedback(self, rows: Choices) -> Feedback:
        moments, slate, _ = rows.slates()
        shown = Placed(slate, rows.product, rows.position, self._predicted(rows))
        return Feedback(self.log.session[moments], shown, self.rewards(rows), None)

    def _placed(self, rows: Choices, places: np.ndarray) -> Placed:
        top = rows.take(chosen := places < self.world.rules.slate_size)
        return Placed(top.slates()[1], top.product, places[chosen], self._predicted(top))

    def _predicted(self, rows: Choices) -> np.ndarray:
        """Give the fitted world's reward for each product, if it is examined."""
        moments, predicted = self._moments(rows), np.empty(len(rows.product))
        observe = self.model.observer(self.assortment.known, moments, rows.product, self._prices(rows))
        for batch, own in batches(rows.slates()[1], len(moments.stop), 0):
            seen = observe(batch, own)
            predicted[own] = seen.interest * self.world.reward(seen.price, seen.quality)
        return predicted

    @cached_property
    def _all_moments(self) -> Moments:
        stops = np.unique(self.offers.moment)
        return self.world.moments(self.assortment.known, self.log, self.log.session[stops], stops)

    def _moments(self, rows: Choices) -> Moments:
        return self._all_moments.take(np.searchsorted(self._all_moments.stop, np.unique(rows.moment)))

    def _logged(self, rows: Choices, column: str) -> np.ndarray:
        return optional_column(self.events, column)[self.log.row[rows.event]]

    def _prices(self, rows: Choices) -> np.ndarray:
        """Take prices from the impressions, unless some rows have none and would stand out."""
        own = self.has_slates and np.all(rows.event >= 0)
        stated = self._logged(rows, "price") if own else np.zeros(len(rows.product))
        return self.model.prices(self.assortment, rows.product, stated)

    def _ranked(self, rows: Choices, score: np.ndarray) -> np.ndarray:
        order = np.lexsort((self._rng().random(len(score)), -score, rows.moment))
        return np.argsort(order) - np.searchsorted(rows.moment, rows.moment)

    def _sampled(self, rows: Choices, candidates: int) -> Choices:
        moments, slate, _ = rows.slates()
        return rows.take(self._rng().permutation(len(moments))[slate] < MAX_PAIRS // candidates)

    def _rng(self) -> np.random.Generator:
        """The same draws each time, so that every model meets the same rivals and ties."""
        return RandomStream.REPLAY.rng(self.model.settings.seed)
