"""What the tables given at scoring ask of a version: forecasts, orders or totals, perhaps with a scenario."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING

import pandas as pd

from tillwise.data.frames import Remarks, among, with_columns
from tillwise.errors import InputError
from tillwise.models.contract import AGGREGATES, Combiner, Tables
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.encoding import Encoding
from tillwise.models.store_forecast.forecast import quantile_name
from tillwise.models.store_forecast.ids import with_known_ids
from tillwise.models.store_forecast.orders import check_stock, orders, with_unsold
from tillwise.models.store_forecast.request import Request, summarise
from tillwise.models.store_forecast.scenario import ROW, Scenario, compared
from tillwise.models.store_forecast.spec import FORECAST
from tillwise.models.store_forecast.supply import allocate

if TYPE_CHECKING:
    from tillwise.models.store_forecast.model import ForecastModel

CASE = "case"  # of the aggregates: those of the plan, those of the scenario, or its rows that matched


@dataclass(frozen=True)
class Question:
    """Its public methods are the steps of `Model`, in their order."""

    model: "ForecastModel"
    tables: Tables

    def aggregate(self) -> pd.DataFrame | None:
        if self.tables["sales"].empty:
            return None
        model, sales = self.model, self._table("sales")
        with_rows = any(member.reads_other_products for member in model.ensemble.members.values())
        summary = partial(summarise, encoding=model.encoding, archive=model.archive, with_rows=with_rows)
        cases = {"plan": summary(sales)}
        if self._scenario:
            cases["scenario"] = summary(self._scenario.applied(sales))
            cases["matched"] = self._scenario.cells(pd.concat([sales[SERIES], self._stocked]))[
                [ROW]
            ].drop_duplicates()
        return pd.concat([rows.assign(**{CASE: case}) for case, rows in cases.items()], ignore_index=True)

    def notes(self) -> list[str]:
        settings, ordering = self.model.settings, "stock" in self.tables
        if self.model.intervals is not None and (ordering or settings.totalled or settings.quantiles):
            raise InputError(
                "This version is from release 0.1.0, and has only an 80% interval for each series. "
                "Train it again to use stock, group_by or quantiles."
            )
        if ordering:
            check_stock(self._table("stock"), self.model.encoding)
        if AGGREGATES not in self.tables:
            return []
        notes = self._plan.notes(ordering)
        if self._scenario:
            notes += self._scenario.notes(self.tables[AGGREGATES][ROW].dropna(), self._plan.periods[1])
        return notes + ["Orders are for each series, so group_by is not used."] * (
            ordering and settings.totalled
        )

    def answer(self) -> pd.DataFrame:
        if self.tables["sales"].empty or (sales := self._plan.without_strays(self._table("sales"))).empty:
            rows = with_columns(pd.DataFrame(), (each for each in FORECAST.outputs if not each.optional))
            asked = dict.fromkeys(map(quantile_name, self.model.settings.quantiles), 0.0)
            return rows.astype({"horizon": int}).assign(**asked)
        if len(stocked := self._stocked):
            quiet = stocked[among(stocked, sales, ["product_id"]) & ~among(stocked, sales, SERIES)]
            sales = pd.concat([sales, self._blank_rows(quiet)], ignore_index=True) if len(quiet) else sales
        return self._in_blocks(sales)

    def combiner(self) -> Combiner | None:
        if AGGREGATES not in self.tables:
            return None
        if "stock" in self.tables:
            return self._order_sheet
        if not (settings := self.model.settings).totalled:
            return None
        directory = self.model.directory.updated(self.tables)
        directory.check(settings.group_by)
        labels = partial(directory.labels, columns=settings.group_by)
        return lambda rows, _: self.model.ensemble.totals.summed(rows, labels, settings.quantiles)

    def _order_sheet(self, rows: pd.DataFrame, remarks: Remarks) -> pd.DataFrame:
        """Add the products of `stock` that were in no chunk."""
        if len(quiet := self._stocked[~among(self._stocked, rows, ["product_id"])]):
            rows = pd.concat([rows, self._in_blocks(self._blank_rows(quiet))])
        return self.model.directory.updated(self.tables).named(
            with_unsold(rows, self._table("stock"), remarks)
        )

    def _in_blocks(self, sales: pd.DataFrame) -> pd.DataFrame:
        return pd.concat(map(self._compared, self._plan.blocks(sales)), ignore_index=True)

    def _compared(self, sales: pd.DataFrame) -> pd.DataFrame:
        rows, archive = self._rows(self._plan, sales), self.model.archive
        if not self._scenario:
            return rows
        changed = self._rows(self._request("scenario"), self._scenario.applied(sales))
        seen = archive.of_products(sales["product_id"].unique()) if archive.rows else sales
        return compared(rows, changed, self._scenario.extrapolated(sales, seen))

    def _rows(self, request: Request, sales: pd.DataFrame) -> pd.DataFrame:
        """Give the forecasts of these series, or with `stock` their orders."""
        (panel, encoding), settings = request.panel(sales, self._encoding), self.model.settings
        given = among(panel.keys, sales, SERIES)
        found = self.model.forecast(panel, encoding, panel.length - 1, given).begun(panel)
        supply = self._table("supply", ["product_id"]) if "supply" in self.tables else None
        if found.demand and "stock" in self.tables:
            series = panel.keys.assign(date=request.next_day, status=found.status(panel))[given]
            return orders(
                series, found.demand.later_by(request.elapsed), self._table("stock"), supply, settings
            )
        rows = found.as_rows(panel, encoding, given, with_error=settings.totalled)
        return rows if supply is None else rows.assign(allocation=allocate(rows, supply, encoding.calendar))

    def _table(self, name: str, ids: list[str] = SERIES) -> pd.DataFrame:
        return with_known_ids(self.tables[name], name, ids, self.model.encoding)

    def _request(self, case: str) -> Request:
        aggregates = self.tables[AGGREGATES]
        return Request(aggregates[aggregates[CASE] == case], self.model.encoding, self.model.archive)

    def _blank_rows(self, series: pd.DataFrame) -> pd.DataFrame:
        """Name these series in the first period forecast, with no plan."""
        first = self.model.encoding.calendar.labels(self._plan.periods[1] + 1)[()]
        blanks = self.model.archive.of_products([]).reindex(series.index)
        return blanks.assign(**series, date=first).reset_index(drop=True)

    @cached_property
    def _plan(self) -> Request:
        return self._request("plan")

    @cached_property
    def _scenario(self) -> Scenario | None:
        return (
            Scenario.of(self.tables["scenario"], self.model.encoding) if "scenario" in self.tables else None
        )

    @cached_property
    def _stocked(self) -> pd.DataFrame:
        """The series of `stock` that training knew. A slow seller needs an order without a recent row."""
        if "stock" not in self.tables or not self.model.archive.rows:
            return pd.DataFrame(columns=SERIES, dtype="str")
        series = self._table("stock")[SERIES]
        if AGGREGATES in self.tables:  # a store with no rows at all was left out on purpose
            series = series[among(series, self._plan.part("stores"), ["store_id"])]
        return series[among(series, self.model.archive.series, SERIES)]

    @cached_property
    def _encoding(self) -> Encoding:
        encoding, tables = self.model.encoding, self.tables
        if "stores" in tables:
            stores = encoding.stores.updated(tables["stores"], self.model.settings.radius_km)
            encoding = replace(encoding, stores=stores)
        if "products" in tables:
            encoding = replace(encoding, catalog=encoding.catalog.updated(tables["products"]))
        return encoding
