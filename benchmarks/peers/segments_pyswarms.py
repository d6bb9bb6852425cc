"""pyswarms on the clustering objective. Arguments: OBJECTIVE POINTS.npy K PARTICLES ITERATIONS."""

import contextlib
import json
import sys
import tempfile
import time

import numpy as np
from scipy.spatial.distance import cdist

points = np.load(sys.argv[2])
k, particles, iterations = map(int, sys.argv[3:])
rows, metrics = points.shape
columns = np.vstack([points.T, np.ones(rows)])
squares = (points**2).sum()


def by_cdist(swarm):
    """The whole swarm in one SciPy call, laid out so that the minimum runs along contiguous rows."""
    distances = cdist(swarm.reshape(-1, metrics), points, "sqeuclidean")
    return distances.reshape(particles, k, rows).min(axis=1).sum(axis=1)


def by_matmul(swarm):
    """The same with our own algebra: |x − c|² expanded into a single matrix product."""
    centres = swarm.reshape(-1, metrics)
    planes = np.column_stack([-2 * centres, (centres**2).sum(axis=1)])
    return squares + (planes @ columns).reshape(particles, k, rows).min(axis=1).sum(axis=1)


objective = {"cdist": by_cdist, "matmul": by_matmul}[sys.argv[1]]
runs = []
with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # it writes report.log on import
    from pyswarms.single import GlobalBestPSO

    for seed in range(3):
        np.random.seed(seed)
        start = time.perf_counter()
        starts = points[[np.random.choice(rows, k, replace=False) for _ in range(particles)]]
        swarm = GlobalBestPSO(
            particles,
            k * metrics,
            {"c1": 2.0, "c2": 2.0, "w": 0.55},
            init_pos=starts.reshape(particles, -1),
        )
        cost, position = swarm.optimize(objective, iterations, verbose=False)
        runs.append((time.perf_counter() - start, cost, position.reshape(k, metrics).tolist()))

_, cost, centres = min(runs, key=lambda run: run[1])
print(json.dumps({"seconds": min(run[0] for run in runs), "objective": cost, "centres": centres}))
