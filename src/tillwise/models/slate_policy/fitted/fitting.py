"""Fits a `FittedWorld` to the sessions of a click log."""

from dataclasses import fields, replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from tillwise.data.frames import Remarks
from tillwise.models.slate_policy.catalog import complete_catalog, topics_by_size
from tillwise.models.slate_policy.fitted.click_rates import smoothed
from tillwise.models.slate_policy.fitted.history import Transitions
from tillwise.models.slate_policy.fitted.latent_classes import COMMON, INTERCEPT, TOPIC, Outcome, fit_classes
from tillwise.models.slate_policy.fitted.log import Choices, Conventions, Log
from tillwise.models.slate_policy.fitted.world import COVARIATES, USUAL_INTEREST, FittedWorld, Shelf, going_on
from tillwise.models.slate_policy.settings import WorldSettings
from tillwise.models.slate_policy.simulation.simulator import RandomStream
from tillwise.models.slate_policy.simulation.world import Population, Rules

MAX_RIVALS, RIVAL_ROWS = 19, 1_000_000  # of each view, and of all; every view gets two at least


def fit_world(
    events: pd.DataFrame, catalog: pd.DataFrame, conventions: Conventions, settings: WorldSettings
) -> FittedWorld:
    """Fit the consumer by maximum likelihood. Nothing but these events and the user's catalog is used."""
    rng = RandomStream.FITTING.rng(settings.seed)
    shelf, log = _shelf(events, catalog, conventions, settings)
    offers = choices = log.choices()
    if not conventions.has_impressions:
        rivals = int(np.clip(RIVAL_ROWS // len(offers.moment), 2, MAX_RIVALS))
        choices = offers.with_rivals(offers.product, rivals, rng)

    outcomes = _outcomes(shelf, log, choices)
    sessions = log.session[-1] + 1
    likelihood = fit_classes(outcomes, sessions, settings.consumer_kinds, rng)
    fit = likelihood.fit
    order = np.argsort(-fit.share_logits)
    click, cart, go_on = (each[order] for each in fit.coefficients)
    world = FittedWorld(
        **{each.name: getattr(shelf, each.name) for each in fields(shelf)},
        shares=softmax(fit.share_logits[order]),
        examination=np.exp(fit.log_examination),
        position_covariance=likelihood.position_covariance(),
        click=click,
        cart=cart,
        go_on=go_on,
        kinds=_kinds(shelf, log, offers, likelihood.posterior[order]),
    )
    return world if conventions.has_impressions else _with_popularity(world, offers, rivals)


def _with_popularity(world: FittedWorld, views: Choices, rivals: int) -> FittedWorld:
    """Finish a fit by noise-contrastive estimation.

    Each view was told from `rivals` drawn from all views, which gives its odds against its popularity.
    Times that popularity, they are the odds of its being the one chosen of a step's candidates.
    """
    topic, counts = world.products.topic, np.bincount(views.product, minlength=len(world.catalog))
    by_topic = smoothed(np.bincount(topic, counts), np.bincount(topic) * counts.mean())
    click, first_topic = world.click.copy(), np.searchsorted(world.groups, TOPIC)
    click[:, 0] += np.log(rivals / (world.rules.candidate_count - 1))
    click[:, COVARIATES.index("popularity")] = 1
    click[:, first_topic : first_topic + len(by_topic)] += np.log(by_topic)
    return replace(world, click=click, popularity=np.log(smoothed(counts, by_topic[topic] * counts.mean())))


def _shelf(
    events: pd.DataFrame, given: pd.DataFrame, conventions: Conventions, settings: WorldSettings
) -> tuple[Shelf, Log]:
    catalog, bands = complete_catalog(given, events, Remarks())
    has_prices = bool(catalog["price"].notna().any())
    rows = events["product_id"].value_counts().reindex(catalog["product_id"], fill_value=0).to_numpy()
    catalog = catalog.fillna({"price": 1.0}).take(np.argsort(-rows, kind="stable")).reset_index(drop=True)
    log = Log.of(events, pd.Index(catalog["product_id"]).get_indexer(events["product_id"]), conventions)

    rules = Rules.for_catalog(len(catalog), settings)
    topics = topics_by_size(catalog).index.tolist()
    population = Population.from_settings(settings, topics, np.full((1, len(topics)), USUAL_INTEREST))
    _, slate, lengths = log.choices().slates()
    world = replace(rules, choice_model="position-based"), topics, catalog, population
    logged = float(np.median(lengths[slate])), np.zeros(len(catalog)), Transitions.of(log, len(catalog))
    return Shelf(*world, conventions, tuple(bands), has_prices, *logged), log


def _outcomes(shelf: Shelf, log: Log, choices: Choices) -> list[Outcome]:
    """Lay out the clicks, the cart adds and the going on."""
    has_impressions, clicked = shelf.conventions.has_impressions, choices.clicked
    design, session = shelf.logged_design(shelf.attributes, log, choices, True), log.session[choices.moment]
    moments, slate, _ = choices.slates()
    owner = log.session[moments]
    drew, sold = (np.bincount(slate, each) > 0 for each in (clicked, choices.carted))
    before = np.arange(len(owner)) - np.searchsorted(owner, owner)
    # Without impressions, a slate that drew no click is never seen, so a click's effect cannot be told.
    staying = going_on(before, drew & has_impressions, sold)
    return [
        Outcome(design, shelf.groups, session, clicked, choices.position if has_impressions else None),
        Outcome(design.take(clicked), shelf.groups, session[clicked], choices.carted[clicked]),
        Outcome(staying, np.array([INTERCEPT, *[COMMON] * 3]), owner, np.diff(owner, append=-1) == 0),
    ]


def _kinds(shelf: Shelf, log: Log, offers: Choices, posterior: np.ndarray) -> pd.DataFrame:
    """Total what each kind did, counting each session by its chance of being of that kind."""
    session, moments = log.session[offers.moment], np.unique(offers.moment)
    weight, price = posterior[:, session], shelf.catalog["price"].to_numpy()[offers.product]
    totals = {
        "visits": posterior[:, np.unique(session)].sum(axis=1),
        "slates": posterior[:, log.session[moments]].sum(axis=1),
        "shown": weight.sum(axis=1),
        "clicks": weight @ offers.clicked,
        "cart_adds": weight @ offers.carted,
        "log_prices": weight @ (offers.clicked * np.log(price)),
    }
    return pd.DataFrame(totals)
