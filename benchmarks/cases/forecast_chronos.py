"""Our fit and predict on the last window of two fev-bench tasks, against Chronos-2 only predicting it."""

import json
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from chronos import Chronos2Pipeline

from benchmarks.fev import DECILES, SERIES, Task, forecast, load, splits
from benchmarks.harness import Race, timed

TASKS = ("walmart", "rossmann_1D")
SAMPLED = 40  # series, for Chronos-2, whose time is in proportion to their number


def run() -> Iterator[Race]:
    data = Path(os.environ["TILLWISE_TEST_DATA"], "fev_retail")
    tasks = json.loads((data / "tasks.json").read_text())
    pipeline = Chronos2Pipeline.from_pretrained("amazon/chronos-2")
    for name in TASKS:
        yield race(pipeline, data / name, tasks[name])


def race(pipeline: Chronos2Pipeline, folder: Path, task: Task) -> Race:
    sales, tables = load(folder, task)
    past, future = list(splits(sales, task))[-1]
    with warnings.catch_warnings(action="ignore"):
        ours, _ = timed(lambda: forecast(past, future, tables, task, {}), 1)
    series = future[SERIES].drop_duplicates()
    sample = series.sample(SAMPLED, random_state=0).assign(item_id=range(SAMPLED))

    def sampled(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.merge(sample).drop(columns=SERIES)

    theirs, answer = timed(
        lambda: pipeline.predict_df(
            sampled(past),
            sampled(future[[*SERIES, "date", *task["known_ahead"]]]),
            timestamp_column="date",
            target="units",
            prediction_length=task["horizon"],
            quantile_levels=DECILES,
            batch_size=100,
            cross_learning=True,
        ),
        1,
    )
    assert len(answer) == SAMPLED * task["horizon"]
    workload = f"{folder.name}, {len(series):,} series; Chronos-2 is timed on {SAMPLED}"
    return Race("forecast_vs_chronos", "Chronos-2", ours, theirs * len(series) / SAMPLED, workload)
