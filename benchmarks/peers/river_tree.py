"""Times river's Hoeffding tree as it predicts and then learns each row of an .npz, after a warm-up."""

import json
import sys
import time

import numpy as np
from river.tree import HoeffdingTreeRegressor

stream, warmup = np.load(sys.argv[1]), int(sys.argv[2])
rows = [(dict(enumerate(x)), y) for x, y in zip(stream["x"].tolist(), stream["y"].tolist(), strict=True)]
times = []
for _ in range(3):
    tree, errors = HoeffdingTreeRegressor(), []
    for x, y in rows[:warmup]:
        tree.learn_one(x, y)
    start = time.perf_counter()
    for x, y in rows[warmup:]:
        errors.append(tree.predict_one(x) - y)
        tree.learn_one(x, y)
    times.append(time.perf_counter() - start)
print(json.dumps({"seconds": min(times), "rmsle": float(np.sqrt(np.mean(np.square(errors))))}))
