"""The report's section on the stores and their graph."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from tillwise.models.store_forecast.dataset import ForecastDataset
from tillwise.report.blocks import Block, Grid, Section
from tillwise.report.charts import COLOURS, GREY, chart

CLOSE_UP_DEGREES = 0.12
MAP_SIZE = (5.4, 4)


def store_section(dataset: ForecastDataset, verdict: list[str]) -> Section:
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
    if dataset.sampled:  # a store may sell none of the panel's products
        known = ~np.isnan(panel.store_units)
        opened = np.where(known.any(axis=1), known.argmax(axis=1), opened)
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
