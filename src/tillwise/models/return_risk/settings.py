"""The settings of the split, the walk and the line classifier."""

from typing import Annotated, Literal, Self

from pydantic import model_validator

from tillwise.data.ledger.schema import LedgerSettings
from tillwise.settings import Options, Search, setting

FOLDS = 5
CLASSIFIER_SETTINGS = {"shrinkage", "tree_share", "tree_depth", "trees"}
_IDLE_IN_PAPER = ("history_weight", "exposure_weight", "attribute_weight", "degree_power", "half_life_days")


class DataSettings(LedgerSettings):
    split: Literal["time", "paper"] = setting(
        "time",
        "How lists are tested: on the latest orders, or on a random fifth of the returns of customers with "
        "more than two. Line probabilities are always tested on the latest orders.",
    )
    test_share: float = setting(0.2, "The latest share of order lines kept for testing.", ge=0.05, le=0.3)
    test_windows: int = setting(
        3,
        "The most test windows. Earlier ones, as large as test_share, are added while too few customers "
        "have returns in the test.",
        ge=1,
        le=12,
    )
    fold: int = setting(0, "Which fifth split=paper holds out.", ge=0, lt=FOLDS)
    return_delay_days: float = setting(
        0.0, "Days from order to return, assumed where returned_at is absent or blank.", ge=0, le=365
    )
    trust: list[str] = setting(
        [], "Further columns to learn from, though they seem to be known only after the orders."
    )


class Costs(Options):
    return_cost: float | None = setting(None, "What it costs the shop when an order has a return.", ge=0)
    action_cost: float | None = setting(None, "What it costs to act on one order, lost sales included.", ge=0)
    action_effect: float | None = setting(
        None,
        "The share of returns that acting prevents. This is your assumption: orders cannot show it.",
        ge=0,
        le=1,
    )

    @property
    def has_costs(self) -> bool:
        return self.return_cost is not None

    @model_validator(mode="after")
    def _all_or_none(self) -> Self:
        missing = [name for name in Costs.model_fields if getattr(self, name) is None]
        if 0 < len(missing) < len(Costs.model_fields):
            raise ValueError(
                "A decision needs return_cost, action_cost and action_effect. "
                f"Set {' and '.join(missing)} too."
            )
        return self


class ReturnSettings(Costs, DataSettings):
    variant: Literal["exposure", "paper"] = setting(
        "exposure", "Restart the walk at the customer's own purchases and returns, or as the paper does."
    )
    top_n: int = setting(15, "The most products, or similar customers, in a list.", ge=1, le=1000)
    alpha: Annotated[float, Search(0.1, 0.9)] = setting(
        0.5, "How much a product's score comes from the walk rather than its prior.", ge=0, le=1
    )
    beta: Annotated[float, Search(0.1, 0.95)] = setting(
        0.8, "How much a customer's score comes from the walk rather than their prior.", ge=0, le=1
    )
    history_weight: Annotated[float, Search(0.02, 2, log=True)] = setting(
        0.1, "The restart at the customer's own node and past returns.", ge=0, le=1000
    )
    exposure_weight: Annotated[float, Search(0.3, 3, log=True)] = setting(
        1.0, "The restart at the customer's purchases, times each product's return rate.", ge=0, le=1000
    )
    attribute_weight: Annotated[float, Search(0.01, 3, log=True)] = setting(
        0.1, "The restart at customers and products with similar attributes.", ge=0, le=1000
    )
    prior_weight: float = setting(
        0.3, "The restart at the shop's smoothed returns, which every customer shares.", gt=0, le=1000
    )
    degree_power: Annotated[float, Search(0.25, 0.75)] = setting(
        0.5, "Scores are multiplied by the product's number of returns to this power.", ge=0, le=2
    )
    half_life_days: Annotated[float, Search(45, 720, log=True)] = setting(
        150.0, "The age at which a purchase counts half as exposure.", ge=1
    )
    shrinkage: Annotated[float, Search(10, 10_000, log=True, objective="log_loss_to_date")] = setting(
        300.0, "The L2 penalty on the linear part of the line classifier.", ge=0.01, le=1e9
    )
    tree_share: Annotated[float, Search(0.1, 0.9, objective="log_loss_to_date")] = setting(
        0.5, "The boosted trees' share of a line's log odds. The rest is linear.", ge=0, le=1
    )
    tree_depth: Annotated[int, Search(3, 6, objective="log_loss_to_date")] = setting(
        5, "The depth of each boosted tree.", ge=1, le=10
    )
    trees: int = setting(100, "The number of boosted trees.", ge=1, le=2000)

    @model_validator(mode="after")
    def _walk_has_one_answer(self) -> Self:
        if self.alpha * self.beta > 0.9999:
            raise ValueError(
                "alpha × beta must be at most 0.9999: at 1 the walk never restarts, so it has no unique "
                "answer. Lower alpha or beta."
            )
        return self

    def search_space(self) -> dict[str, Search]:
        idle = _IDLE_IN_PAPER if self.variant == "paper" else ()
        return {name: search for name, search in super().search_space().items() if name not in idle}
