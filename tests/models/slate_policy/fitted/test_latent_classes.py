import math

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import approx_fprime

from benchmarks.click_logs import recovery
from tillwise.data.sample.events import KINDS
from tillwise.models.slate_policy.fitted.latent_classes import Design, Fit, Likelihood, Outcome, chance

pytestmark = pytest.mark.xdist_group("slate_log")
SESSIONS = 5


def slow_log_likelihood(fit, outcomes):
    shares, total = np.exp(fit.share_logits) / np.exp(fit.share_logits).sum(), 0
    for session in range(SESSIONS):
        mixture = 0
        for kind, joint in enumerate(shares):
            for outcome, weights in zip(outcomes, fit.weights, strict=True):
                own = weights[0] + weights[1 + kind]
                for row in np.flatnonzero(outcome.session == session):
                    utility = own[:2] @ outcome.design.covariates[row]
                    utility += sum(own[each[row]] for each in outcome.design.effects)
                    yes = 1 / (1 + math.exp(-utility))
                    if outcome.position is not None:
                        yes *= math.exp(fit.log_examination[outcome.position[row]])
                    joint *= yes if outcome.happened[row] else 1 - yes
            mixture += joint
        total += math.log(mixture)
    return total


def test_the_likelihood_and_its_gradient_agree_with_the_obvious_ones():
    rng = np.random.default_rng(0)

    def outcome(rows, position):
        design = Design(rng.normal(size=(rows, 2)), (rng.integers(2, 4, rows), rng.integers(4, 7, rows)))
        return Outcome(
            design, np.zeros(7), rng.integers(SESSIONS, size=rows), rng.random(rows) < 0.4, position
        )

    outcomes = [outcome(30, rng.integers(3, size=30)), outcome(8, None)]
    fit = Fit(rng.normal(size=3), -rng.random(3), [rng.normal(0, 0.5, (4, 7)) for _ in outcomes])
    likelihood = Likelihood(fit, outcomes, SESSIONS)
    assert likelihood.by_session.sum() == pytest.approx(slow_log_likelihood(fit, outcomes))
    slope = approx_fprime(fit.flat(), lambda values: slow_log_likelihood(fit.with_flat(values), outcomes))
    assert likelihood.gradient().flat() == pytest.approx(slope, abs=1e-4)


def test_planted_appeal_position_bias_and_two_kinds_are_recovered(model, planted):
    world = model.world
    found = recovery(world, planted)
    assert found["kinds"] == 2
    assert found["share_error"] < 0.04 and found["position_error"] < 0.07
    assert found["appeal_correlation"] > 0.95
    assert (world.kinds["cart_adds"] / world.kinds["clicks"]).tolist() == pytest.approx(
        list(KINDS["cart"]), abs=0.04
    )
    assert chance(world.go_on[:, 0]) == pytest.approx(list(KINDS["goes_on"]), abs=0.05)


def test_consumers_who_are_all_alike_are_one_kind_and_their_products_shrink_to_the_topic(
    fit, catalog, events
):
    once = events[~events.duplicated(["session_id", "product_id", "event"])]
    world = fit({"catalog": catalog, "events": once}, steps=1000).world
    assert len(world.shares) == 1
    appeal = chance(world.appeal(world.attributes, np.arange(len(catalog))))[0]
    counts = pd.crosstab(once["product_id"], once["event"]).loc[world.catalog["product_id"]]
    planted = np.where(world.catalog["topic"] == "coats", 3, 1)
    assert (
        np.log(appeal / planted).std() < 0.6 * np.log(counts["click"] / counts["impression"] / planted).std()
    )
