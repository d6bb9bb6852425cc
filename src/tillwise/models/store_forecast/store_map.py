"""The report's section on the stores and their graph."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from tillwise.models.store_forecast.prepare import Prepared
from tillwise.report.blocks import Block, Figure, Grid, Section
from tillwise.report.charts import COLOURS, GREY, chart

CLOSE_UP_DEGREES = 0.12


def store_section(data: Prepared, verdict: str) -> Section:
    stores = data.encoding.stores
    places, pairs = stores.table[["longitude", "latitude"]].to_numpy(float), stores.pairs
    degree = np.bincount(pairs.ravel(), minlength=len(places))
    located = ~np.isnan(places).any(axis=1)
    blocks: list[Block] = [verdict if len(pairs) else "No two stores are linked, so the graph adds nothing."]
    if located.any():
        caption = f"{len(pairs):,} links among {len(places):,} stores."
        blocks.append(_map("The store graph", places, pairs, degree, located, caption))
    if degree[located].any():
        hub = places[located][degree[located].argmax()]
        close = (np.abs(places - hub) < CLOSE_UP_DEGREES).all(axis=1)
        if close.sum() < located.sum():
            blocks.append(
                _map("Close up", places, pairs, degree, close, "Around the store with the most neighbours.")
            )
    return Section("The stores", [*blocks, _census(data, places, degree, located)])


def _map(
    title: str, places: np.ndarray, pairs: np.ndarray, degree: np.ndarray, shown: np.ndarray, caption: str
) -> Figure:
    def draw(axes: Axes) -> None:
        segments = places[pairs[shown[pairs].all(axis=1)]]
        axes.add_collection(
            LineCollection(list(segments), colors=COLOURS[0], linewidths=0.5, alpha=0.5, rasterized=True)
        )
        for label, colour, chosen in (
            ("No neighbours", GREY, degree == 0),
            ("Linked", COLOURS[0], degree > 0),
        ):
            x, y = places[shown & chosen].T
            axes.scatter(x, y, s=9, color=colour, label=label, rasterized=True)
        axes.set(xlabel="Longitude", ylabel="Latitude")
        axes.ticklabel_format(useOffset=False)
        axes.set_aspect(1 / max(0.05, np.cos(np.radians(places[shown, 1].mean()))), adjustable="datalim")
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)

    return chart(title, draw, caption, size=(5.4, 4))


def _census(data: Prepared, places: np.ndarray, degree: np.ndarray, located: np.ndarray) -> Grid:
    panel = data.panel
    opened = pd.Series(panel.first).groupby(panel.store).min().reindex(range(len(places))).to_numpy()
    selling, listed = ~np.isnan(opened), np.arange(len(places)) < data.listed_stores
    shared = pd.DataFrame(places).duplicated(keep=False).to_numpy() & located
    rows = [
        ("With sales", selling, "Forecast."),
        ("New since training", opened >= data.split.validation, "Forecast from their first row on."),
        ("Closed", panel.closed[:, -1], "Forecast at zero until they sell again."),
        ("With no neighbours", selling & (degree == 0), "Forecast from their own sales."),
        ("Without coordinates", selling & listed & ~located, "Near no other store."),
        ("Missing from stores", ~listed, "No attributes and no neighbours."),
        ("At the same spot as another", selling & shared, "Neighbours, and forecast apart."),
        ("Listed, with no sales", ~selling, "Forecast once sales or a plan name them."),
    ]
    counts = [(name, int(chosen.sum()), treatment) for name, chosen, treatment in rows]
    return Grid.of("Stores by kind", pd.DataFrame(counts, columns=["Stores", "Count", "Treatment"]))
