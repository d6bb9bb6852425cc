from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from tillwise.data.parts import Parts
from tillwise.models.contract import Predictor, Tables
from tillwise.models.return_risk.history import History
from tillwise.models.return_risk.rerank import ReRank
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.models.return_risk.side import take


@dataclass
class ReturnRisk(Predictor):
    settings: ReturnSettings
    history: History

    @cached_property
    def rerank(self) -> ReRank:
        return ReRank(self.history, self.settings)

    def predict(self, task: str, tables: Tables) -> pd.DataFrame:
        if task == "lists":
            return self.lists(tables["customers"])
        return self.lists(tables["similar_to"], of_customers=True)

    def lists(self, customers: pd.DataFrame, of_customers: bool = False) -> pd.DataFrame:
        """For each distinct customer, the riskiest products or else the most similar customers."""
        ids = customers["customer_id"].dropna().drop_duplicates()
        targets = self.rerank.targets(ids, customers)
        rank, name, side = (
            (self.rerank.similar_customers, "similar_customer_id", self.history.customers)
            if of_customers
            else (self.rerank.lists, "product_id", self.history.products)
        )
        ranking = rank(targets, self.settings.list_length)
        row, place = np.nonzero(ranking.found >= 0)
        return pd.DataFrame(
            {
                "customer_id": ids.array.take(row),
                name: side.ids.array.take(ranking.found[row, place]),
                "rank": place + 1,
                "score": ranking.scores[row, place].astype(float),
                "cold": (take(self.history.customers["bought"], targets.positions, 0) == 0)[row],
            }
        )

    def to_parts(self) -> Parts:
        parts = self.history.to_parts()
        parts.facts["settings"] = self.settings.model_dump()
        return parts

    @classmethod
    def from_parts(cls, parts: Parts) -> Self:
        return cls(ReturnSettings(**parts.facts["settings"]), History.from_parts(parts))
