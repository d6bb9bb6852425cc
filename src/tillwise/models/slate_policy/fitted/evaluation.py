"""Gathers what held-out sessions say of a policy, and the checks that the gate makes of it."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.contract import Check, Metrics, Scores
from tillwise.models.slate_policy.fitted.click_rates import ClickRates
from tillwise.models.slate_policy.fitted.estimates import Estimate
from tillwise.models.slate_policy.fitted.replay import Replay

LEAST_SESSIONS = 20  # with a replayed click; an interval from fewer is not to be trusted
TOLERANCE = 0.02  # of the click-rate ranking's value
POWER = 1.96 + 0.84  # standard errors: a two-sided test at 5%, with a power of 80%


@dataclass(frozen=True)
class Evidence:
    """The model, named `model`, and each baseline on the same held-out sessions."""

    estimates: dict[str, dict[str, Estimate]]  # by policy and metric
    clicks: pd.DataFrame  # a row for each policy and replayed click
    depth: int  # of the top in which a product is a hit
    basis: str  # of the off-policy estimates, or empty if there are none
    session_rewards: np.ndarray  # as logged

    @classmethod
    def of(cls, replay: Replay, rates: ClickRates) -> Self:
        rankers = replay.rankers(rates)
        clicks = {name: replay.clicks(ranker) for name, ranker in {**rankers, "random": None}.items()}
        estimates = {name: replay.scores(rows) for name, rows in clicks.items()}
        for name, loss in replay.log_losses(rates).items():
            estimates[name]["log_loss"] = loss
        basis, values = replay.off_policy(rankers)
        for name, own in values.items():
            estimates.setdefault(name, {}).update({f"{how}_value": value for how, value in own.items()})
        rewards = np.bincount(replay.log.session[replay.offers.moment], replay.rewards(replay.offers))
        rows = pd.concat([own.assign(policy=name) for name, own in clicks.items()], ignore_index=True)
        return cls(estimates, rows, replay.depth, basis, rewards)

    @property
    def replayed(self) -> int:
        return int(np.sum(self.clicks["policy"] == "model"))

    @property
    def sessions(self) -> int:
        return self.clicks["session_id"].nunique()

    @property
    def value(self) -> str:
        """Name the best measure of worth: one that is free of position bias, where there is one."""
        return "doubly_robust_value" if self.basis else "replayed_value"

    def pair(self, metric: str, baseline: str) -> tuple[Estimate, Estimate]:
        return self.estimates["model"][metric], self.estimates[baseline][metric]

    @property
    def has_lead(self) -> bool:
        """Whether the policy has shown that it knows something."""
        ours, theirs = self.pair("hit_rate", "random")
        return ours.against(theirs) == "better" and all(check.passed for check in self.learning_checks())

    def checks(self) -> list[Check]:
        """Add to the gate, which itself asks that the hits beat random."""
        return [*self.learning_checks(), self._click_rate_check()]

    def learning_checks(self) -> list[Check]:
        """Ask for enough sessions, and for a choice model that knows something of the products."""
        enough = (
            f"{self.sessions:,} held-out sessions have a click to replay, and {LEAST_SESSIONS} are needed."
        )
        loss, plain = self.pair("log_loss", "random")
        # By luck, one shuffled log in forty beats random on hits. Asking for a standard error here as well
        # stops nearly all of those, and asking for two would stop sound logs of a thousand sessions.
        learned = plain.value - loss.value > (plain - loss).margin / 2
        fit = (
            f"Its log_loss of {loss.value:.4g} is {'' if learned else 'not '}a standard error below the "
            f"{plain.value:.4g} of a click rate that knows no product."
        )
        return [
            Check("held-out sessions", self.sessions >= LEAST_SESSIONS, enough),
            Check("choice model", learned, fit),
        ]

    def _click_rate_check(self) -> Check:
        # Replay favours what the shop put on top, and the correction is noisy, so one of the two will do.
        measures = list(dict.fromkeys(["replayed_value", self.value]))
        pairs = [self.pair(metric, "click_rate") for metric in measures]
        keeps_up = any(a.against(b) != "worse" or a.value >= (1 - TOLERANCE) * b.value for a, b in pairs)
        figures = [
            f"{m} is {a.value:.4g} against {b.value:.4g}" for m, (a, b) in zip(measures, pairs, strict=True)
        ]
        verb = "does not trail" if keeps_up else "trails"
        worth = f"It {verb} the click-rate ranking: {', and '.join(figures)}."
        return Check("click-rate ranking", keeps_up, worth)

    def live_sessions(self, gain: float) -> int:
        """Count the sessions that each arm of an A/B test needs to show this relative gain in reward."""
        rewards = self.session_rewards
        return math.ceil(2 * (POWER * rewards.std() / (gain * rewards.mean())) ** 2)


def scores_of(estimates: dict[str, Estimate]) -> Scores:
    """Give each estimate and its margin as metrics, with the replicates."""
    metrics: Metrics = {name: each.value for name, each in estimates.items()}
    metrics |= {f"{name}_margin": each.margin for name, each in estimates.items()}
    replicates = {
        name: each.replicates.tolist() for name, each in estimates.items() if np.isfinite(each.value)
    }
    return Scores(metrics, replicates)
