"""The report's headline, sections and figures."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tillwise.models.contract import Scores
from tillwise.models.listing_sales.evaluation import log_errors
from tillwise.models.listing_sales.leaks import Leaks, leak_notes
from tillwise.models.listing_sales.model import ListingModel
from tillwise.models.noise import paired_margin, standing
from tillwise.report.blocks import Block, Figure, Grid, Section
from tillwise.report.charts import GREY, bars, chart, lines


def headline(
    predictions: pd.DataFrame, scores: dict[str, Scores], importance: pd.Series, leaks: Leaks, resumed: bool
) -> str:
    """Say how close the predictions were, what they rest on, and which leaking columns were met."""
    ours, theirs = scores["model"], scores["running_mean"]
    lead = theirs.metrics["rmsle"] - ours.metrics["rmsle"]
    found = standing(lead, paired_margin(ours.replicates, theirs.replicates, "rmsle")) == "better"
    sold = predictions[predictions["sales"] > 0]
    if len(sold):
        typical = (sold["prediction"] / sold["sales"] - 1).abs().median()
        closeness = f"For half of the listings that sold, the prediction was within {typical:.0%} of sales."
    else:
        closeness = "None of the listings tested sold anything."
    sentences = [
        closeness,
        f"The predicted range held the sales of {ours.metrics['interval_coverage']:.0%} of "
        f"{len(predictions):,} listings.",
    ]
    if found:
        sentences.append(f"The model leans most on {' and '.join(importance.index[:2])}.")
    elif resumed and lead > 0:
        sentences.append("These new rows are too few to tell the model from the average of earlier sales.")
    else:
        sentences.insert(0, "Nothing was found: the model does no better than the average of earlier sales.")
    if left_out := [f"'{name}'" for name in leaks if name not in importance]:
        sentences.append(f"Left out for giving sales away: {', '.join(left_out)}.")
    if used := [name for name in leaks if name in importance]:
        sentences.append(f"Take care: '{used[0]}' is trusted, but {leaks[used[0]]}, so this may be too good.")
    return " ".join(sentences)


def leak_section(leaks: Leaks, trusted: list[str]) -> Section:
    return Section("Columns that give the answer away", [*leak_notes(leaks, trusted)])


def accuracy_section(
    predictions: pd.DataFrame, baselines: dict[str, pd.DataFrame], untested: int, resumed: bool
) -> Section:
    opening = (
        f"The run carried on from the champion, and skipped {untested:,} rows that it had already learned."
        if resumed
        else f"The first {untested:,} rows warmed the model up."
    )
    worst = predictions.loc[log_errors(predictions).abs().nlargest(10).index]
    return Section(
        "How close the predictions were",
        [
            f"{opening} Each of the next {len(predictions):,} was predicted before the model learned it.",
            _predicted_against_actual(predictions),
            _error_along_stream({"model": predictions, **baselines}),
            Grid.of(
                "The biggest surprises",
                worst.rename(columns=lambda name: name.replace("_", " ").capitalize()),
                "Worth a look for a promotion, a stock-out or a mistake in the data.",
                formats=dict.fromkeys(("Prediction", "Lower", "Upper"), ",.1f"),
            ),
        ],
    )


def model_section(model: ListingModel, importance: pd.Series, times: pd.DataFrame) -> Section:
    blocks: list[Block] = [
        f"The model compares a listing with the latest {len(model.y):,} that it has seen, using the "
        f"{model.settings.kernel} kernel and a ridge λ of {model.ridge:.2g}.",
        bars(
            "What the predictions lean on",
            importance[:15],
            "Share of influence",
            "How far the latest predictions move when one column is shuffled. This is not cause and effect.",
            spec=".0%",
        ),
    ]
    if len(times):
        blocks.append(
            lines(
                "The cost of learning one more row",
                times.index,
                dict(times.items()),
                ("Rows held", "Milliseconds"),
                "Timed in this run. An update and a refit give the same model.",
                log_y=True,
            )
        )
    return Section("How the model works", blocks)


def _predicted_against_actual(predictions: pd.DataFrame) -> Figure:
    shown = predictions[:: len(predictions) // 5000 + 1]
    top = 1.5 * max(1, shown[["sales", "prediction"]].max(axis=None))

    def draw(axes: Axes) -> None:
        axes.plot([0, top], [0, top], color=GREY, linewidth=1)
        axes.scatter(shown["prediction"], shown["sales"], s=7, alpha=0.35, linewidths=0, rasterized=True)
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)
        axes.set_yscale("symlog", linthresh=1, linscale=0.3)
        axes.set(xlabel="Units predicted", ylabel="Units sold", xlim=(-0.2, top), ylim=(-0.2, top))

    return chart("Predicted against actual", draw, "Listings above the line sold more than predicted.")


def _error_along_stream(methods: dict[str, pd.DataFrame]) -> Figure:
    total = len(methods["model"])
    stretch = np.arange(total) * min(max(total // 100, 2), 30) // total
    series = {
        name.replace("_", " ").capitalize(): (log_errors(rows) ** 2).groupby(stretch).mean() ** 0.5
        for name, rows in methods.items()
    }
    ends = np.bincount(stretch).cumsum()
    caption = f"Lower is better. Each point covers about {ends[0]:,} rows."
    return lines("Error along the stream", ends, series, ("Test rows seen", "RMSLE"), caption)
