"""What is known of a line when it is ordered: its basket, and a history that ends before it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tillwise.models.contract import Tables
from tillwise.models.return_risk.basket import basket_features, basket_mean, log_count_alike
from tillwise.models.return_risk.classifier import ReasonCode
from tillwise.models.return_risk.effects import CUSTOMER, FAMILY, PRODUCT, Effects, feature_name
from tillwise.models.return_risk.history import ORDER_COUNT, History
from tillwise.models.return_risk.line_attributes import PREFIX, LineAttributes
from tillwise.models.return_risk.lookups import Changes, EntityLookup, LevelLifts, pair_tallies
from tillwise.models.return_risk.rerank import ReRank
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.models.return_risk.updates import Updates
from tillwise.preprocessing.scaling import signed_log1p

WALK = "walk"
_WALK_TOLERANCE = 1e-3  # ample for a feature, and a third of the work on a large catalogue
_WORDS = {
    "number": ("low", "high"),
    "flag": ("no", "yes"),
    "level": ("one with few returns", "one with many returns"),
}


@dataclass(frozen=True)
class _Lines:
    """Some lines, with all that has been looked up for them."""

    frame: pd.DataFrame
    basket: np.ndarray
    customer: EntityLookup
    product: EntityLookup
    changes: Changes | None
    shown: dict[str, np.ndarray]  # by `basket_features`
    effects: dict[str, np.ndarray]

    def pick(self, *names: str) -> dict[str, np.ndarray]:
        return {name: self.shown[name] for name in names}

    def effects_of(self, *factors: tuple[str, ...]) -> dict[str, np.ndarray]:
        """Give the effects of those of the factors that the model has."""
        names = (feature_name(*factor) for factor in factors)
        return {name: self.effects[name] for name in names if name in self.effects}


class FeatureBuilder:
    """The classifier's features for any lines, from one history."""

    def __init__(
        self, history: History, settings: ReturnSettings, attributes: LineAttributes, effects: Effects
    ) -> None:
        self.history, self._attributes, self._effects = history, attributes, effects
        self._half_life_days = settings.half_life_days
        # The line is already bought, so the walk is not asked what the customer is likely to buy.
        self._rerank = ReRank(history, settings.model_copy(update={"exposure_weight": 0.0}), _WALK_TOLERANCE)
        with_levels = [name for name, kind in history.products.kinds.items() if kind == "level"]
        self._level_lifts = {name: LevelLifts(history, name) for name in with_levels}

    def reason_codes(
        self, frame: pd.DataFrame, tables: Tables, updates: Updates | None = None
    ) -> list[ReasonCode]:
        """Compute the lines' features, grouped by the reason that each would give.

        `frame` needs a `basket` column, and `tables` may describe its customers and products.
        """
        history = self.history
        changes = Changes.of(updates, history, self._half_life_days) if updates else None
        customer = EntityLookup(history.customers, frame["customer_id"], tables.get("customers"), changes)
        product = EntityLookup(history.products, frame["product_id"], tables.get("products"), changes)
        shown = basket_features(frame, self._attributes)
        effects = self._effects.features(frame, self._attributes, updates)
        lines = _Lines(frame, pd.factorize(frame["basket"])[0], customer, product, changes, shown, effects)
        with np.errstate(invalid="ignore"):  # a mean of nothing is a blank
            return [
                *_records(lines),
                *self._pair(lines),
                *_amounts(lines),
                *_basket(lines),
                *_attributes("customer", customer, skip=ORDER_COUNT),
                *_attributes("product", product, skip="price"),
                *self._levels(lines),
                *_line_attributes(lines, self._attributes),
            ]

    def _pair(self, lines: _Lines) -> Iterator[ReasonCode]:
        """Give the customer's past with this product, and the walk's score."""
        customer, product, basket = lines.customer, lines.product, lines.basket
        pair = pair_tallies(self.history, customer, product, lines.changes)
        returned, due, idle_days = pair["returned"], pair["due"], pair["idle_days"]
        yield ReasonCode(
            {"returned_before": np.log1p(returned)},
            "The customer has not returned this product before",
            "The customer has returned this product before",
            threshold=0,
            monotonic=True,
        )
        yield ReasonCode(
            {"kept_before": np.log1p(np.maximum(due - returned, 0)), "last_bought": np.log1p(idle_days)},
            "The customer has not kept this product before",
            "The customer has bought and kept this product before",
            threshold=0,
        )
        yield ReasonCode(
            {"basket_bought_before": basket_mean(basket, pair["bought"] > 0)},
            "Much of the basket is new to the customer",
            "The customer has bought much of the basket before",
        )
        rerank = self._rerank
        targets = rerank.priors.targets_of(customer.positions, customer.encoded)
        scores = rerank.scores(targets, customer.code, product.position)
        # Against the shop-wide prior, so that it says what is particular to this customer.
        usual = product.per_line(rerank.priors.popularity * rerank.scale)
        if lines.changes:  # the graph has the returns of an order that was in training
            scores[lines.changes.updates.in_training] = np.nan
        yield ReasonCode(
            {WALK: np.log(np.maximum(scores / usual, _WALK_TOLERANCE))},
            "The product is far from this customer's returns on the return graph",
            "Customers with similar returns send this product back",
            monotonic=True,
        )

    def _levels(self, lines: _Lines) -> Iterator[ReasonCode]:
        """Give the customer's record with each attribute such as brand, and its repeats in the basket."""
        customer, product, basket = lines.customer, lines.product, lines.basket
        for name, lifts in self._level_lifts.items():
            yield ReasonCode(
                {f"customer_lift:{name}": lifts.log_lift(customer, product, lines.changes)},
                f"The customer rarely returns this {name}",
                f"The customer often returns this {name}",
                threshold=0,
                monotonic=True,
            )
            # A level that is new to the model can still repeat.
            repeats = log_count_alike(basket, pd.factorize(product.attributes[name])[0][product.code])
            yield ReasonCode(
                {f"basket_repeats:{name}": repeats},
                f"No other line in the basket has this {name}",
                f"Other lines in the basket have the same {name}",
                threshold=0,
            )


def _records(lines: _Lines) -> Iterator[ReasonCode]:
    """Give the return records of the customer and of the product."""
    customer, product = lines.customer, lines.product
    yield ReasonCode(
        {
            "customer_lift": customer.log_lift("returned", "due"),
            "customer_recent_lift": customer.log_lift("recent_returned", "recent_due"),
            "customer_order_lift": customer.log_lift("orders_returned", "orders_due"),
            **lines.effects_of((CUSTOMER,)),
        },
        "The customer returns less than most",
        "The customer returns more than most",
        "The customer has no return record",
        monotonic=True,
    )
    orders, bought = (customer.tally(name) for name in ("orders", "bought"))
    yield ReasonCode(
        {"customer_orders": np.log1p(orders), "customer_lines": np.log1p(bought)},
        "The customer has few or no earlier orders",
        "The customer has many earlier orders",
    )
    guest = lines.frame["customer_id"].isna().to_numpy(float)
    yield ReasonCode({"guest": guest}, "The order is not a guest's", "The order is a guest's", threshold=0.5)
    yield ReasonCode(
        {
            "product_lift": product.log_rate(),
            "product_recent_lift": product.log_lift("recent_returned", "recent_due"),
            **lines.effects_of((PRODUCT,), (FAMILY,)),
        },
        "The product comes back less than most",
        "The product comes back more than most",
        "The product has no return record",
        monotonic=True,
    )
    yield ReasonCode(
        {"product_lines": np.log1p(product.tally("bought"))},
        "The product has few or no earlier sales",
        "The product has many earlier sales",
    )


def _amounts(lines: _Lines) -> Iterator[ReasonCode]:
    """Give the price, discount, quantity and value."""
    customer, product, basket = lines.customer, lines.product, lines.basket
    paid, units = lines.frame["price"].to_numpy(), lines.frame["quantity"].to_numpy()
    usual_price = product.mean("price", "priced")
    unit_price = np.where(np.isnan(paid), usual_price, np.maximum(paid, 0))
    price, quantity, value = np.log1p(unit_price), np.log1p(units), np.log1p(unit_price * units)
    yield ReasonCode(
        {"price": price, **lines.pick("paid", "free", "below_dearest")},
        "The price is low",
        "The price is high",
    )
    yield ReasonCode(
        {"discount": np.log1p(usual_price) - price},
        "The price is at or above the product's usual one",
        "The price is below the product's usual one",
        threshold=1e-3,
    )
    usual_quantity = product.mean("log_quantity", "bought")
    yield ReasonCode(
        {
            "quantity": quantity,
            "usual_quantity": usual_quantity,
            "quantity_for_product": quantity - usual_quantity,
            "quantity_for_customer": quantity - customer.mean("log_quantity", "bought"),
            "quantities_in_basket": basket_mean(basket, quantity - usual_quantity),
        },
        "The quantity is small",
        "The quantity is large",
    )
    yield ReasonCode(
        {"value": value, "value_in_basket": value - basket_mean(basket, value)},
        "The line's value is low",
        "The line's value is high",
    )


def _basket(lines: _Lines) -> Iterator[ReasonCode]:
    """Give the basket's size, risk and repeats."""
    customer, product, basket = lines.customer, lines.product, lines.basket
    size = lines.shown["basket_size"]
    usual_size = np.log(customer.mean("bought", "orders"))
    yield ReasonCode(
        {
            "basket_size": size,
            "basket_size_for_customer": size - usual_size,
            **lines.pick("alone", "distinct", "basket_value", "dearest"),
        },
        "The basket is small",
        "The basket is large",
    )
    of_item = (
        effect for name, effect in lines.effects.items() if not name.startswith(feature_name(CUSTOMER))
    )
    item = sum(of_item, np.zeros(len(basket)))
    yield ReasonCode(
        {"item_effect": item},
        "Items like this come back less than most",
        "Items like this come back more than most",
        threshold=0,
        monotonic=True,
    )
    yield ReasonCode(
        {"basket_lift": basket_mean(basket, product.log_rate()), "basket_effect": basket_mean(basket, item)},
        "The basket's products come back less than most",
        "The basket's products come back more than most",
        monotonic=True,
    )
    yield ReasonCode(
        lines.pick("copies", "has_copies", "identical"),
        "The basket holds this product once",
        "The basket holds several sizes or copies of this product",
        threshold=0,
    )


def _line_attributes(lines: _Lines, attributes: LineAttributes) -> Iterator[ReasonCode]:
    """Give the record of each of the line's attributes, such as its size, and their mix in the basket."""
    for name in attributes.numbers:
        low, high, blank = (f"The line's {name} is {word}" for word in ("low", "high", "unknown"))
        yield ReasonCode(lines.pick(PREFIX + name), low, high, blank)
    for name in attributes.levels:
        column = PREFIX + name
        wording = {
            (column,): (
                f"Lines with this {name} come back less than most",
                f"Lines with this {name} come back more than most",
            ),
            (PRODUCT, column): (
                f"The product rarely comes back in this {name}",
                f"The product often comes back in this {name}",
            ),
            (CUSTOMER, column): (
                f"The customer rarely returns this {name}",
                f"The customer often returns this {name}",
            ),
        }
        for factor, (low, high) in wording.items():
            if effect := lines.effects_of(factor):
                yield ReasonCode(effect, low, high, threshold=0, monotonic=True)
        yield ReasonCode(
            lines.pick(f"variety:{name}"),
            f"The basket holds this product in one {name}",
            f"The basket holds this product in more than one {name}",
            threshold=0,
        )
        yield ReasonCode(
            lines.pick(f"repeats:{name}"),
            f"No other line in the basket has this {name}",
            f"Other lines in the basket have the same {name}",
            threshold=0,
        )


def _attributes(whose: str, entity: EntityLookup, skip: str) -> Iterator[ReasonCode]:
    for column, (name, kind) in enumerate(entity.stats.kinds.items()):
        if name != skip:
            encoded = entity.encoded[:, column]
            low, high, blank = (f"The {whose}'s {name} is {word}" for word in (*_WORDS[kind], "unknown"))
            feature = {f"{whose}:{name}": signed_log1p(encoded)[entity.code]}
            yield ReasonCode(feature, low, high, blank, monotonic=kind == "level")
