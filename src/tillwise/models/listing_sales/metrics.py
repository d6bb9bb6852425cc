"""How close predictions came, from the columns of predictions.parquet."""

import numpy as np
import pandas as pd

from tillwise.models.contract import Metrics


def log_errors(rows: pd.DataFrame) -> pd.Series:
    """Positive where a listing sold more than predicted."""
    return np.log1p(rows["sales"]) - np.log1p(rows["prediction"])


def accuracy(rows: pd.DataFrame) -> Metrics:
    """`error_rate` is the mean of |y − ŷ|/y, which is undefined on the `zero_sales_rows`."""
    sales, missed = rows["sales"], (rows["sales"] - rows["prediction"]).abs()
    metrics = {"rmsle": np.sqrt((log_errors(rows) ** 2).mean()), "mae": missed.mean()}
    if (sales > 0).any():
        metrics["error_rate"] = (missed / sales)[sales > 0].mean()
    metrics["zero_sales_rows"] = (sales == 0).sum()
    if "lower" in rows:
        metrics["interval_coverage"] = sales.between(rows["lower"], rows["upper"]).mean()
    return {name: float(value) for name, value in metrics.items()}
