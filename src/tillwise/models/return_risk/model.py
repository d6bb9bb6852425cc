"""The fitted model, which gives lists, similar customers, and the chances of lines and orders."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd

from tillwise.data.frames import among
from tillwise.data.ledger.conventions import Conventions
from tillwise.data.ledger.lines import baskets, complete, fill_orders
from tillwise.data.state import State, Stored
from tillwise.errors import InputError
from tillwise.models.contract import AGGREGATES, Metrics, Model, Tables
from tillwise.models.return_risk.classifier import Classifier, features_of, top_reasons
from tillwise.models.return_risk.dataset import ReturnRiskDataset
from tillwise.models.return_risk.decisions import Baskets, OrderModel, expected_saving
from tillwise.models.return_risk.effects import Effects
from tillwise.models.return_risk.features import FeatureBuilder
from tillwise.models.return_risk.fresh import PAIR, FreshLines, without_order
from tillwise.models.return_risk.history import ORDER_COUNT, History, take
from tillwise.models.return_risk.line_attributes import LineAttributes
from tillwise.models.return_risk.migrations import model_to_format_2
from tillwise.models.return_risk.rerank import ReRank
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.models.return_risk.spec import REASONS
from tillwise.models.return_risk.training_lines import TrainingLines
from tillwise.models.return_risk.updates import Updates

_A_RETURN = "The line is a return, not a purchase"
_A_CHARGE = "The line is postage, a fee or an adjustment, not a product"


@dataclass
class ReturnRiskModel(Model):
    """A history, from which the walk and the features are computed, and the models of lines and orders."""

    settings: ReturnSettings
    history: Annotated[History, Stored(inline=True)]
    classifier: Annotated[Classifier, Stored(inline=True)]
    effects: Annotated[Effects, Stored(prefix="effects_")] = field(default_factory=Effects.none)
    order_model: Annotated[OrderModel, Stored(prefix="order_")] = field(default_factory=OrderModel.none)
    training: Annotated[TrainingLines, Stored(prefix="training_")] = field(default_factory=TrainingLines.none)
    attributes: LineAttributes = field(default_factory=LineAttributes)
    conventions: Conventions = field(default_factory=Conventions)

    @classmethod
    def migrate(cls, state: State) -> State:
        return model_to_format_2(state)

    @cached_property
    def rerank(self) -> ReRank:
        return ReRank(self.history, self.settings)

    @cached_property
    def feature_builder(self) -> FeatureBuilder:
        return FeatureBuilder(self.history, self.settings, self.attributes, self.effects)

    def with_settings(self, changed: Mapping[str, Any]) -> Self:
        if not self.order_model:
            raise InputError(
                "This version gives no chances for orders, so it takes no costs. Train it again."
            )
        _ = self.feature_builder, self.rerank  # built here, or each request's twin would build its own
        return super().with_settings(changed)

    def predict(self, task: str, tables: Tables) -> pd.DataFrame:
        if task == "lines":
            return self.predict_lines(tables["orders"], tables)
        model = self._with_history(tables)
        if task == "lists":
            return model.predict_lists(tables["customers"])
        return model.predict_lists(tables["similar_to"], of_customers=True)

    def learned_columns(self, table: str) -> list[str]:
        if table == "customers":
            return [name for name in self.history.customers.attributes if name != ORDER_COUNT]
        if table != "products":
            return self.attributes.names if table == "orders" else []
        products = self.history.products
        paid = (products.tallies["price"] / products.tallies["priced"]).rename("price")
        from_orders = ["price"] if products.table["price"].equals(paid) else []
        return [name for name in products.attributes if name not in from_orders]

    def partial_aggregate(self, task: str, tables: Tables) -> pd.DataFrame | None:
        """List the attributes that are `absent`, and the purchases that a return with no order may be for."""
        if task != "lines":
            return None
        orders, found = tables["orders"], []
        if absent := [name for name in self.attributes.names if name not in orders]:
            found.append(pd.DataFrame({"absent": absent}))
        if "returns" in tables:
            bought = complete(orders)[~self.conventions.is_credit(orders)]
            found.append(bought[among(bought, without_order(tables["returns"], self.training), PAIR)])
        return pd.concat(found) if found else None

    def notes(self, task: str, tables: Tables) -> list[str]:
        if "absent" not in tables.get(AGGREGATES, ()):
            return []
        absent = ", ".join(tables[AGGREGATES]["absent"].dropna().unique())
        return [f"orders lacks these columns, which the model learned from and reads as blank: {absent}."]

    def _with_history(self, tables: Tables) -> "ReturnRiskModel":
        """Give a model for lists, whose graph has the returns of any history in `tables`."""
        if (fresh := FreshLines.read(self, tables)) is None:
            return self
        if not self.training:
            raise InputError(
                "This version kept no order lines, so its lists take no history. Train it again."
            )
        customers, products = (
            stats.table[[stats.ids.name, *self.learned_columns(name)]]
            for name, stats in (("customers", self.history.customers), ("products", self.history.products))
        )
        data = ReturnRiskDataset(
            fresh.merged(self.training), customers, products, max(fresh.end, self.history.as_of)
        )
        history = History.at(data, data.end, self.settings.half_life_days)
        return ReturnRiskModel(self.settings, history, self.classifier)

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
        """Give the chances of each line and its order, and reasons. `tables` may add ids and history."""
        lines = complete(orders)
        # In a ledger the credit lines are outcomes, so they are kept out of the baskets too.
        credit, charge = self.conventions.is_credit(orders), self.conventions.is_charge(orders)
        order, bought = baskets(lines), ~credit & ~charge
        described = fill_orders(orders, order, set(self.conventions.order_level) & set(self.attributes.names))
        basket, numbers = pd.factorize(order[bought])
        lines = lines.assign(**self.attributes.of(described))
        lines = (lines if bought.all() else lines[bought]).assign(basket=basket)

        updates = Updates.of(lines, FreshLines.read(self, tables), self.training, self.history)
        reason_codes = self.feature_builder.reason_codes(lines, tables, updates)
        effects = self.classifier.effects(reason_codes)
        chances, place = self.classifier.probabilities(effects), np.where(bought, bought.cumsum() - 1, -1)
        reasons = top_reasons(reason_codes, effects, self.classifier.means, len(REASONS))
        answer = {"return_probability": take(chances, place)}
        answer |= {
            name: each.take(place, allow_fill=True) for name, each in zip(REASONS, reasons, strict=True)
        }
        if not bought.all():
            answer[REASONS[0]][credit], answer[REASONS[0]][charge] = _A_RETURN, _A_CHARGE
        if self.order_model:
            by_basket = self.order_model.probabilities(Baskets.of(basket, chances, features_of(reason_codes)))
            chance = take(by_basket, np.where(credit, -1, pd.Index(numbers).get_indexer(order)))
            answer["order_return_probability"] = chance
            if self.settings.has_costs:
                saving = expected_saving(chance, self.settings)
                answer |= {"expected_saving": saving, "act": saving > 0}
        return pd.DataFrame(answer, orders.index)

    def shows_outcomes(self, tables: Tables) -> bool:
        ledgers = [tables[name] for name in ("orders", "history") if name in tables]
        return "returns" in tables or any(map(self.conventions.shows_outcomes, ledgers))

    def live_accuracy(self, task: str, scored: pd.DataFrame, tables: Tables) -> Metrics:
        if task not in ("lines", "lists") or not self.shows_outcomes(tables):
            return {}
        from tillwise.models.return_risk import live  # imports scikit-learn, which scoring does without

        measure = live.live_line_metrics if task == "lines" else live.live_list_metrics
        known = live.known_outcomes(self, tables)
        return measure(scored, known, self) if len(known) else {}


MODEL = ReturnRiskModel
