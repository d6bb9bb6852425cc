"""The report's headline, and its sections on the backtest and where its error lies."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tillwise.models.contract import Metrics
from tillwise.models.store_forecast.checks import Comparison
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.ensemble import Ensemble
from tillwise.models.store_forecast.pretrained import MOST_INPUTS
from tillwise.models.store_forecast.report.stores import store_section
from tillwise.models.store_forecast.report.tables import SHOWN_ROWS, titled
from tillwise.models.store_forecast.settings import NETWORK, ForecastSettings
from tillwise.report.blocks import Block, Figure, Grid, Section
from tillwise.report.charts import COLOURS, GREY, chart

PERCENT = {"WAPE": ".1%", "Bias": "+.1%", "Accuracy": ".1%", "Inside the interval": ".1%"}


@dataclass(frozen=True)
class Report:
    """The results of a backtest, to be put into words, tables and figures."""

    dataset: ForecastDataset
    settings: ForecastSettings
    tested: Ensemble
    final: Ensemble
    metrics: Metrics
    baselines: dict[str, Metrics]
    comparison: Comparison
    average_periods: int
    next_period: pd.DataFrame  # the backtest's rows at horizon 1

    @property
    def noun(self) -> str:
        return self.dataset.encoding.calendar.seasonality.noun

    def headline(self) -> str:
        ours, noun = self.metrics, self.noun
        miss = f"{ours['mae_h1']:,.1f} units" if ours["mae_h1"] >= 1 else f"{ours['mae_h1']:.2g} units"
        inside = f"{ours['coverage_h1']:.0%} of outcomes fell inside the 80% interval."
        if "wape_h1" in ours:
            miss += f" ({ours['wape_h1']:.0%} of sales)"
            inside = f"Total sales were forecast {_against(ours['bias_h1'], 'high', 'low')}, and {inside}"
        rivals = {
            "moving_average": f"the {self.average_periods}-{noun} moving average",
            "seasonal_naive": f"the same {noun} of the last season",
            "seasonal_average": f"the mean of the same {noun} in recent seasons",
            "planned_average": f"the mean of like {noun}s with the same plan",
            "pooled_mean": "one average for all stores and products",
        }
        # The headline claims only what holds against every simple forecast.
        order = ["worse", "level", "better"].index
        best = min(
            rivals, key=lambda name: (order(self.comparison.standing(name)), self.baselines[name]["rmse"])
        )
        found = self.comparison.standing("pooled_mean") == "better" or self.comparison.series == 1
        return (
            f"{'' if found else 'No pattern was found in these sales. '}"
            f"A {noun} ahead, the forecast for one product in one store was off by {miss} on average. "
            f"Over all horizons, its RMSE was {self._lead(best)} the closest simple forecast, "
            f"{rivals[best]}. {inside}"
            f"{' The test is of a sample of the products.' * self.dataset.sampled}"
        )

    def sections(self) -> list[Section]:
        overall: list[Block] = [self._total(), self._by_horizon(), *self._low_baselines()]
        worst: list[Block] = [self._worst("product_id", "By product"), self._worst("store_id", "By store")]
        return [
            Section("Forecast against actual", overall),
            Section("The blend", self._blend()),
            Section("Sample stores", self._sample_stores()),
            Section("Where the error lies", worst),
            store_section(self.dataset, self._graph()),
        ]

    def _graph(self) -> list[str]:
        if "no_graph" not in self.baselines:
            return []
        return [
            f"Over all horizons, the GCN-LSTM's RMSE was {self._lead('no_graph', NETWORK)} the same network "
            "fine-tuned without links. A per cent or two can come from the luck of training alone."
        ]

    def _lead(self, baseline: str, of: str = "model") -> str:
        ours, theirs = self.baselines.get(of, self.metrics)["rmse"], self.baselines[baseline]["rmse"]
        if self.comparison.standing(baseline, of) == "level":
            return "level, within the noise, with that of"
        return f"{_against(ours / theirs - 1, 'above', 'below') if theirs else 'above'} that of"

    def _blend(self) -> list[Block]:
        weights, horizon = self.tested.weights, self.dataset.encoding.horizon
        rows = [("The blend", 1.0, 1.0, self.metrics)]
        rows += [
            (name, weight, self.final.weights.get(name, 0.0), self.baselines[name])
            for name, weight in weights.items()
        ]
        table = pd.DataFrame(
            [
                (*row, *(scores.get(name, np.nan) for name in ("rmse", "mae", "bias")))
                for *row, scores in rows
            ],
            columns=["Forecaster", "Weight in the test", "Weight in this version", "RMSE", "MAE", "Bias"],
        )
        formats = PERCENT | dict.fromkeys(table.columns[1:3], ".0%")
        caption = "Weights and quantiles come from rolling backtests on the periods before each fit."
        blocks: list[Block] = [Grid.of("Each forecaster alone", table, caption, formats)]
        if self.final.reach < horizon:
            blocks.append(
                f"Those backtests could look {self.final.reach} of the {horizon} {self.noun}s ahead. "
                "Further quantiles are extrapolated."
            )
        if self.settings.pretrained and not self.final.pretrained.source:
            blocks.append(
                f"Chronos-2 joins only method=auto, and up to {MOST_INPUTS:,} series and planned columns."
            )
        return blocks

    def _low_baselines(self) -> list[str]:
        """Explain each baseline that has a lower MAE only because it forecasts too little."""
        return [
            f"The baseline {name} has a lower MAE, but forecasts {-scores['bias']:.0%} too little in "
            "total. Where sales are uneven, forecasting low lowers MAE, and leaves shelves empty."
            for name, scores in self.baselines.items()
            if scores["mae"] < self.metrics["mae"]
            and scores.get("bias", 0) < min(0, self.metrics.get("bias", 0)) - 0.1
        ]

    def _total(self) -> Figure:
        totals = self.next_period.groupby("date")[["units", "forecast"]].sum()
        return _line_chart(
            f"All stores and {'the sampled ' * self.dataset.sampled}products",
            totals,
            f"Each forecast was made one {self.noun} ahead.",
        )

    def _by_horizon(self) -> Grid:
        horizon, split = self.dataset.encoding.horizon, self.dataset.split
        names = {"mae": "MAE", "rmse": "RMSE", "wape": "WAPE", "bias": "Bias", "accuracy": "Accuracy"}
        names["coverage"] = "Inside the interval"
        rows = {str(ahead): f"h{ahead}" for ahead in range(1, horizon + 1)} | {f"Sum of {horizon}": "total"}
        table = pd.DataFrame(
            {f"{self.noun.title()}s ahead": label}
            | {title: self.metrics.get(f"{name}_{suffix}", np.nan) for name, title in names.items()}
            for label, suffix in rows.items()
        )
        caption = (
            f"Over the last {split.end - split.scored} {self.noun}s, which training did not see. "
            "MAE and RMSE are in units. WAPE is the error as a share of sales. "
            "Accuracy is 1 − ‖actual − forecast‖ / ‖actual‖."
        )
        return Grid.of("Error by horizon", table, caption, PERCENT)

    def _sample_stores(self) -> list[Block]:
        """Chart the best seller of a large, a middling and a small store."""
        rows = self.next_period
        sizes = rows.groupby("store_id")["units"].sum().sort_values(ascending=False)
        sizes = sizes[: max(1, (sizes > 0).sum())]
        picks = {
            sizes.index[int(rank * (len(sizes) - 1))]: size
            for size, rank in (("small", 0.8), ("middling", 0.5), ("large", 0.05))
        }
        figures: list[Block] = []
        for store, size in reversed(picks.items()):
            own = rows[rows["store_id"] == store]
            product = own.groupby("product_id")["units"].sum().idxmax()
            series = own[own["product_id"] == product].set_index("date")
            caption = f"The best seller of a {size} store."
            names = self.dataset.directory.named(series[SERIES][:1]).iloc[0].dropna()
            figures.append(_line_chart(f"Store {', '.join(map(str, names))}", series, caption))
        return figures

    def _worst(self, column: str, title: str) -> Grid:
        """Tabulate the products or stores with the most error."""
        rows = self.next_period
        error = rows["forecast"] - rows["units"]
        each = pd.DataFrame({"Units sold": rows["units"], "Units missed": error.abs(), "Bias": error})
        sums = each.groupby(rows[column]).sum()
        worst = sums.nlargest(SHOWN_ROWS, "Units missed")
        sold, error = worst["Units sold"].where(worst["Units sold"] > 0), worst.pop("Bias")
        table = worst.assign(WAPE=worst["Units missed"] / sold, Bias=error / sold)
        caption = f"The {len(worst)} of {len(sums):,} with the most error, one {self.noun} ahead."
        formats = PERCENT | {"Units sold": ",.0f", "Units missed": ",.0f"}
        return Grid.of(title, titled(table.reset_index(), self.dataset.directory), caption, formats)


def _against(change: float, above: str, below: str) -> str:
    return f"{abs(change):.1%} {above if change > 0 else below}"


def _line_chart(title: str, rows: pd.DataFrame, caption: str) -> Figure:
    def draw(axes: Axes) -> None:
        dates = rows.index
        if "lower" in rows:
            band = rows["lower"], rows["upper"]
            axes.fill_between(dates, *band, color=GREY, alpha=0.25, linewidth=0, label="80% interval")
        axes.plot(dates, rows["units"], color=COLOURS[-1], marker="o", ms=3, linewidth=1, label="Actual")
        axes.plot(dates, rows["forecast"], color=COLOURS[0], linewidth=2, label="Forecast")
        axes.set(ylabel="Units", ylim=(min(0, rows["units"].min()), None))
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:,.10g}")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)

    return chart(title, draw, caption)
