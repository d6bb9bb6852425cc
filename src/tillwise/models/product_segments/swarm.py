"""The particle swarm. A particle is k centres."""

import numpy as np

from tillwise.models.product_segments.lloyd import Packed, kernel, lloyd_step
from tillwise.models.product_segments.settings import SegmentSettings

_LEAST_GAIN = 1e-5  # relative; smaller gains do not put off an early stop


def fly(
    packed: Packed, settings: SegmentSettings, rng: np.random.Generator
) -> tuple[np.ndarray, list[float]]:
    """Each particle's best centres, fittest first, and the swarm's best fitness after each move."""
    points = packed.points
    box = np.array([points.min(axis=0), points.max(axis=0)])
    position = points[_distinct_draws(len(points), settings.particles, settings.k, rng)]
    velocity = np.zeros_like(position)
    best_fitness = lloyd_step(packed, position, rng)
    best = position.copy()
    leader = best_fitness.argmin()
    history = [float(best_fitness[leader])]
    for move in range(settings.iterations):
        pulls = rng.random((2, *position.shape), np.float32)
        inertia = draw_inertia(settings, move, rng)
        advance(position, velocity, best, leader, inertia, (settings.c1, settings.c2), pulls, box)
        fitness = lloyd_step(packed, position, rng)
        gained = fitness < best_fitness
        best[gained], best_fitness[gained] = position[gained], fitness[gained]
        leader = best_fitness.argmin()
        history.append(float(best_fitness[leader]))
        if _converged(history, settings.patience):
            break
    return best[np.argsort(best_fitness, kind="stable")], history


def draw_inertia(settings: SegmentSettings, move: int, rng: np.random.Generator) -> np.ndarray:
    low, high, count = settings.inertia_min, settings.inertia_max, settings.particles
    if settings.inertia == "falling":
        return np.full(count, high - (high - low) * move / settings.iterations)
    # w = w_min + (w_max − w_min) U(0, 1) + σ N(0, 1)
    return low + (high - low) * rng.random(count) + settings.inertia_noise * rng.standard_normal(count)


@kernel
def advance(
    position: np.ndarray,
    velocity: np.ndarray,
    best: np.ndarray,
    leader: int,
    inertia: np.ndarray,
    strengths: tuple[float, float],
    pulls: np.ndarray,
    box: np.ndarray,
) -> None:
    """v ← w v + c1 r1 (pbest − x) + c2 r2 (gbest − x) and x ← x + v, held inside the data's range."""
    c1, c2 = strengths
    particles, segments, metrics = position.shape
    for p in range(particles):
        for k in range(segments):
            for j in range(metrics):
                x, low, high = position[p, k, j], box[0, j], box[1, j]
                v = (
                    inertia[p] * velocity[p, k, j]
                    + c1 * pulls[0, p, k, j] * (best[p, k, j] - x)
                    + c2 * pulls[1, p, k, j] * (best[leader, k, j] - x)
                )
                position[p, k, j] = min(max(x + v, low), high)
                velocity[p, k, j] = position[p, k, j] - x


def _distinct_draws(rows: int, particles: int, k: int, rng: np.random.Generator) -> np.ndarray:
    """k different rows for each particle: sorted draws, each shifted past the one before."""
    drawn = np.sort(rng.integers(rows - k + 1, size=(particles, k))) + np.arange(k)
    return rng.permuted(drawn, axis=1)


def _converged(history: list[float], patience: int) -> bool:
    if not 0 < patience < len(history):
        return False
    return history[-1 - patience] - history[-1] <= _LEAST_GAIN * abs(history[-1])
