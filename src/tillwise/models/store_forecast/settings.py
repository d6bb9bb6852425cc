"""What a user can set."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from tillwise.data.ledger.schema import LedgerSettings
from tillwise.settings import Device, Options, Search, setting

Frequency = Literal["daily", "weekly", "monthly"]
Link = Literal["near", "chain", "trade_area"]
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]*$")]
NETWORK, CHRONOS = "gcn_lstm", "chronos"
OFF = "none"  # as a setting's value: no column is used, whatever its header


class DataSettings(LedgerSettings):
    horizon: int = setting(4, "How many periods to forecast.", ge=1, le=92)
    frequency: Literal["auto", Frequency] = setting(
        "auto", "The length of a period. Finer rows are summed into it; auto follows the dates."
    )
    absent: Literal["zero", "unknown"] = setting(
        "zero", "What a period with no row means, once a store has begun to sell a product."
    )
    closed_after: int | None = setting(
        None,
        "A store that sold nothing for this many periods is closed. Empty: 56 days, 13 weeks or 4 months.",
        ge=1,
        le=366,
    )
    test_periods: int | None = setting(
        None,
        "The last periods, kept for the backtest. Empty: 28 days, 26 weeks or 6 months, "
        "and at most a fifth of the history.",
        ge=1,
    )
    known_ahead: list[str] | None = setting(
        None,
        "The columns of sales that are planned in advance, such as price. "
        "Empty: those that future rows fill, and prices, promotions, holidays and opening flags.",
    )
    country: str | None = setting(
        None,
        "Whose holidays and shopping days to learn: a code such as US or DE-BY, a column of stores, or none. "
        "Empty: a column of stores called country.",
    )
    stockout_column: str | None = setting(
        None,
        "The column of sales that marks stock-outs, as yes or a share of the period, or none. "
        "Empty: one called stockout, out_of_stock or the like.",
    )
    radius_km: float = setting(3.0, "Stores at most this far apart are neighbours.", ge=0, le=1000)
    links: list[Link] = setting(
        ["near", "chain", "trade_area"], "The relations that link stores, when a graph table is given."
    )

    @field_validator("country", mode="before")
    @classmethod
    def _is_text(cls, country: object) -> object:
        if country is False:
            raise ValueError(f"YAML reads NO as false. Write Norway, or {OFF} for no holidays")
        return country


class ScoringSettings(Options):
    service_level: float = setting(
        0.95,
        "The chance that an order, with the stock there is, meets all demand in its cover.",
        ge=0.01,
        le=0.99,
    )
    quantiles: list[Annotated[float, Field(ge=0.01, le=0.99)]] = setting(
        [], "Levels to give as columns: [0.5, 0.95] adds q50 and q95."
    )
    group_by: list[str] = setting(
        ["store_id", "product_id"],
        "Total the forecasts by these columns of stores or products. [] is the whole chain.",
    )

    @property
    def totalled(self) -> bool:
        return set(self.group_by) != {"store_id", "product_id"}

    @field_validator("quantiles", "group_by", mode="before")
    @classmethod
    def _as_list(cls, typed: Any) -> Any:
        """Take a list as people type it, with no brackets."""
        if isinstance(typed, str):
            return [item.strip() for item in typed.split(",")]
        return [typed] if isinstance(typed, float) else typed

    @field_validator("quantiles")
    @classmethod
    def _in_order(cls, levels: list[float]) -> list[float]:
        return sorted({round(level, 6) for level in levels})


class ForecastSettings(ScoringSettings, DataSettings):
    method: Name = setting(
        "auto",
        "auto blends the members. Or one alone: gcn_lstm, regression, trees, seasonal, chronos or your own.",
    )
    members: list[Name] = setting(
        [NETWORK, "regression", "trees", "seasonal"], "The forecasters that auto blends.", min_length=1
    )
    pretrained: str | None = setting(
        None,
        "Adds Chronos-2: amazon/chronos-2, perhaps with @REVISION, or a folder. It needs an extra.",
    )
    variant: Literal["scaled", "paper"] = setting(
        "scaled", "paper is the literal model, alone: graph-mixed log1p inputs, and squared error on log1p."
    )
    conv: Literal["gcn", "gat", "sage"] = setting("gcn", "The kind of graph convolution.")
    layers: Annotated[int, Search(1, 2)] = setting(1, "How many graph convolutions.", ge=1, le=4)
    window: int = setting(16, "How many periods the LSTM reads.", ge=2, le=120)
    hidden: Annotated[int, Search(choices=(16, 24, 48))] = setting(24, "The LSTM's width.", ge=4, le=256)
    learning_rate: Annotated[float, Search(1e-3, 1e-2, log=True)] = setting(
        5e-3, "AdamW's step size.", gt=0, le=1
    )
    dropout: Annotated[float, Search(0.0, 0.5)] = setting(
        0.3, "The share of the head's inputs hidden in each training step.", ge=0, le=0.9
    )
    absolute_share: float = setting(
        0.7,
        "Absolute error's share of the loss. The rest is Poisson deviance, which sets totals.",
        ge=0,
        le=0.9,
    )
    epochs: int = setting(16, "The most epochs to train for.", ge=1, le=1000)
    patience: int = setting(3, "Stop after this many epochs with no gain on validation.", ge=1)
    batch_windows: int | None = setting(
        None,
        "Windows in a training step. Empty: chosen from the data's size.",
        ge=16,
        le=2**20,
    )
    device: Device = "auto"

    @model_validator(mode="after")
    def _chronos_is_named(self) -> Self:
        if CHRONOS in self.members or (self.method == CHRONOS and not self.pretrained):
            raise ValueError("Chronos-2 is chosen by a setting of its own: pretrained=amazon/chronos-2")
        return self

    @property
    def blended(self) -> list[str]:
        """The members to fit."""
        if self.method == "auto":
            return [NETWORK] if self.variant == "paper" else list(dict.fromkeys(self.members))
        return ["seasonal"] if self.method == CHRONOS else [self.method]  # which only finds the closures

    def search_space(self) -> dict[str, Search]:
        return super().search_space() if NETWORK in self.blended else {}
