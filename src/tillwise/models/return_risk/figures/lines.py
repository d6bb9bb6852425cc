"""Whether the line probabilities can be trusted."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from tillwise.models.return_risk.delay import Delay
from tillwise.models.return_risk.lines.metrics import calibration, riskiest_tenth
from tillwise.report import charts
from tillwise.report.blocks import Block, Figure, Grid, Section


def lines_section(scored: pd.DataFrame, baselines: dict[str, np.ndarray], delay: Delay) -> Section:
    probability = scored["return_probability"]
    summary = (
        f"The test is the {len(scored):,} lines ordered since {scored['ordered_at'].min():%Y-%m-%d}, scored "
        f"with only what was known before then. The model expects {probability.sum():,.0f} of them to come "
        f"back in the end, and {probability @ scored['share_due']:,.0f} by the end of the data, when "
        f"{scored['returned'].sum():,} had."
    )
    blocks: list[Block] = [
        summary,
        _gains(scored, baselines),
        _calibration(scored),
    ]
    if len(delay.days) > 1:
        blocks.append(_delay(delay))
    return Section("Will this line come back?", [*blocks, _reasons(scored)])


def _against_diagonal(axes: Axes, top: float, label: str, x: str, y: str) -> None:
    axes.plot([0, top], [0, top], color=charts.GREY, linestyle="--", linewidth=1, label=label)
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


def _gains(scored: pd.DataFrame, baselines: dict[str, np.ndarray]) -> Figure:
    checked = np.linspace(0, 1, 101)
    rankings = {
        "the model": scored["return_probability"].to_numpy(),
        "the customer's rate": baselines["customer_rate"],
        "the product's rate": baselines["product_rate"],
    }

    def draw(axes: Axes) -> None:
        for name, probability in rankings.items():
            # Lines that tie are checked together.
            tiers = scored["returned"].groupby(-probability).agg(["size", "sum"]).cumsum()
            lines, returns = np.vstack([[0, 0], tiers / tiers.iloc[-1]]).T
            axes.plot(checked, np.interp(checked, lines, returns), label=name)
        _against_diagonal(axes, 1, "at random", "Lines checked, riskiest first", "Returns caught")

    return charts.chart("Gains", draw, "How many of the returns lie among the lines rated riskiest.")


def _calibration(scored: pd.DataFrame) -> Figure:
    bins = calibration(scored)
    expected, returned = bins["expected"] / bins["lines"], bins["returned"] / bins["lines"]

    def draw(axes: Axes) -> None:
        axes.plot(expected, returned, marker="o", markersize=4, label="the model")
        _against_diagonal(
            axes, max(expected.max(), returned.max()), "perfect", "Expected back so far", "Came back"
        )

    return charts.chart(
        "Calibration", draw, "Each point is a tenth of the test lines, grouped by probability."
    )


def _reasons(scored: pd.DataFrame) -> Grid:
    riskiest = riskiest_tenth(scored)
    shares = riskiest["reason_1"].value_counts() / len(riskiest)
    shares = shares[shares >= 0.01]
    table = pd.DataFrame({"Main reason": shares.index, "Lines": shares.array})
    return Grid.of("Why the riskiest tenth of lines are risky", table, formats={"Lines": ".0%"})


def _delay(delay: Delay) -> Figure:
    days = np.linspace(0, delay.days[np.searchsorted(delay.share[1:], 0.99)], 200)

    def draw(axes: Axes) -> None:
        axes.plot(days, delay.share_due(days))
        axes.set(xlabel="Days since the order", ylabel="Share of returns that have arrived", ylim=(0, 1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    median = delay.days[np.searchsorted(delay.share[1:], 0.5)]
    caption = f"Half arrive within {median:.1f} days. A recent line counts only in part as kept."
    return charts.chart("How long returns take", draw, caption)
