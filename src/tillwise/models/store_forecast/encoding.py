"""How raw rows are read: the same in training and in scoring."""

from dataclasses import dataclass, field
from typing import Annotated

from tillwise.data.state import Stored
from tillwise.models.store_forecast.attributes import AttributeEncoder, Catalog
from tillwise.models.store_forecast.countries import Countries
from tillwise.models.store_forecast.covariates import Covariates
from tillwise.models.store_forecast.periods import Calendar
from tillwise.models.store_forecast.stockouts import StockoutColumn
from tillwise.models.store_forecast.stores import Stores


@dataclass(frozen=True)
class Encoding:
    """Everything that is fitted to the raw tables before a forecaster sees them."""

    calendar: Calendar
    covariates: Annotated[Covariates, Stored("drivers")]
    store_encoder: AttributeEncoder
    stores: Stores
    products: list[str]
    typical_units: float  # of a series in a period
    absent_is_zero: bool
    closed_after: int
    horizon: int
    catalog: Annotated[Catalog, Stored(prefix="catalog.")]
    countries: Countries = field(default_factory=Countries)
    stockouts: StockoutColumn = field(default_factory=StockoutColumn)
