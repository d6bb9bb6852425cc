"""The fitted model, which gives lists, similar customers and line probabilities."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
import pandas as pd

from tillwise.data.state import Stored
from tillwise.models.contract import Metrics, Model, Tables
from tillwise.models.return_risk.classifier import Classifier, top_reasons
from tillwise.models.return_risk.features import FeatureBuilder
from tillwise.models.return_risk.history import ORDER_COUNT, History, take
from tillwise.models.return_risk.orders import baskets, complete
from tillwise.models.return_risk.rerank import ReRank
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.models.return_risk.spec import REASONS


@dataclass
class ReturnRiskModel(Model):
    """A history, from which the walk and the features are computed, and the line classifier."""

    settings: ReturnSettings
    history: Annotated[History, Stored(inline=True)]
    classifier: Annotated[Classifier, Stored(inline=True)]

    @cached_property
    def rerank(self) -> ReRank:
        return ReRank(self.history, self.settings)

    @cached_property
    def feature_builder(self) -> FeatureBuilder:
        return FeatureBuilder(self.history, self.settings)

    def predict(self, task: str, tables: Tables) -> pd.DataFrame:
        if task == "lines":
            return self.predict_lines(tables["orders"], tables)
        if task == "lists":
            return self.predict_lists(tables["customers"])
        return self.predict_lists(tables["similar_to"], of_customers=True)

    def learned_columns(self, table: str) -> list[str]:
        if table == "customers":
            return [name for name in self.history.customers.attributes if name != ORDER_COUNT]
        if table != "products":
            return []
        products = self.history.products
        paid = (products.tallies["price"] / products.tallies["priced"]).rename("price")
        from_orders = ["price"] if products.table["price"].equals(paid) else []
        return [name for name in products.attributes if name not in from_orders]

    def predict_lists(self, customers: pd.DataFrame, of_customers: bool = False) -> pd.DataFrame:
        """List each distinct customer's riskiest products, or else their most similar customers."""
        ids = customers["customer_id"].dropna().drop_duplicates()
        targets = self.rerank.priors.targets(ids, customers)
        rank, name, stats = (
            (self.rerank.similar_customers, "similar_customer_id", self.history.customers)
            if of_customers
            else (self.rerank.lists, "product_id", self.history.products)
        )
        top = rank(targets, self.settings.top_n)
        row, place = np.nonzero(top.columns >= 0)
        return pd.DataFrame(
            {
                "customer_id": ids.array.take(row),
                name: stats.ids.array.take(top.columns[row, place]),
                "rank": place + 1,
                "score": top.scores[row, place],
                "cold": (take(self.history.customers["bought"], targets.positions, 0) == 0)[row],
            }
        )

    def predict_lines(self, orders: pd.DataFrame, tables: Tables) -> pd.DataFrame:
        """Give each line's return probability and reasons. `tables` may describe new ids."""
        lines = complete(orders)
        # In a ledger these are outcomes, so they are kept out of the baskets too.
        bought = lines["quantity"].to_numpy() >= 0
        purchases = lines if bought.all() else lines[bought]
        reason_codes = self.feature_builder.reason_codes(purchases.assign(basket=baskets(purchases)), tables)
        effects = self.classifier.effects(reason_codes)
        reasons = top_reasons(reason_codes, effects, self.classifier.means, len(REASONS))
        answer = {"return_probability": self.classifier.probabilities(effects)}
        scored = pd.DataFrame(answer | dict(zip(REASONS, reasons, strict=True)), purchases.index)
        return scored.reindex(orders.index).fillna({REASONS[0]: "The line is a return, not a purchase"})

    def live_accuracy(self, task: str, scored: pd.DataFrame, tables: Tables) -> Metrics:
        if task not in ("lines", "lists") or "returned" not in tables.get("orders", ()):
            return {}
        from tillwise.models.return_risk import live  # imports scikit-learn, which scoring does without

        measure = live.live_line_metrics if task == "lines" else live.live_list_metrics
        return measure(scored, tables["orders"], self.history)


MODEL = ReturnRiskModel
