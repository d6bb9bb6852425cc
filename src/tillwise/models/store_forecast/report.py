"""The report's headline and sections: the backtest, where its error lies, and the store graph."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from tillwise.models.contract import Metrics
from tillwise.models.store_forecast.checks import Comparison
from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.models.store_forecast.ensemble import Ensemble
from tillwise.models.store_forecast.pretrained import MOST_INPUTS
from tillwise.models.store_forecast.settings import NETWORK, ForecastSettings
from tillwise.report.blocks import Block, Figure, Grid, Section
from tillwise.report.charts import COLOURS, GREY, chart

SHOWN_ROWS = 12
CLOSE_UP_DEGREES = 0.12
MAP_SIZE = (5.4, 4)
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
    outlook: np.ndarray  # [series, horizon], from the end of the data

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
        )

    def sections(self) -> list[Section]:
        overall: list[Block] = [self._outlook(), self._total(), self._by_horizon(), *self._low_baselines()]
        worst: list[Block] = [self._worst("product_id", "Product"), self._worst("store_id", "Store")]
        return [
            Section("Forecast against actual", overall),
            Section("The blend", self._blend()),
            Section("Sample stores", self._sample_stores()),
            Section("Where the error lies", worst),
            _store_section(self.dataset, self._graph()),
        ]

    def _graph(self) -> list[str]:
        if "no_graph" not in self.baselines:
            return []
        return [
            f"Over all horizons, the GCN-LSTM's RMSE was {self._lead('no_graph', NETWORK)} the same network "
            "without links. A difference under about 1% can come from the random seed alone."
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

    def _outlook(self) -> Grid:
        panel, horizon = self.dataset.panel, self.outlook.shape[1]
        periods = panel.start + panel.length + np.array([0, horizon - 1])
        first, last = pd.DatetimeIndex(self.dataset.encoding.calendar.labels(periods))
        sums = {
            f"Last {horizon} {self.noun}s": np.nansum(panel.units[:, -horizon:], axis=1, dtype=float),
            f"Next {horizon} {self.noun}s": self.outlook.sum(axis=1, dtype=float),
        }
        by_product = pd.DataFrame(sums).groupby(panel.keys["product_id"].rename("Product")).sum()
        shown = by_product.nlargest(SHOWN_ROWS, by_product.columns[-1]).reset_index()
        shown.loc[len(shown)] = ["All products", *by_product.sum()]
        caption = f"Units over all stores, {first:%Y-%m-%d} to {last:%Y-%m-%d}, for the largest products."
        return Grid.of("What comes next", shown, caption, dict.fromkeys(sums, ",.0f"))

    def _total(self) -> Figure:
        totals = self.next_period.groupby("date")[["units", "forecast"]].sum()
        return _line_chart(
            "All stores and products", totals, f"Each forecast was made one {self.noun} ahead."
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
            figures.append(_line_chart(f"Store {store}: {product}", series, caption))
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
        return Grid.of(f"By {title.lower()}", table.reset_index(names=title), caption, formats)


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


def _store_section(dataset: ForecastDataset, verdict: list[str]) -> Section:
    stores = dataset.encoding.stores
    places, pairs = stores.table[["longitude", "latitude"]].to_numpy(float), stores.pairs
    degree = np.bincount(pairs.ravel(), minlength=len(places))
    located, alone = ~np.isnan(places).any(axis=1), degree == 0

    def draw(shown: np.ndarray, axes: Axes) -> None:
        lines = list(places[pairs[shown[pairs].all(axis=1)]])
        axes.add_collection(LineCollection(lines, colors=COLOURS[0], lw=0.5, alpha=0.5, rasterized=True))
        for label, colour, chosen in (("No neighbours", GREY, alone), ("Linked", COLOURS[0], ~alone)):
            x, y = places[shown & chosen].T
            axes.scatter(x, y, s=9, color=colour, label=label, rasterized=True)
        axes.set(xlabel="Longitude", ylabel="Latitude")
        axes.ticklabel_format(useOffset=False)
        axes.set_aspect(1 / max(0.05, np.cos(np.radians(places[shown, 1].mean()))), adjustable="datalim")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)

    blocks: list[Block] = [*verdict]
    if located.any():
        caption = f"{len(pairs):,} links among {len(places):,} stores."
        blocks.append(chart("The store graph", partial(draw, located), caption, size=MAP_SIZE))
    if degree[located].any():
        hub = places[located][degree[located].argmax()]
        close = (np.abs(places - hub) < CLOSE_UP_DEGREES).all(axis=1)
        if close.sum() < located.sum():
            caption = "Around the store with the most neighbours."
            blocks.append(chart("Close up", partial(draw, close), caption, size=MAP_SIZE))
    return Section("The stores", [*blocks, _store_counts(dataset, places, degree)])


def _store_counts(dataset: ForecastDataset, places: np.ndarray, degree: np.ndarray) -> Grid:
    panel, located = dataset.panel, ~np.isnan(places).any(axis=1)
    opened = pd.Series(panel.first).groupby(panel.store).min().reindex(range(len(places))).to_numpy()
    selling, listed = ~np.isnan(opened), np.arange(len(places)) < dataset.listed_stores
    shared = pd.DataFrame(places).duplicated(keep=False).to_numpy() & located
    rows = [
        ("With sales", selling, "Forecast."),
        ("New in the test", opened >= dataset.split.test, "Forecast from their first row on."),
        ("Closed", panel.closed[:, -1], "Forecast at zero until they sell again."),
        ("With no neighbours", selling & (degree == 0), "Not near, or tied by the graph to, another."),
        ("Without coordinates", selling & listed & ~located, "Near no other store."),
        ("Missing from stores", ~listed, "No attributes and no neighbours."),
        ("At the same spot as another", selling & shared, "Neighbours, and forecast apart."),
        ("Listed, with no sales", ~selling, "Forecast once sales or a plan name them."),
    ]
    counts = [(name, int(chosen.sum()), treatment) for name, chosen, treatment in rows]
    return Grid.of("Stores by kind", pd.DataFrame(counts, columns=["Stores", "Count", "Treatment"]))
