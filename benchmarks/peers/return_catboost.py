"""CatBoost on order lines: the last lines are predicted from the others.

The depth and the number of trees are chosen on the latest fifth of the training lines, before a refit.
Only the refit and the prediction are timed.
"""

import json
import sys
import time

import pandas as pd
from catboost import CatBoostClassifier, Pool

lines, count = pd.read_parquet(sys.argv[1]), int(sys.argv[2])
text = list(lines.select_dtypes(exclude="number"))
lines[text] = lines[text].fillna("").astype(object)


def pool(start, stop):
    rows = lines.iloc[start:stop]
    return Pool(rows.drop(columns="returned"), rows["returned"], text)


def booster(depth, trees):
    quiet = {"verbose": False, "allow_writing_files": False}
    return CatBoostClassifier(trees, learning_rate=0.05, depth=depth, random_seed=0, **quiet)


cut = count * 4 // 5
tried = {
    depth: booster(depth, 1500).fit(pool(0, cut), eval_set=pool(cut, count), early_stopping_rounds=100)
    for depth in (4, 6)
}
depth = min(tried, key=lambda depth: tried[depth].best_score_["validation"]["Logloss"])
trees = tried[depth].tree_count_ * 5 // 4
start = time.perf_counter()
chances = booster(depth, trees).fit(pool(0, count)).predict_proba(pool(count, None))[:, 1]
seconds = time.perf_counter() - start
print(json.dumps({"seconds": seconds, "depth": depth, "trees": trees, "chances": chances.tolist()}))
