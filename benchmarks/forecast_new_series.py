"""Forecasts products and stores that training never saw, beside the rule that knows nothing of them.

    python -m benchmarks.forecast_new_series [m5_sample|iowa_liquor ...] [--method NAME]

A fifth of the products, or of the stores, is hidden in turn, and appears at scoring only as plan rows. The
plain rule gives a series its product's median forecast in other stores, or else the mean of all rows.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd

from tillwise import StoreForecast
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.evaluation import errors

FOLDS = 5
CASES = {"m5_sample": (28, ["sell_price", "snap"]), "iowa_liquor": (4, [])}  # the horizon and the plan


def hidden_forecasts(folder: Path, by: str, method: str) -> pd.DataFrame:
    """Give `units`, the `forecast`, its interval and the plain `rule` for every hidden series and period."""
    horizon, planned = CASES[folder.name]
    sales = pd.read_parquet(folder / "sales.parquet", columns=[*SERIES, "date", "units", *planned])
    sales = sales.astype(dict.fromkeys(SERIES, "str") | {"date": "M8[us]"})
    tables = {path.stem: path for path in folder.glob("*.csv")}
    dates = np.sort(sales["date"].unique())
    past = sales[sales["date"] < dates[-horizon]]
    # What is hidden is the range that was on sale, which is known at the origin.
    ranged = past.loc[(past["date"] >= dates[-4 * horizon]) & (past["units"] > 0), SERIES].drop_duplicates()
    future = ranged.merge(pd.DataFrame({"date": dates[-horizon:]}), "cross").merge(sales, "left")
    future["units"] = future["units"].fillna(0)
    ids, found = np.random.default_rng(0).permutation(np.sort(sales[by].unique())), []
    for hidden in np.array_split(ids, FOLDS):
        seen = past[~past[by].isin(hidden)]
        model = StoreForecast(horizon=horizon, method=method).fit(sales=seen, **tables)
        latest = seen[seen["date"] >= dates[-2 * horizon]]
        answer = model.predict(sales=pd.concat([latest, future.assign(units=np.nan)], ignore_index=True))
        new = answer[by].isin(hidden)
        medians = answer[~new].groupby(["product_id", "date"])["forecast"].median().rename("rule")
        rows = answer[new].join(medians, on=["product_id", "date"])
        found.append(rows.fillna({"rule": seen["units"].clip(lower=0).mean()}).merge(future))
    return pd.concat(found)


def compare(rows: pd.DataFrame) -> pd.DataFrame:
    units, interval = rows["units"].to_numpy(), (rows["lower"].to_numpy(), rows["upper"].to_numpy())
    ours, rule = errors(units, rows["forecast"].to_numpy(), interval), errors(units, rows["rule"].to_numpy())
    table = pd.DataFrame([ours, rule], ["ours", "rule"])[["mae", "rmse", "bias", "coverage"]]
    table.loc["change", ["mae", "rmse"]] = table.loc["ours"] / table.loc["rule"] - 1
    return table


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--method", default="seasonal", help="Hidden products do not depend on it.")
    given = parser.parse_args()
    for case in given.cases:
        for by in ("product_id", "store_id"):
            rows = hidden_forecasts(Path(os.environ["TILLWISE_TEST_DATA"], case), by, given.method)
            print(f"{case}, hidden by {by}\n{compare(rows).round(3)}", flush=True)
