"""The rates that a shop would quote for a line without a model."""

import numpy as np
import pandas as pd

from tillwise.models.return_risk.history import History
from tillwise.models.return_risk.side import Side, lift, take


def rate_baselines(history: History, lines: pd.DataFrame) -> dict[str, np.ndarray]:
    def smoothed(side: Side, ids: pd.Series) -> np.ndarray:
        rates = history.rate * lift(side["returned"], side["due"] * history.rate)
        return take(np.minimum(rates, 0.99), side.positions(ids), history.rate)

    return {
        "overall_rate": np.full(len(lines), history.rate),
        "customer_rate": smoothed(history.customers, lines["customer_id"]),
        "product_rate": smoothed(history.products, lines["product_id"]),
    }
