"""The report's section on how orders would have fared in the test."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tillwise.models.store_forecast.replay import Replay
from tillwise.report.blocks import Figure, Grid, Section
from tillwise.report.charts import COLOURS, GREY, chart

RULE = "Moving average"


def ordering_section(replay: Replay, noun: str) -> Section:
    if not (ours := replay.ours()):
        return Section("Orders", [f"No series has {replay.cover} known {noun}s in a row in the test."])
    saving, cover = replay.saving(), f"{replay.cover} {noun}{'s' * (replay.cover > 1)}"
    compared = (
        "has no setting that gives this service with stock left over"
        if np.isnan(saving)
        else f"gives that service, and our orders leave {abs(saving):.0%} {'less' if saving > 0 else 'more'}"
    )
    summary = (
        f"Stocked for {cover} at a service level of {replay.service_level:.0%}, a product met all its demand "
        f"in {ours['service']:.1%} of {len(replay.demand):,} cases. With the right safety stock, a "
        f"{replay.rule.periods}-{noun} moving average {compared}. Score with a stock table to get the orders."
    )
    return Section("Orders", [summary, _trade_off(replay), _by_speed(replay)])


def _trade_off(replay: Replay) -> Figure:
    ours, theirs = replay.curves()
    theirs = theirs[:, : np.searchsorted(theirs[0], ours[0, -1]) + 1]

    def draw(axes: Axes) -> None:
        for label, colour, (service, left), aimed in (
            ("This model", COLOURS[0], ours, replay.ours()),
            (RULE, COLOURS[1], theirs, replay.theirs()),
        ):
            axes.plot(left, service, color=colour, label=label)
            axes.plot(aimed["leftover"], aimed["service"], "o", color=colour)
        axes.axhline(replay.service_level, color=GREY, linewidth=1, linestyle="--")
        axes.set(xlabel="Units left over, for each series", ylabel="Demand fully met", xlim=(0, None))
        axes.set_ylim(min(ours[0, 0], replay.service_level) - 0.02, 1.005)
        axes.yaxis.set_major_formatter(lambda value, _: f"{value:.0%}")
        axes.legend(loc="lower right")

    return chart(
        "Service against stock", draw, f"Up and left is better. The dots aim at {replay.service_level:.0%}."
    )


def _by_speed(replay: Replay) -> Grid:
    groups: dict[str, np.ndarray | slice] = {**replay.by_speed(), "All": slice(None)}
    columns = ["Service", "Left over", f"{RULE}: service", f"{RULE}: left over"]
    rows = [
        (
            name,
            *(
                each.get(key, np.nan)
                for each in (replay.ours(cases), replay.theirs(cases))
                for key in ("service", "leftover")
            ),
        )
        for name, cases in groups.items()
    ]
    caption = "Thirds, by recent sales. Whole units put very slow sellers above the level."
    return Grid.of(
        "By rate of sale",
        pd.DataFrame(rows, columns=["Sellers", *columns]),
        caption,
        dict.fromkeys(columns[::2], ".1%"),
    )
