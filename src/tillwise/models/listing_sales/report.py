"""The report's headline, sections and figures."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tillwise.models.contract import Scores
from tillwise.models.listing_sales.drivers import Driver
from tillwise.models.listing_sales.evaluation import log_errors
from tillwise.models.listing_sales.holdout import Holdout
from tillwise.models.listing_sales.leaks import Leaks, leak_notes
from tillwise.models.listing_sales.model import ListingModel
from tillwise.models.noise import paired_margin, standing
from tillwise.report.blocks import Block, Figure, Grid, Section
from tillwise.report.charts import GREY, bars, chart, lines


def headline(
    predictions: pd.DataFrame,
    scores: dict[str, Scores],
    drivers: list[Driver],
    leaks: Leaks,
    model: ListingModel,
    resumed: bool,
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
    if "total_bias" in ours.metrics:
        sentences.append(
            f"Their expected sales add up to {1 + ours.metrics['total_bias']:.0%} of what they sold."
        )
    if found:
        leading = [f"{each.column} ({each.direction})" for each in drivers[:2]]
        sentences.append(f"The model leans most on {' and '.join(leading)}.")
    elif resumed and lead > 0:
        sentences.append("These new rows are too few to tell the model from the average of earlier sales.")
    else:
        sentences.insert(0, "Nothing was found: the model does no better than the average of earlier sales.")
    if left_out := [f"'{name}'" for name in leaks if name not in model.encoder.sources]:
        sentences.append(f"Left out for giving sales away: {', '.join(left_out)}.")
    if used := [name for name in leaks if name in model.encoder.sources]:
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
                formats=dict.fromkeys(("Prediction", "Lower", "Upper", "Expected sales"), ",.1f"),
            ),
        ],
    )


def holdout_section(holdout: Holdout) -> Section:
    table = pd.DataFrame({name: each.metrics for name, each in holdout.scores.items()}).T
    table = table.filter(["rmsle", "mae", "error_rate", "interval_coverage"]).reset_index(names="")
    return Section(
        "On listings held out at random",
        [
            "The file has no times, and along a sorted file each row follows others like it. So the model "
            f"also scored {len(holdout.predictions):,} random rows as it would new listings, each after "
            "training without it.",
            Grid.of("", table, "The gate compares it with all but boosting."),
        ],
    )


def totals_section(predictions: pd.DataFrame, holdout: Holdout | None) -> Section:
    groups = {"The stream": predictions}
    thirds = np.array_split(predictions["prediction"].argsort(kind="stable").to_numpy(), 3)
    for name, positions in zip(("lowest", "middle", "highest"), thirds, strict=True):
        groups[f"… the third predicted {name}"] = predictions.iloc[positions]
    if holdout:
        groups["Held out at random"] = holdout.predictions
    sums = pd.DataFrame(
        {name: rows[["sales", "expected_sales", "prediction"]].sum() for name, rows in groups.items()}
    ).T
    sold = sums["sales"].where(sums["sales"] > 0)
    biases = {f"Bias of {name}": sums[name] / sold - 1 for name in ("expected_sales", "prediction")}
    table = pd.DataFrame({"Units sold": sums["sales"], "Units expected": sums["expected_sales"], **biases})
    formats = dict.fromkeys(table.columns, ",.0f") | dict.fromkeys(biases, "+.1%")
    return Section(
        "How the totals add up",
        [
            "Add up expected_sales, a mean. The sum of prediction, a typical figure, falls short.",
            Grid.of(
                "", table.reset_index(names=""), "A few best sellers can move a total a long way.", formats
            ),
        ],
    )


def drivers_section(importance: pd.Series, drivers: list[Driver], unused: list[str]) -> Section:
    table = pd.DataFrame(drivers, columns=["Column", "Direction", "From", "To", "Predicted sales"])
    blocks: list[Block] = [
        bars(
            "What the predictions lean on",
            importance[: len(drivers)],
            "Share of influence",
            "How far predictions move when one column is shuffled. This is not cause and effect.",
            spec=".0%",
        ),
        Grid.of(
            "Which way each column moves them",
            table,
            "With the other columns as they are: from a number's 10th percentile to its 90th, or from the "
            "weakest of a category's common levels to the strongest.",
            {"Predicted sales": "+,.0%"},
        ),
    ]
    if unused:
        names = ", ".join(f"'{name}'" for name in unused)
        blocks.append(f"Not used, though they vary: {names}. Training afresh with mode=auto takes them up.")
    return Section("What drives sales", blocks)


def model_section(model: ListingModel, times: pd.DataFrame) -> Section:
    held, seen = len(model.y), len(model.seen.fingerprints)
    which = f"the latest {held:,} of the"
    if held == seen:
        which = "all"
    elif model.settings.mode == "auto" and not model.drift:
        which = f"a representative {held:,} of the"
    time = "Recent rows count for more." if model.drift else "No drift over time is allowed for."
    blocks: list[Block] = [
        f"The model compares a listing with {which} {seen:,} rows that it has learned, using the "
        f"{model.settings.kernel} kernel and a ridge λ of {model.ridge:.2g}. {time}"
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
