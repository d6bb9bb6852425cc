"""Figures in one style, as SVG. Text stays text, so the browser's fonts draw every script."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from matplotlib.rcsetup import cycler
from numpy.typing import ArrayLike

from tillwise.report.blocks import Figure, show

# Okabe and Ito's palette, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#7a6a00", "#444444")
GREY = "#a0a7b0"
_STYLE: Any = {
    "axes.axisbelow": True,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "date.converter": "concise",
    "font.size": 10,
    "grid.color": "#eceef1",
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "tillwise",
    "text.parse_math": False,  # a dollar sign in a label is money
    "axes.formatter.use_mathtext": False,
}


def chart(
    title: str,
    draw: Callable[[Axes], object],
    caption: str = "",
    size: tuple[float, float] = (5.4, 3.3),
    projection: str | None = None,
) -> Figure:
    """Draw any figure. Pass `rasterized=True` to artists with thousands of points."""
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Canvas(figsize=size, layout="constrained")
        draw(canvas.add_subplot(projection=projection))
        for axis in [axis for axes in canvas.axes for axis in (axes.xaxis, axes.yaxis)]:
            if axis.get_scale() in ("log", "symlog"):  # their own labels are written as maths
                axis.set_major_formatter(lambda value, _: show(float(value)))
                axis.set_minor_formatter("")
        svg = io.StringIO()
        canvas.savefig(svg, format="svg", dpi=144, metadata={"Date": None, "Creator": None})
    return Figure(title, svg.getvalue(), caption)


def lines(
    title: str,
    x: ArrayLike,
    series: Mapping[str, ArrayLike],
    labels: tuple[str, str],
    caption: str = "",
    log_y: bool = False,
) -> Figure:
    def draw(axes: Axes) -> None:
        for name, y in series.items():
            axes.plot(x, y, label=name, marker="o" if np.size(x) <= 15 else None, markersize=3.5)
        axes.set(xlabel=labels[0], ylabel=labels[1], yscale="log" if log_y else "linear")
        if len(series) > 1:
            axes.figure.legend(loc="outside lower center", ncols=3)

    return chart(title, draw, caption)


def bars(
    title: str,
    values: Mapping[str, float] | pd.Series,
    label: str,
    caption: str = "",
    spec: str | None = None,
    highlight: Sequence[str] = (),
) -> Figure:
    """Horizontal bars, top down. With `highlight`, the others are grey."""
    series = pd.Series(values, dtype=float)
    names = [str(name) for name in series.index]

    def draw(axes: Axes) -> None:
        colours = [GREY if highlight and name not in highlight else COLOURS[0] for name in names]
        drawn = axes.barh(range(len(names)), series, color=colours)
        axes.bar_label(drawn, [show(value, spec) for value in series], padding=3)
        axes.set_yticks(range(len(names)), [shorten(name) for name in names])
        axes.set(xlabel=label, xticks=[])
        axes.invert_yaxis()
        axes.margins(x=0.15)
        axes.grid(False)

    return chart(title, draw, caption, size=(5.4, max(1.6, 0.7 + 0.26 * len(names))))


def heatmap(title: str, values: pd.DataFrame, label: str, caption: str = "") -> Figure:
    """Draw a frame as a heat map. The axes take their names from the frame's index and columns."""

    def draw(axes: Axes) -> None:
        image = axes.imshow(values.to_numpy(float), aspect="auto", origin="lower", cmap="viridis")
        axes.set_xticks(range(values.shape[1]), [shorten(show(name)) for name in values.columns])
        axes.set_yticks(range(values.shape[0]), [shorten(show(name)) for name in values.index])
        axes.set(xlabel=values.columns.name or "", ylabel=values.index.name or "")
        axes.grid(False)
        axes.figure.colorbar(image, label=label)

    return chart(title, draw, caption)


def shorten(label: str, width: int = 32) -> str:
    return label if len(label) <= width else label[: width - 1] + "…"
