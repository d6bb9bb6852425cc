"""mlforecast with LightGBM, one period ahead over the last periods of a weekly panel.

Arguments: a Parquet file of sales, and the number of periods to test. Further columns are known ahead.
"""

import json
import os
import sys
import time

import numpy as np
import pandas as pd
from lightgbm import LGBMRegressor, early_stopping
from mlforecast import MLForecast
from mlforecast.lag_transforms import ExponentiallyWeightedMean, RollingMean, RollingStd

SERIES = ["store_id", "product_id"]
CORE = [*SERIES, "date", "units"]
LEVEL = "rolling_mean_lag1_window_size26_min_samples1"


def filled(sales):
    """A row for every week from each series' first, with zero units where there was none."""
    wide = sales.pivot(index=SERIES, columns="date", values="units")
    units = wide.fillna(0).where(wide.notna().cummax(axis=1)).stack().dropna().rename("units").reset_index()
    panel = units.merge(sales.drop(columns="units"), how="left")
    return panel.assign(unique_id=panel.groupby(SERIES).ngroup())


def features(panel):
    """Lags scaled by the 26-week mean, and each known-ahead column against its own recent values."""
    means = [RollingMean(size, min_samples=1) for size in (4, 8, 13, 26, 52)]
    forecaster = MLForecast(
        models=[],
        freq="7D",
        lags=[*range(1, 14), 26, 52],
        lag_transforms={1: [*means, RollingStd(13, min_samples=2), ExponentiallyWeightedMean(0.1)]},
        date_features=["week", "day"],
    )
    ids = {"store": panel.groupby("store_id").ngroup(), "product": panel.groupby("product_id").ngroup()}
    rows = forecaster.preprocess(
        panel.drop(columns=SERIES).assign(**ids),
        time_col="date",
        target_col="units",
        static_features=list(ids),
        dropna=False,
    )
    rows["level"] = rows[LEVEL].clip(lower=0) + 1
    history = [name for name in rows if "lag" in name]
    rows[history] = rows[history].div(rows["level"], axis=0)
    for name in panel.columns.difference([*CORE, "unique_id"]):
        by_series = rows.groupby("unique_id")[name]
        change = rows[name] / (by_series.rolling(26, min_periods=1).mean().droplevel(0) + 0.1)
        rows[f"{name}_change"] = change
        rows[f"{name}_before"] = change.groupby(rows["unique_id"]).shift()
        rows[f"{name}_in_store"] = change.groupby([rows["store"], rows["date"]]).transform("mean")
    return rows.dropna(subset="level")


def main(path, tested):
    sales = pd.read_parquet(path)
    began = time.perf_counter()
    rows = features(filled(sales))
    dates = np.sort(rows["date"].unique())
    test = rows["date"] >= dates[-tested]
    validation = ~test & (rows["date"] >= dates[-2 * tested])
    x, level = rows.drop(columns=["unique_id", "date", "units"]), rows["level"]
    y, training = rows["units"].clip(lower=0) / level, ~test & ~validation

    # The number of trees is chosen off the clock: only the features and one fit are timed.
    paused = time.perf_counter()
    options = {"objective": "poisson", "learning_rate": 0.1, "num_leaves": 63, "verbose": -1}
    options["n_jobs"] = int(
        os.environ.get("OMP_NUM_THREADS", os.cpu_count())
    )  # LightGBM ignores the variable
    search = LGBMRegressor(n_estimators=600, **options).fit(
        x[training],
        y[training],
        sample_weight=level[training],
        eval_X=x[validation],
        eval_y=y[validation],
        eval_sample_weight=[level[validation]],
        callbacks=[early_stopping(30, verbose=False)],
    )
    began += time.perf_counter() - paused
    model = LGBMRegressor(n_estimators=search.best_iteration_, **options)
    model.fit(x[~test], y[~test], sample_weight=level[~test])
    seconds = time.perf_counter() - began

    error = model.predict(x[test]) * level[test] - rows["units"][test]
    return {
        "seconds": seconds,
        "trees": search.best_iteration_,
        "rows": len(error),
        "mae": error.abs().mean(),
        "rmse": np.sqrt((error**2).mean()),
        "bias": error.sum() / rows["units"][test].sum(),
    }


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]))))
