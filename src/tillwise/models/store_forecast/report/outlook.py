"""The coming periods, the plan behind them, and what that plan does: for the report and its workbook."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.effects import CONFIDENCE, plan_effects
from tillwise.models.store_forecast.model import ForecastModel
from tillwise.models.store_forecast.report.tables import SHOWN_ROWS, titled
from tillwise.report.blocks import Block, Grid, Section, show

SHOWN_PERIODS, SHOWN_EFFECTS, SHOWN_PRODUCTS = 7, 4, 50


@dataclass(frozen=True)
class Outlook:
    dataset: ForecastDataset
    rows: pd.DataFrame  # as scoring gives them
    plan: pd.DataFrame  # the planned columns of the same rows
    effects: pd.DataFrame

    @classmethod
    def of(cls, dataset: ForecastDataset, model: ForecastModel) -> Self:
        panel, encoding = dataset.panel, dataset.encoding
        found = model.forecast(panel, encoding, panel.length - 1).begun(panel)
        rows = found.as_rows(panel, encoding, np.ones(len(panel.keys), bool), with_error=False)
        planned = (x[:, panel.length :].reshape(len(rows), x.shape[2]) for x in (panel.numbers, panel.labels))
        effects = plan_effects(model.ensemble.history(panel, encoding, panel.length - 1))
        return cls(dataset, rows, encoding.covariates.decode(*planned), effects)

    def sheets(self) -> dict[str, pd.DataFrame]:
        named = self.dataset.directory.named
        rows = named(self.rows)
        sheets = {"Forecast": rows.join(self.plan.rename(columns={name: f"planned {name}" for name in rows}))}
        return sheets | ({"Effects": named(self.effects)} if len(self.effects) else {})

    def sections(self) -> list[Section]:
        first, last = self.rows["date"].agg(["min", "max"])
        total = (
            f"{self.rows['forecast'].sum():,.0f} units are expected from {first:%Y-%m-%d} to {last:%Y-%m-%d}"
        )
        blocks: list[Block] = [
            f"{total}, of the {self.rows['product_id'].nunique():,} products sampled for training. This "
            "report and results.xlsx cover only those. Score the sales for the forecasts of all products."
            if self.dataset.sampled
            else f"{total}. results.xlsx, beside this report, has every store, product and period."
        ]
        ways = {"By product": ["product_id"], "By store": ["store_id"], "By store and product": SERIES}
        several = [name for name in SERIES if self.rows[name].nunique() > 1] or ["product_id"]
        blocks += [self._by(title, ids) for title, ids in ways.items() if set(ids) <= set(several)]
        sections = [Section("What comes next", blocks + self._plan())]
        return sections + ([Section("Prices and promotions", self._effects())] if len(self.effects) else [])

    @property
    def _noun(self) -> str:
        return self.dataset.encoding.calendar.seasonality.noun

    @cached_property
    def _periods(self) -> pd.Series:
        """Head each row's column. A long horizon is shown in runs of several periods, by their first date."""
        run = -(-self.dataset.encoding.horizon // SHOWN_PERIODS)
        run = 7 * -(-run // 7) if run > 1 and self._noun == "day" else run
        starts = self.rows["date"].groupby((self.rows["horizon"] - 1) // run).transform("min")
        return starts.map({date: f"{'From ' * (run > 1)}{date:%Y-%m-%d}" for date in starts.unique()})

    def _by(self, title: str, ids: list[str]) -> Grid:
        panel, horizon = self.dataset.panel, self.dataset.encoding.horizon
        table = self.rows.groupby([*ids, self._periods])["forecast"].sum().unstack()
        sold = panel.keys.assign(units=np.nansum(panel.units[:, -horizon:], axis=1, dtype=float))
        table["Total"] = table.sum(axis=1)
        table[f"Last {horizon} {self._noun}s" if horizon > 1 else f"Last {self._noun}"] = sold.groupby(ids)[
            "units"
        ].sum()
        shown = titled(table.nlargest(SHOWN_ROWS, "Total").reset_index(), self.dataset.directory)
        shown.loc[len(shown)] = ["All", *[""] * (shown.shape[1] - table.shape[1] - 1), *table.sum()]
        caption = (
            f"Units, for the largest {SHOWN_ROWS} of {len(table):,}." if len(table) > SHOWN_ROWS else "Units."
        )
        spec = ",.0f" if table["Total"].max() >= 20 * len(table.columns) else ",.1f"
        return Grid.of(title, shown, caption, dict.fromkeys(table.columns, spec))

    def _plan(self) -> list[Block]:
        if self.plan.columns.empty:
            return ["No column of sales is planned, so the forecast assumes no change of price or promotion."]
        trading = self.rows["status"] != "closed"
        by_period = self.plan[trading].groupby(self._periods)
        table = pd.DataFrame({name: by_period[name].agg(_summary) for name in self.plan}).T
        caption = (
            "A number's mean and range over the series, or the labels used. The plan comes from future rows "
            "of sales. Where they are silent, each series keeps its usual value."
        )
        return [Grid.of("The plan assumed", table.reset_index(names="Column"), caption)]

    def _effects(self) -> list[Block]:
        effects = self.effects.assign(title=self.effects["column"] + ": " + self.effects["measure"])
        words = effects.assign(
            cell=[_estimate(*row) for row in effects[["measure", "estimate", "low", "high"]].to_numpy()]
        )
        table = words.pivot(index="product_id", columns="title", values="cell")[
            effects["title"].unique()[:SHOWN_EFFECTS]
        ]
        sizes = self.rows.groupby("product_id")["forecast"].sum()[table.index]
        shown = titled(table.loc[sizes.nlargest(SHOWN_PRODUCTS).index].reset_index(), self.dataset.directory)
        caption = f"With {CONFIDENCE:.0%} intervals, if it changed often enough. results.xlsx has them all."
        return [
            "An elasticity of −2 means that a value 1% higher sold 2% less. A lift is the change in sales "
            "with that value. Each store is compared with itself in nearby periods. These were not "
            "experiments: a price that is cut because sales are falling seems to do less than it does.",
            Grid.of("What the plan does to each product", shown, caption),
        ]


def _summary(values: pd.Series) -> str:
    if values.dtype.kind != "f":
        return ", ".join(values.value_counts().index[:3]) or "–"
    low, mean, high = (show(float(value)) for value in values.agg(["min", "mean", "max"]))
    return mean if low == high else f"{mean} ({low} to {high})"


def _estimate(measure: str, estimate: float, low: float, high: float) -> str:
    spec = ".2f" if measure == "elasticity" else "+.0%"
    return format(estimate, spec) + ("" if np.isnan(low) else f" ({low:{spec}} to {high:{spec}})")
