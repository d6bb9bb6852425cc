"""Local search from the swarm's answer.

Particles gather on their leader within a few moves, often in the second-best valley. These steps look in
the others.
"""

import numpy as np

from tillwise.models.product_segments.lloyd import Packed, lloyd_step

_TRIES_PER_CENTRE = 4
_MOST_TRIES = 40  # in one round
_PARENTS = 4
_IDLE_ROUNDS = 2
_MOST_ROUNDS = 30
_MOST_STEPS = 300
_FINALISTS = 16
_CLOSE = 0.01  # relative; an optimum further behind than this is out of the running
_SHAKE = 0.3  # of the spread within segments
_SAME = 1e-6  # relative; about what single precision can tell apart


def settle(packed: Packed, centres: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Run k-means from each set of centres. Returns the best few optima that differ, and their fitness."""
    centres, fitness = centres.copy(), np.full(len(centres), np.inf)
    moving = np.arange(len(centres))
    for _ in range(_MOST_STEPS):
        stepped = centres[moving]
        reached = lloyd_step(packed, stepped, rng)
        gained = fitness[moving] - reached > _SAME * np.abs(reached)
        centres[moving], fitness[moving] = stepped, reached
        moving = moving[gained]
        if not len(moving):
            break
    order = np.argsort(fitness, kind="stable")
    differs = np.diff(fitness[order], prepend=-np.inf) > _SAME * np.abs(fitness[order])
    best = order[differs][:_FINALISTS]
    return centres[best], fitness[best]


def explore(packed: Packed, leader: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The best few sets of centres, from the leader, from fresh starts and from moving one centre afar."""
    points, k = packed.points, len(leader)
    count = min(_TRIES_PER_CENTRE * k, _MOST_TRIES)
    fresh = points[rng.integers(len(points), size=(count, k))]
    centres, fitness = settle(packed, np.concatenate([[leader], fresh]), rng)
    idle = 0
    for _ in range(_MOST_ROUNDS):
        record = fitness[0]
        tries = rng.choice(centres[:_PARENTS], count)
        tries[np.arange(count), np.resize(rng.permutation(k), count)] = rng.choice(points, count)
        centres, fitness = settle(packed, np.concatenate([centres, tries]), rng)
        idle = idle + 1 if record - fitness[0] <= 10 * _SAME * abs(record) else 0
        if idle == _IDLE_ROUNDS:
            break
    if np.count_nonzero(_close(fitness)) > 1:
        # Near ties mean a valley with a rough floor: many optima that differ in a few borderline rows.
        spread = np.sqrt(abs(fitness[0]) / points.size)
        tries = rng.normal(centres[0], _SHAKE * spread, (count, *leader.shape))
        centres, fitness = settle(packed, np.concatenate([centres, tries]), rng)
    return centres[_close(fitness)]


def _close(fitness: np.ndarray) -> np.ndarray:
    return fitness - fitness[0] <= _CLOSE * abs(fitness[0])
