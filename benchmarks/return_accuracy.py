"""The accuracy of return_risk on real orders: against CatBoost, by order, in money, and with fresh history.

    TILLWISE_TEST_DATA=/path/to/data python -m benchmarks.return_accuracy [--until 0.8] [--no-catboost]

The test is the last fifth of the lines. `--until` moves it earlier, to the fifth that ends at that share.
"""

import argparse
import os
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.metrics import roc_auc_score

from benchmarks.harness import run_peer
from tillwise.data.read import read_frame
from tillwise.models.contract import Callbacks
from tillwise.models.return_risk.basket import basket_features
from tillwise.models.return_risk.dataset import ReturnRiskDataset
from tillwise.models.return_risk.decisions import replay
from tillwise.models.return_risk.evaluation import line_metrics, scored_orders
from tillwise.models.return_risk.model import ReturnRiskModel
from tillwise.models.return_risk.settings import Costs, ReturnSettings
from tillwise.models.return_risk.spec import ORDERS
from tillwise.models.return_risk.trainer import ReturnRiskTrainer, score_lines

SETTINGS = ReturnSettings()
RETURN_COST, ACTION_EFFECT = 20.0, 0.25
# Acting pays above a chance of action_cost / 5. These run from most orders to few.
ACTION_COSTS = {"fashion_returns": (1.5, 2.5, 3.5), "online_retail": (0.5, 1.0, 1.5)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--until", type=float, default=1.0)
    parser.add_argument("--no-catboost", action="store_true")
    given = parser.parse_args()
    for shop, action_costs in ACTION_COSTS.items():
        data = dataset(shop)
        start, stop = data.cut(1.2 - given.until), data.cut(1 - given.until) if given.until < 1 else data.end
        model = ReturnRiskTrainer(data.until(start)).fit_all(SETTINGS, Callbacks())
        scored = score_lines(model, data, stop)
        print(f"\n{shop}: {len(scored):,} lines from {start:%Y-%m-%d}")
        show("lines", scored)
        show("lines, with weekly history", scored.assign(return_probability=weekly(model, data, stop)))
        by_order = scored_orders(scored)
        show(f"{len(by_order):,} orders", by_order)
        show("orders, as 1 − ∏(1 − p)", by_order.assign(return_probability=by_order["independent"]))
        for cost in action_costs:
            costs = Costs(return_cost=RETURN_COST, action_cost=cost, action_effect=ACTION_EFFECT)
            print(f"action_cost={cost}", replay(by_order, costs).round().to_string(), sep="\n")
        if shop == "fashion_returns" and not given.no_catboost:
            chances = catboost(data, start, stop)["chances"]
            print(f"CatBoost: roc_auc {roc_auc_score(scored['returned'], chances):.4f}")


def dataset(shop: str) -> ReturnRiskDataset:
    orders = pd.read_parquet(Path(os.environ["TILLWISE_TEST_DATA"], shop, "orders.parquet"))
    return ReturnRiskDataset.from_tables({"orders": read_frame(orders, shop, ORDERS).frame}, SETTINGS)


def show(what: str, scored: pd.DataFrame) -> None:
    chance = scored["return_probability"]
    means = {
        "mean": chance.mean(),
        "due": (chance * scored["share_due"]).mean(),
        "back": scored["returned"].mean(),
    }
    print(
        f"{what}:", ", ".join(f"{name} {value:.4f}" for name, value in (line_metrics(scored) | means).items())
    )


def weekly(model: ReturnRiskModel, data: ReturnRiskDataset, stop: pd.Timestamp) -> list[float]:
    """Score each week with an export of the last 120 days, as it stood when the week began."""
    chances = []
    for week in pd.date_range(model.history.as_of, stop, freq="7D"):
        known = data.until(week).since(week - pd.Timedelta(days=120))
        history = data.as_orders(known).assign(returned_at=known["returned_at"])
        orders = data.as_orders(data.between(week, min(week + pd.Timedelta(days=7), stop)))
        chances += model.predict_lines(orders, {"history": history})["return_probability"].tolist()
    return chances


def catboost(data: ReturnRiskDataset, start: pd.Timestamp, stop: pd.Timestamp) -> dict[str, Any]:
    """CatBoost gets the ids, the attributes, the price and every basket feature that the model has."""
    lines = data.before(stop)
    table = data.as_orders(lines).drop(columns=["order_id", "ordered_at"])
    table = table.assign(**basket_features(lines, data.attributes), returned=lines["returned_at"].notna() * 1)
    with tempfile.TemporaryDirectory() as folder:
        table.to_parquet(path := Path(folder, "lines.parquet"))
        return run_peer("return_catboost.py", path, len(data.before(start)))


if __name__ == "__main__":
    main()
