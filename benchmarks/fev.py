"""Scores StoreForecast on the retail tasks of fev-bench, beside its published results.

    python -m benchmarks.fev [TASK ...] [--windows N] [--set KEY=VALUE ...]

$TILLWISE_TEST_DATA/fev_retail holds `tasks.json` and a folder of tables for each task. Each window has a fit
of its own, on the rows before it. With `--windows`, only the last few are run, and cannot be ranked.
"""

import argparse
import json
import os
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml
from scipy.stats import gmean

from tillwise import StoreForecast
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.ensemble import DECILES
from tillwise.models.store_forecast.forecast import quantile_name

REFERENCE = "Chronos-2"
Task = dict[str, Any]


def splits(sales: pd.DataFrame, task: Task) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
    """Give each window's past and future. A cutoff counts periods back from the end of each series."""
    from_end = -1 - sales.groupby(SERIES).cumcount(ascending=False)
    length = sales.groupby(SERIES)["date"].transform("size")
    for cutoff in task["cutoffs"]:
        has_past = length > -cutoff
        yield (
            sales[has_past & (from_end < cutoff)],
            sales[has_past & from_end.between(cutoff, cutoff + task["horizon"] - 1)],
        )


def forecast(
    past: pd.DataFrame, future: pd.DataFrame, tables: dict[str, Path], task: Task, settings: Task
) -> pd.DataFrame:
    given = {"horizon": task["horizon"], "known_ahead": task["known_ahead"], "absent": "unknown"}
    given["country"] = "none"  # a task names all that may be known ahead, and no calendar is among it
    model = StoreForecast(quantiles=DECILES, **given | settings).fit(sales=past, **tables)
    plan = future[[*SERIES, "date", *task["known_ahead"]]]
    rows = pd.concat([past, plan], ignore_index=True)
    # Series whose records end early have their windows on other dates.
    ends = rows.groupby(SERIES)["date"].transform("max")
    return pd.concat(model.predict(sales=part) for _, part in rows.groupby(ends))


def scaled_quantile_loss(
    past: pd.DataFrame, future: pd.DataFrame, answer: pd.DataFrame, season: int
) -> float:
    """Average twice the pinball loss over the deciles, in units of each series' seasonal naive error."""
    naive_error = (
        past.assign(scale=past.groupby(SERIES)["units"].diff(season).abs()).groupby(SERIES)["scale"].mean()
    )
    rows = (
        future[[*SERIES, "date", "units"]].merge(answer, "left", validate="1:1").join(naive_error, on=SERIES)
    )
    if rows["forecast"].hasnans:
        raise SystemExit("Some forecasts are missing.")
    rows = rows[rows["scale"] > 0]
    over = rows[list(map(quantile_name, DECILES))].sub(rows["units"], axis=0)
    pinball = over * ((over > 0) - np.array(DECILES))
    return float(2 * (pinball.mean(axis=1) / rows["scale"]).mean())


def load(folder: Path, task: Task) -> tuple[pd.DataFrame, dict[str, Path]]:
    """Give the sales, with the columns that the task permits, and its other tables."""
    columns = [*SERIES, "date", "units", *task["known_ahead"], *task["past_only"]]
    sales = pd.read_parquet(folder / "sales.parquet", columns=columns)
    sales = sales.astype(dict.fromkeys(SERIES, "str") | {"date": "M8[us]"}).sort_values([*SERIES, "date"])
    return sales, {path.stem: path for path in folder.glob("*.csv")}


def run(folder: Path, task: Task, settings: Task) -> float:
    sales, tables = load(folder, task)
    losses, start = [], time.process_time()
    for past, future in splits(sales, task):
        answer = forecast(past, future, tables, task, settings)
        losses.append(scaled_quantile_loss(past, future, answer, task["seasonality"]))
    loss, seconds = float(np.mean(losses)), (time.process_time() - start) / len(losses)
    ratio = loss / task["published"][REFERENCE][0]
    print(
        f"{folder.name}: {loss:.4f}, {ratio:.3f} of {REFERENCE}'s; {seconds:.0f} CPU s a window", flush=True
    )
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--windows", type=int, default=0)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    given, data = parser.parse_args(), Path(os.environ["TILLWISE_TEST_DATA"], "fev_retail")
    settings = {key: yaml.safe_load(value) for key, value in (each.split("=", 1) for each in given.set)}
    warnings.filterwarnings("ignore", "These sales end before|Only the .* series given")
    tasks, losses = json.loads((data / "tasks.json").read_text()), {}
    for name in given.tasks or tasks:
        task = tasks[name] | {"cutoffs": tasks[name]["cutoffs"][-given.windows :]}
        published = {model: scores[0] for model, scores in task["published"].items()}
        losses[name] = published | {"Tillwise": run(data / name, task, settings)}
    if not given.windows:
        table = pd.DataFrame(losses).dropna()
        print((table / table.loc[REFERENCE]).apply(gmean, axis=1).nsmallest(5).round(3).to_string())


if __name__ == "__main__":
    main()
