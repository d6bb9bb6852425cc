"""The report's figures: the segments' profiles, a map of the products, and the swarm's convergence."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from tillwise.models.product_segments.model import SegmentsModel
from tillwise.report.blocks import Figure
from tillwise.report.charts import COLOURS, GREY, chart, shorten

_MOST_SPOKES = 10
_SIZE = (5.4, 4.2)


def radar(model: SegmentsModel, contrast: np.ndarray) -> Figure:
    numbers, weight = model.segments.numbers, model.preprocessor.weight
    shown = [j for j in np.argsort(-weight)[:_MOST_SPOKES] if weight[j] > 0]
    angles = np.linspace(0, 2 * np.pi, len(shown), endpoint=False)
    loop = [*range(len(shown)), 0]

    def draw(axes: Any) -> None:
        for segment in np.argsort(numbers):
            number = numbers[segment]
            radii = (1 + contrast[segment, shown]) / 2
            dash = ("-", "--", ":")[(number - 1) // len(COLOURS) % 3]
            axes.plot(angles[loop], radii[loop], dash, marker=".", color=_colour(number), label=str(number))
            axes.fill(angles, radii, color=_colour(number), alpha=0.06)
        axes.set_theta_zero_location("N")
        axes.set_theta_direction(-1)
        axes.set_xticks(angles, [shorten(model.preprocessor.metrics[j], 20) for j in shown])
        for angle, label in zip(angles, axes.get_xticklabels(), strict=True):
            side = round(np.sin(angle), 1)
            label.set_horizontalalignment("center" if side == 0 else "left" if side > 0 else "right")
        axes.tick_params(axis="x", pad=0)
        axes.set_ylim(-0.15, 1.05)
        axes.set_yticks([0, 0.5, 1], ["lowest", "middle", "highest"], color=GREY)
        axes.set_rlabel_position(180 / len(shown))
        axes.figure.legend(title="Segment", loc="outside lower center", ncols=min(len(numbers), 8))

    caption = "How each segment's products rank against all the others. At the rim, they are above every one."
    return chart("Profiles", draw, caption, _SIZE, projection="polar")


def product_map(model: SegmentsModel, points: np.ndarray, labels: np.ndarray) -> Figure:
    """Draw the points on their first two principal components."""
    numbers, middle = model.segments.numbers, points.mean(axis=0)
    _, spread, directions = np.linalg.svd(points - middle, full_matrices=False)
    plane = np.zeros((points.shape[1], 2))  # with one metric, the map is a line
    plane[:, : len(directions)] = directions[:2].T
    loadings = np.abs(plane)
    loadings[loadings[:, 0].argmax(), 1] = 0  # so that the two axes are not named alike
    leading = loadings.argmax(axis=0)
    plane *= np.sign(plane[leading, [0, 1]])

    def draw(axes: Axes) -> None:
        colours = [_colour(number) for number in numbers[labels]]
        size = 18 if len(points) < 500 else 5
        x, y = ((points - middle) @ plane).T
        axes.scatter(x, y, size, colours, alpha=0.6, linewidths=0, rasterized=True)
        for number, place in zip(numbers, (model.centres - middle) @ plane, strict=True):
            disc = {"boxstyle": "circle", "facecolor": "white", "edgecolor": _colour(number), "alpha": 0.9}
            axes.annotate(str(number), place, ha="center", va="center", weight="bold", bbox=disc)
        across, up = (
            f"led by {shorten(model.preprocessor.metrics[j])} →" if column.any() else ""
            for j, column in zip(leading, plane.T, strict=True)
        )
        axes.set(xlabel=across, ylabel=up, xticks=[], yticks=[])

    kept = (spread[:2] ** 2).sum() / (spread**2).sum()
    caption = f"{len(points):,} products; close ones behave alike. The map shows {kept:.0%} of the variation."
    return chart("Map of the products", draw, caption, _SIZE)


def convergence(history: np.ndarray, final: float) -> Figure:
    def draw(axes: Axes) -> None:
        axes.plot(history, label="the swarm's best")
        axes.axhline(final, color=COLOURS[1], linestyle="--", label="after finishing")
        # A fixed margin, or a swarm that is right from the start would show its rounding error.
        low, high = min(final, history[-1]), max(final, history[0])
        margin = max(0.005 * high, 0.05 * (high - low), 1e-6)
        axes.set_ylim(low - margin, high + 4 * margin)
        axes.set(xlabel="move", ylabel="mean squared distance to centre")
        axes.locator_params(axis="x", integer=True)
        axes.legend()

    caption = "Lower is better. The swarm searches (a sample of a large table), and a local search finishes."
    return chart("Convergence", draw, caption)


def _colour(number: int) -> str:
    return COLOURS[(number - 1) % len(COLOURS)]
