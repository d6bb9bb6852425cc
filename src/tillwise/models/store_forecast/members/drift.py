"""Kalman filters for a level that drifts, run on many series at once."""

from itertools import product

import numpy as np

from tillwise.models.store_forecast.periods import Seasonality

DIFFUSE = 1e4  # the variance of a level that has not been seen, over that of the noise
# The candidates for what a regression leaves. Variances are over that of the noise.
WALKS = (0.03, 0.5, 8.0)  # of the level, gained in the frequency's memory
SWELLS = (0.03, 0.3, 2.0)  # of a departure that fades
FADES = (1 / 80, 1 / 20, 1 / 5)  # its half-life, as a share of the memory
LARGEST_ERROR = 3.0  # that counts in full towards the smearing
BLOCK = 512  # series whose filters stay in the cache together


def whiten(values: np.ndarray, known: np.ndarray, walk: float) -> np.ndarray:
    """Turn [period, series, column] into the standardised innovations of a local level, in place.

    Least squares on the result is generalised least squares, where the level gains a variance of `walk`.
    """
    level = np.zeros_like(values[0])
    variance = np.full((values.shape[1], 1), DIFFUSE, values.dtype)
    for row, seen in zip(values, known[..., None], strict=True):
        precision = seen / (variance + 1)
        row -= level
        level += row * (variance * precision)
        row *= np.sqrt(precision)
        variance = np.where(seen, variance * precision, variance) + walk
    return values


def extrapolate(residuals: np.ndarray, seasonality: Seasonality, horizon: int) -> np.ndarray:
    """Forecast logs [series, period] as a random walk plus a fading departure plus noise.

    The candidates are averaged by their likelihood. Duan's smearing makes the answer, [series, horizon],
    the log of a mean, which for a slow seller is far above the mean of the logs.
    """
    blocks = np.array_split(residuals.astype(np.float32), -(-len(residuals) // BLOCK))
    return np.vstack([_extrapolate(block, seasonality, horizon) for block in blocks], dtype=float)


def _extrapolate(residuals: np.ndarray, seasonality: Seasonality, horizon: int) -> np.ndarray:
    walk, swell, fade = np.array(list(product(WALKS, SWELLS, FADES)), np.float32).T[..., None]
    walk, keep = walk / seasonality.memory, 0.5 ** (1 / (fade * seasonality.memory))
    level, departure, squares, logs, excess, cross = np.zeros((6, len(walk), len(residuals)), np.float32)
    level_variance, departure_variance = level + DIFFUSE, level + swell
    count, forget = np.zeros(len(residuals), np.float32), 0.5 ** (1 / seasonality.year)
    known = ~np.isnan(residuals.T)
    later = known & (known.cumsum(axis=0) > 1)  # the first value only sets the level
    for values, seen, counted in np.stack([np.nan_to_num(residuals.T), known, later], 1).copy("C"):
        to_level, to_departure = level_variance + cross, departure_variance + cross
        total = to_level + to_departure + 1
        error, precision = values - level - departure, seen / total
        step = error * precision
        squares = forget * squares + counted * error * step
        logs = forget * logs + counted * np.log(total)
        capped = error.clip(-LARGEST_ERROR, LARGEST_ERROR)
        excess = forget * excess + counted * (np.exp(capped) - 1 - capped)
        count = forget * count + counted
        level += to_level * step
        departure = keep * (departure + to_departure * step)
        level_variance += walk - to_level**2 * precision
        cross = keep * (cross - to_level * to_departure * precision)
        departure_variance = keep**2 * (departure_variance - to_departure**2 * precision - swell) + swell

    noise = (squares + 1e-6) / np.maximum(count, 1)
    likelihood = -(count * np.log(noise) + logs) / 2
    weight = np.exp(likelihood - likelihood.max(axis=0))
    weight /= weight.sum(axis=0)
    mean = (weight * level).sum(axis=0)[:, None] + (weight * departure).T @ keep ** np.arange(horizon)
    return mean + np.log1p((weight * excess).sum(axis=0) / np.maximum(count, 1))[:, None]
