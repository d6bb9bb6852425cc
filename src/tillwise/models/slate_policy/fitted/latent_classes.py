"""Fits a latent class logit by penalised maximum likelihood.

A session is of one class c, with probability share_c. Given c, its yes-or-no outcomes are independent:

    P(yes) = examination(position) × σ(x · (shared + deviation_c))

An outcome without positions has an examination of 1. With them, this is the position-based click model.
Coefficients have normal priors. Those of topics and of products have their variances estimated by
empirical Bayes, which shrinks a product towards its topic and price as far as the data warrant.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse import csr_array
from scipy.special import expit, log_softmax, logsumexp, softmax

from tillwise.models.noise import block_means, margin

# The groups of coefficients, and the variances of each one's shared part and of its deviations.
INTERCEPT, PRICE, COMMON, TOPIC, PRODUCT = range(5)
VARIANCES = np.array([[9.0, 1.0], [0.25, 0.1], [0.5, 0.0], [0.25, 0.25], [0.25, 0.05]])
PRIOR_EFFECTS = 0.5  # the weight of `VARIANCES` in those that are estimated
MAX_CLASSES = 5
SEARCH_ROWS = 200_000  # enough to count the classes
ROUNDS, ITERATIONS = 4, 25


class Design(NamedTuple):
    """Rows of a logit. Its coefficients are those of the covariates, followed by the effects."""

    covariates: np.ndarray  # [row, covariate]
    effects: tuple[np.ndarray, ...] = ()  # by row, the coefficients that are added as they are

    def take(self, rows: np.ndarray) -> "Design":
        return Design(self.covariates[rows], tuple(each[rows] for each in self.effects))

    def utility(self, coefficients: np.ndarray) -> np.ndarray:
        """Give the log odds as [class, row], from [class, coefficient]."""
        total = coefficients[:, : self.covariates.shape[1]] @ self.covariates.T
        for each in self.effects:
            total += coefficients.take(each, axis=1)
        return total

    def transposed(self, values: np.ndarray, size: int) -> np.ndarray:
        """Apply the transpose of `utility` to [class, row]."""
        total = np.zeros((len(values), size))
        total[:, : self.covariates.shape[1]] = values @ self.covariates
        for each in self.effects:
            total += [np.bincount(each, own, size) for own in values]
        return total


def chance(utility: np.ndarray) -> np.ndarray:
    """Turn log odds into a probability that is never quite 0 or 1."""
    return expit(np.clip(utility, -25, 25))


class Outcome(NamedTuple):
    """One of the things that sessions do or do not."""

    design: Design
    groups: np.ndarray  # by coefficient
    session: np.ndarray
    happened: np.ndarray
    position: np.ndarray | None = None

    def among(self, sessions: np.ndarray) -> "Outcome":
        rows = np.flatnonzero(sessions[self.session])
        position = None if self.position is None else self.position[rows]
        return Outcome(self.design.take(rows), self.groups, self.session[rows], self.happened[rows], position)


@dataclass(frozen=True)
class Fit:
    """The parameters. A gradient, or a curvature, has the same shape."""

    share_logits: np.ndarray
    log_examination: np.ndarray
    weights: list[np.ndarray]  # for each outcome: [shared and then each class's deviation, coefficient]

    @property
    def coefficients(self) -> list[np.ndarray]:
        return [each[0] + each[1:] for each in self.weights]

    def flat(self) -> np.ndarray:
        return np.concatenate([self.share_logits, self.log_examination, *map(np.ravel, self.weights)])

    def with_flat(self, values: np.ndarray) -> "Fit":
        arrays = [self.share_logits, self.log_examination, *self.weights]
        parts = np.split(values, np.cumsum([array.size for array in arrays])[:-1])
        shares, examination, *weights = (part.reshape(a.shape) for part, a in zip(parts, arrays, strict=True))
        return Fit(shares, examination, weights)


class Likelihood:
    """The likelihood of some sessions at one set of parameters."""

    def __init__(self, fit: Fit, outcomes: Sequence[Outcome], sessions: int) -> None:
        self.fit, self.outcomes = fit, outcomes
        self.chances = []  # for each outcome: if examined, and in all
        joint = np.tile(log_softmax(fit.share_logits)[:, None], sessions)
        for outcome, coefficients in zip(outcomes, fit.coefficients, strict=True):
            attraction = yes = chance(outcome.design.utility(coefficients))
            if outcome.position is not None:
                yes = attraction * np.exp(fit.log_examination)[outcome.position]
            self.chances.append((attraction, yes))
            logs = np.log(np.where(outcome.happened, yes, 1 - yes))
            joint += [np.bincount(outcome.session, own, sessions) for own in logs]
        self.by_session = logsumexp(joint, axis=0)
        self.posterior = np.exp(joint - self.by_session)  # [class, session]

    def gradient(self) -> Fit:
        shares = (self.posterior - softmax(self.fit.share_logits)[:, None]).sum(axis=1)
        return self._gather(shares, power=1)

    def information(self) -> Fit:
        """Give the diagonal of Fisher's information, as if each session's class were known."""
        return self._gather(self.posterior.sum(axis=1), power=2)

    def _gather(self, shares: np.ndarray, power: int) -> Fit:
        examination, weights = np.zeros_like(self.fit.log_examination), []
        for outcome, (attraction, yes) in zip(self.outcomes, self.chances, strict=True):
            design = outcome.design
            # With respect to log P(yes), whose own derivative in the utility is 1 − attraction.
            terms = (outcome.happened - yes if power == 1 else yes) / (1 - yes)
            terms *= self.posterior.take(outcome.session, axis=1)
            if outcome.position is not None:
                examination += np.bincount(outcome.position, terms.sum(axis=0), len(examination))
            if power == 2:
                design = design._replace(covariates=design.covariates**2)
            by_class = design.transposed(terms * (1 - attraction) ** power, len(outcome.groups))
            weights.append(np.vstack([by_class.sum(axis=0), by_class]))
        return Fit(shares, examination, weights)

    def position_covariance(self) -> np.ndarray:
        """Give Laplace's covariance of the log examinations, allowing for products that keep their places."""
        (clicks, *_), (attraction, yes), count = self.outcomes, self.chances[0], len(self.fit.log_examination)
        if clicks.position is None:
            return np.zeros((count, count))
        terms, slope = self.posterior[:, clicks.session] * yes / (1 - yes), 1 - attraction
        product, size = clicks.design.effects[-1], len(clicks.groups)
        cross = csr_array(((terms * slope).sum(axis=0), (clicks.position, product)), (count, size)).toarray()
        own = self.information()
        variance = _variances(self.fit.weights[0], own.weights[0], clicks.groups, VARIANCES)[PRODUCT, 0]
        explained = cross / (own.weights[0][0] + 1 / variance) @ cross.T
        return np.linalg.inv(np.diag(own.log_examination) + _smoothness(count) - explained)


def fit_classes(
    outcomes: Sequence[Outcome], sessions: int, classes: int | None, rng: np.random.Generator
) -> Likelihood:
    """Fit that many classes or, with None, as many as clearly predict better on a third of the sessions."""
    draw = rng.random(sessions) * max(1, len(outcomes[0].session) / SEARCH_ROWS)
    checked = (draw < 1 / 3) & (classes is None)
    fitting, checking = ([each.among(s) for each in outcomes] for s in ((draw < 1) & ~checked, checked))
    positions = 1 if outcomes[0].position is None else outcomes[0].position.max() + 1
    start = Fit(np.zeros(1), np.zeros(positions), [np.zeros((2, len(each.groups))) for each in outcomes])
    best = single = _maximise(start, fitting, sessions)
    for count in range(2, MAX_CLASSES + 1) if classes is None else [classes] * (classes > 1):
        rival = _maximise(_scattered(single, outcomes, count, rng), fitting, sessions)
        if classes is None:
            ours, theirs = (Likelihood(fit, checking, sessions).by_session[checked] for fit in (rival, best))
            if len(ours) < 30 or np.mean(ours - theirs) <= margin(block_means(ours - theirs)):
                break
        best = rival
    return Likelihood(_maximise(best, outcomes, sessions), outcomes, sessions)


def _scattered(single: Fit, outcomes: Sequence[Outcome], classes: int, rng: np.random.Generator) -> Fit:
    """Start several classes around the fit of one."""
    weights = []
    for own, outcome in zip(single.weights, outcomes, strict=True):
        spread = np.sqrt(VARIANCES[outcome.groups, 1]) / 2
        weights.append(np.vstack([own[0], rng.normal(0, spread, (classes, len(spread)))]))
    return replace(single, share_logits=np.zeros(classes), weights=weights)


def _maximise(fit: Fit, outcomes: Sequence[Outcome], sessions: int) -> Fit:
    """Alternate between the parameters and the variances of their priors."""
    classes = len(fit.share_logits)
    variances = [VARIANCES * [1, classes > 1]] * len(outcomes)
    for number in range(ROUNDS):
        information = Likelihood(fit, outcomes, sessions).information()
        if number:
            found = zip(fit.weights, information.weights, outcomes, variances, strict=True)
            variances = [_variances(own, known, each.groups, was) for own, known, each, was in found]
        spread = [
            v[each.groups].T.repeat([1, classes], 0) for v, each in zip(variances, outcomes, strict=True)
        ]
        prior = Fit(np.ones(classes), np.ones_like(fit.log_examination), spread).flat()
        fit = _ascend(fit, outcomes, sessions, prior, information.flat())
    return fit


def _ascend(
    fit: Fit, outcomes: Sequence[Outcome], sessions: int, variance: np.ndarray, information: np.ndarray
) -> Fit:
    """Run L-BFGS, in units of each parameter's standard error. One of variance 0 stays at 0."""
    scale, shrinkage = np.sqrt(variance / (1 + information * variance)), 1 / (1 + information * variance)
    smoothness = _smoothness(len(fit.log_examination))
    places = slice(len(fit.share_logits), len(fit.share_logits) + len(smoothness))
    shrinkage[places] = 0

    def cost(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        likelihood = Likelihood(fit.with_flat(scaled * scale), outcomes, sessions)
        pull = shrinkage * scaled
        pull[places] = scale[places] * (smoothness @ likelihood.fit.log_examination)
        return pull @ scaled / 2 - likelihood.by_session.sum(), pull - scale * likelihood.gradient().flat()

    highest = np.full(len(scale), np.inf)
    highest[places] = 0
    start = np.divide(fit.flat(), scale, out=np.zeros_like(scale), where=scale > 0)
    options = {"maxiter": ITERATIONS, "ftol": 1e-7}
    found = minimize(cost, start, jac=True, method="L-BFGS-B", bounds=Bounds(ub=highest), options=options)
    return fit.with_flat(found.x * scale)


def _variances(
    weights: np.ndarray, information: np.ndarray, groups: np.ndarray, was: np.ndarray
) -> np.ndarray:
    """Update the variances of topics and products by MacKay's rule: squares over effective parameters."""
    variances = was.copy()
    for group in (TOPIC, PRODUCT):
        for part, rows in enumerate((slice(1), slice(1, None))):
            if was[group, part]:
                known = information[rows, groups == group] * was[group, part]
                squares = np.sum(weights[rows, groups == group] ** 2) + PRIOR_EFFECTS * VARIANCES[group, part]
                variances[group, part] = squares / (np.sum(known / (1 + known)) + PRIOR_EFFECTS)
    return variances


def _smoothness(positions: int) -> np.ndarray:
    """Give the precision of the log examinations' prior: a random walk from 0, whose steps get shorter."""
    steps = np.eye(positions) - np.eye(positions, k=-1)
    spread = np.append(0.2, 0.03 + 0.7 * np.log1p(1 / np.arange(1, positions)))
    return steps.T / spread**2 @ steps
