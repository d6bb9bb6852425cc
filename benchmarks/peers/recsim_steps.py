"""Steps RecSim's interest-evolution environment. Arguments: CANDIDATES SLATE_SIZE STEPS."""

import importlib.util
import json
import sys
import time
import types
from pathlib import Path

import gin
import numpy as np

# The environment needs no TensorFlow, but these packages' __init__ files import modules that do.
root = Path(importlib.util.find_spec("recsim").origin).parent
for name in ("recsim.environments", "recsim.simulator"):
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [str(root / name.removeprefix("recsim."))]
sys.modules["gin.tf"] = gin.tf = types.ModuleType("gin.tf")
interest_evolution = importlib.import_module("recsim.environments.interest_evolution")

candidates, slate_size, steps = map(int, sys.argv[1:])
environment = interest_evolution.create_environment(
    {"num_candidates": candidates, "slate_size": slate_size, "resample_documents": True, "seed": 0}
)
slate = list(range(slate_size))  # candidates come in random order
np.random.seed(0)
environment.reset()
times, clicks = [], 0
for _ in range(3):
    start = time.perf_counter()
    for _ in range(steps):
        _, reward, left, _ = environment.step(slate)
        clicks += reward > 0
        if left:
            environment.reset()
    times.append(time.perf_counter() - start)
print(json.dumps({"seconds": min(times), "clicked_slates": clicks / (3 * steps)}))
