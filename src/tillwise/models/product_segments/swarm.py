"""The particle swarm. A particle is k centres."""

import numpy as np

from tillwise.models.product_segments.lloyd import Packed, kernel, lloyd_step
from tillwise.models.product_segments.settings import SegmentSettings

_LEAST_GAIN = 1e-5  # relative; smaller gains do not put off an early stop


def fly(
    packed: Packed, settings: SegmentSettings, rng: np.random.Generator
) -> tuple[np.ndarray, list[float]]:
    """The best centres that any particle found, and the best fitness at the start and after each move."""
    points, particles, k = packed.points, settings.particles, settings.k
    box = np.tile([points.min(axis=0), points.max(axis=0)], k)
    centres = points[distinct_draws(len(points), particles, k, rng)]
    position = centres.reshape(particles, -1)  # the same memory, with a row for each particle
    best_fitness = lloyd_step(packed, centres, rng)
    velocity, best = np.zeros_like(position), position.copy()
    leader = int(best_fitness.argmin())
    history = [float(best_fitness[leader])]
    for inertia in draw_inertia(settings, rng):
        # Each 64 random bits make four uniform draws, at a fraction of the cost of floats.
        dice = rng.bit_generator.random_raw(position.size // 2 + 1).view(np.uint16)
        advance(position, velocity, best, leader, inertia, settings.c1, settings.c2, dice, box)
        leader = _remember(position, lloyd_step(packed, centres, rng), best, best_fitness)
        history.append(float(best_fitness[leader]))
        if _converged(history, settings.patience):
            break
    return best[leader].reshape(k, -1), history


def draw_inertia(settings: SegmentSettings, rng: np.random.Generator) -> np.ndarray:
    """w for each move and particle."""
    low, high = settings.inertia_min, settings.inertia_max
    shape = settings.iterations, settings.particles
    if settings.inertia == "falling":
        return np.outer(np.linspace(high, low, settings.iterations), np.ones(settings.particles))
    # w = w_min + (w_max − w_min) U(0, 1) + σ N(0, 1)
    return rng.uniform(low, high, shape) + rng.normal(0, settings.inertia_noise, shape)


def distinct_draws(rows: int, particles: int, k: int, rng: np.random.Generator) -> np.ndarray:
    """k different rows for each particle: sorted draws, each shifted past the one before."""
    drawn = np.sort(rng.integers(rows - k + 1, size=(particles, k))) + np.arange(k)
    return rng.permuted(drawn, axis=1)


@kernel
def advance(
    position: np.ndarray,
    velocity: np.ndarray,
    best: np.ndarray,
    leader: int,
    inertia: np.ndarray,
    c1: float,
    c2: float,
    dice: np.ndarray,
    box: np.ndarray,
) -> None:
    """v ← w v + c1 r1 (pbest − x) + c2 r2 (gbest − x) and x ← x + v, held inside the data's range."""
    particles, size = position.shape
    rolls = dice[: 2 * position.size].reshape(2, particles, size)
    for p in range(particles):
        for j in range(size):
            x, r1, r2 = position[p, j], rolls[0, p, j] / 2**16, rolls[1, p, j] / 2**16
            v = inertia[p] * velocity[p, j] + c1 * r1 * (best[p, j] - x) + c2 * r2 * (best[leader, j] - x)
            moved = min(max(x + v, box[0, j]), box[1, j])
            position[p, j], velocity[p, j] = moved, moved - x


@kernel
def _remember(position: np.ndarray, fitness: np.ndarray, best: np.ndarray, best_fitness: np.ndarray) -> int:
    """Update each particle's best, and return the leader."""
    leader = 0
    for p in range(len(position)):
        if fitness[p] < best_fitness[p]:
            best_fitness[p] = fitness[p]
            for j in range(position.shape[1]):
                best[p, j] = position[p, j]
        if best_fitness[p] < best_fitness[leader]:
            leader = p
    return leader


def _converged(history: list[float], patience: int) -> bool:
    if not 0 < patience < len(history):
        return False
    return history[-1 - patience] - history[-1] <= _LEAST_GAIN * abs(history[-1])
