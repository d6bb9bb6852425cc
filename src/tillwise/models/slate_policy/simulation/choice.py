"""The choice models: what draws a click, and what a click is likely to lead to."""

import math

import numpy as np
from numba import njit

# dbn and cascade are read top down. logit and proportional pick at most one item from the whole slate.
CHOICE_MODELS = ("dbn", "cascade", "logit", "proportional")
DBN, CASCADE, LOGIT, PROPORTIONAL = range(4)
# The columns of a consumer's traits, in the order of `settings.TRAITS`.
RATIONALITY, ENJOYMENT, INTEREST_THRESHOLD, SATISFACTION_THRESHOLD, PERSISTENCE, PATIENCE = range(6)
SOFTNESS = 0.2  # the interest that multiplies the odds of a click by e


@njit(cache=True)
def top_down(choice: int) -> bool:
    return choice <= CASCADE


@njit(cache=True)
def attraction(choice: int, interest: float, threshold: float) -> float:
    """Top down, the chance that an examined item is clicked. Otherwise its odds against no click."""
    if choice == DBN:
        return 1.0 if interest >= threshold else 0.0
    if choice == PROPORTIONAL:
        return (interest + 1) / 2
    odds = math.exp((interest - threshold) / SOFTNESS)
    return odds if choice == LOGIT else odds / (1 + odds)


@njit(cache=True)
def appraisal(interest: float, quality: float, rationality: float) -> float:
    """Satisfaction before noise."""
    return (1 - rationality) * interest + rationality * quality


@njit(cache=True)
def _chance_above(mean: float, sd: float, level: float) -> float:
    z = (mean - level) / sd
    return 0.5 * math.erfc(-z / math.sqrt(2)) if abs(z) < 5 else 1.0 * (z > 0)


@njit(cache=True)
def _excess_above(mean: float, sd: float, level: float) -> float:
    """E[max(X − level, 0)] for a normal X."""
    z = (mean - level) / sd
    density = math.exp(-z * z / 2) / math.sqrt(2 * math.pi) if abs(z) < 5 else 0.0
    return (mean - level) * _chance_above(mean, sd, level) + sd * density


@njit(cache=True)
def mean_attraction(
    choice: int, thresholds: np.ndarray, shares: np.ndarray, interest: np.ndarray
) -> np.ndarray:
    flat, mean = interest.ravel(), np.zeros(interest.size)
    for kind in range(len(shares)):
        threshold, share = thresholds[kind], shares[kind]
        for at in range(len(flat)):
            mean[at] += share * attraction(choice, flat[at], threshold)
    return mean.reshape(interest.shape)


@njit(cache=True)
def after_click(
    choice: int,
    noise: float,
    traits: np.ndarray,
    shares: np.ndarray,
    interest: np.ndarray,
    quality: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each item's chance of a cart add and its mean satisfaction, among the kinds that would click it."""
    cart, satisfaction = np.empty(interest.shape), np.empty(interest.shape)
    for at in np.ndindex(interest.shape):
        liking, merit = float(interest[at]), float(quality[at])
        clicking = carting = satisfied = 0.0
        for kind in range(len(shares)):
            # The small term keeps the answer defined for an item that nobody would click.
            share = shares[kind] * (attraction(choice, liking, traits[kind, INTEREST_THRESHOLD]) + 1e-9)
            mean = appraisal(liking, merit, traits[kind, RATIONALITY])
            threshold = traits[kind, SATISFACTION_THRESHOLD]
            clicking += share
            if threshold <= 1:  # satisfaction is clipped to [0, 1]
                carting += share * (_chance_above(mean, noise, threshold) if threshold > 0 else 1.0)
            satisfied += share * (_excess_above(mean, noise, 0.0) - _excess_above(mean, noise, 1.0))
        cart[at], satisfaction[at] = carting / clicking, satisfied / clicking
    return cart, satisfaction
