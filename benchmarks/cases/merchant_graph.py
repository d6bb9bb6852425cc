"""Building the graph of iowa_liquor_all with the command, and asking it for neighbours."""

import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Measure, timed


def run() -> Iterator[Measure]:
    data = Path(os.environ["TILLWISE_TEST_DATA"], "iowa_liquor_all")
    inputs = ["--input", f"stores={data / 'stores.csv'}", "--input", f"sales={data / 'sales.parquet'}"]
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-m", "tillwise", "graph", "build", *inputs]
        environment = os.environ | {"TILLWISE_HOME": home}
        seconds, _ = timed(
            partial(subprocess.run, command, env=environment, check=True, capture_output=True), repeats=1
        )
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024
        # Only now, because a child process inherits its parent's peak memory.
        from tillwise.knowledge.query import Graph, Node

        graph = Graph.open(Path(home, "graph"))
    workload = "`tillwise graph build` on iowa_liquor_all: 5.1M rows of sales, 2,432 stores"
    yield Measure("graph_build_time", seconds, "s", workload)
    yield Measure("graph_build_memory", peak, "MiB", workload)

    nodes = [Node(*row) for row in graph.sql("FROM nodes ORDER BY ALL").itertuples(index=False)]
    times = [1000 * timed(partial(graph.neighbours, node), repeats=1)[0] for node in nodes]
    workload = f"each of its {len(nodes):,} nodes once, on an open graph"
    yield Measure("graph_neighbours_median", float(np.median(times)), "ms", workload)
    yield Measure("graph_neighbours_p99", float(np.quantile(times, 0.99)), "ms", workload)
