"""The report's words, tables and figures, for a merchandiser."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tillwise.models.contract import Check
from tillwise.models.product_segments.dataset import SegmentsDataset
from tillwise.models.product_segments.evaluation import METHODS
from tillwise.models.product_segments.model import SegmentsModel, contrasts
from tillwise.models.product_segments.settings import SegmentSettings
from tillwise.report.blocks import Block, Figure, Grid, Section, show
from tillwise.report.charts import COLOURS, GREY, bars, chart, shorten

_TYPICAL = 3  # products shown for each segment
_MOST_COLUMNS = 10
_IN_HEADLINE = 5
_MOST_SPOKES = 10
_MOST_BARS = 25
_SIZE = (5.4, 4.2)
_COMPARED = {
    "silhouette_own_space": "Silhouette, own space",
    "silhouette": "Silhouette, weighted",
    "silhouette_unweighted": "Silhouette, unweighted",
    "calinski_harabasz": "Calinski-Harabasz",
    "stability": "Stability",
}


@dataclass(frozen=True)
class SegmentsReport:
    """The headline and sections for one fitted model."""

    dataset: SegmentsDataset
    settings: SegmentSettings
    model: SegmentsModel
    labels: np.ndarray
    metrics: dict[str, float]
    sample: np.ndarray  # the rows on which silhouettes were taken
    near: pd.DataFrame  # neighbouring values of k
    runs: pd.DataFrame  # each method and seed

    def headline(self, beats_random: bool, related: Check | None) -> str:
        if related and not related.passed:
            return (
                f"Nothing was found: the metrics are unrelated, so segments have no profile. {related.reason}"
            )
        if not beats_random:
            return "Nothing was found: these segments cannot be told from products dealt out at random."
        silhouette = self.metrics["silhouette"]
        verdict = "overlapping"
        if silhouette > 0.5:
            verdict = "clearly separate"
        elif silhouette <= 0.25:
            verdict = "heavily overlapping"
        largest = self._overview().nlargest(_IN_HEADLINE, "Products").sort_values("Segment")
        parts = [
            f"Segment {number} ({share:.0%}): {words}." for number, words, _, share in largest.to_numpy()
        ]
        opening = f"The {len(self.labels):,} products fall into {self.settings.k} {verdict} segments."
        return " ".join([opening, *parts])

    def sections(self) -> list[Section]:
        return [
            Section("The segments", self._segments()),
            Section("What the segments rest on", self._weights()),
            Section("How many segments?", self._neighbours()),
            Section("How the method compares", self._comparison()),
        ]

    def _overview(self) -> pd.DataFrame:
        sizes = np.bincount(self.labels)
        columns = {
            "Segment": self.model.segments.numbers,
            "What sets it apart": self.model.segments.descriptions,
            "Products": sizes,
            "Share": sizes / sizes.sum(),
        }
        return pd.DataFrame(columns).sort_values("Segment")

    def _segments(self) -> list[Block]:
        model, dataset, preprocessor = self.model, self.dataset, self.model.preprocessor
        heaviest = np.sort(np.argsort(-preprocessor.weight, kind="stable")[:_MOST_COLUMNS])
        shown = [preprocessor.metrics[j] for j in heaviest]
        original = preprocessor.inverse_transform(model.centres)[:, heaviest]
        centres = pd.DataFrame(original, model.segments.numbers, shown).sort_index()
        centres.loc["All"] = preprocessor.inverse_transform(dataset.points.mean(axis=0))[heaviest]
        contrast = contrasts(preprocessor.impute(dataset.values), self.labels, self.settings.k)
        return [
            Grid.of("Segments", self._overview(), self._numbering(), {"Share": ".1%"}),
            _radar(model, contrast),
            _product_map(model, dataset.points[self.sample], self.labels[self.sample]),
            Grid.of(
                "Centres",
                centres.reset_index(names="Segment", allow_duplicates=True),
                "Averages in your own units. A metric on a log scale is averaged on that scale.",
            ),
            Grid.of("Typical products", self._typical(shown), "The products nearest each centre."),
        ]

    def _numbering(self) -> str:
        if not self.model.last_inherited:
            return "Numbered from the largest."
        new = ", ".join(str(n) for n in self.model.segments.numbers if n > self.model.last_inherited)
        if not new:
            return "Every segment matches one of the champion's, and keeps its number."
        return f"Segments that match the champion's keep their numbers. New: {new}."

    def _typical(self, metrics: list[str]) -> pd.DataFrame:
        distance = ((self.dataset.points - self.model.centres[self.labels]) ** 2).sum(axis=1)
        numbers = self.model.segments.numbers[self.labels]
        nearest = pd.Series(distance).groupby(numbers).nsmallest(_TYPICAL).index.get_level_values(-1)
        columns = ["product_id", *filter(None, [self.dataset.name_column]), *metrics]
        typical = self.dataset.kept.iloc[nearest][columns]
        return typical.set_axis(numbers[nearest]).reset_index(names="Segment", allow_duplicates=True)

    def _weights(self) -> list[Block]:
        preprocessor = self.model.preprocessor
        words = ["Each metric is scaled from 0 to 1."]
        if self.settings.weighting == "entropy":
            words.append("It then counts for more the more unevenly it is spread over the products.")
        if logged := [preprocessor.metrics[j] for j in np.flatnonzero(preprocessor.log_unit)]:
            words.append(f"These have a long tail, and are first put on a log scale: {', '.join(logged)}.")
        weights = pd.Series(preprocessor.weight, preprocessor.metrics)
        if len(weights) > 2 and weights.max() > 0.5:
            words.append(
                f"{weights.idxmax()} outweighs all the rest together. If it should not, "
                "set weighting to equal, or choose the columns with the metrics setting."
            )
        figure = bars("How much each metric counts", weights.nlargest(_MOST_BARS), "weight", spec=".1%")
        return [" ".join(words), figure]

    def _neighbours(self) -> list[Block]:
        near, k = self.near, self.settings.k
        acceptable = near[near["small_segments"] == 0]
        rule = f"every segment has at least {self.settings.min_segment_share * 100:g}% of the products"
        if acceptable.empty:
            advice = f"There is no k here at which {rule}. If a few extreme ones are why, set outlier_limit."
        elif (best := acceptable["silhouette"].idxmax()) == k:
            advice = f"{k} segments separate best, of the choices here in which {rule}."
        else:
            advice = f"Consider k={best}: it separates best, of the choices here in which {rule}."
        table = pd.DataFrame(
            {
                "k": near.index,
                "Silhouette": near["plain_silhouette"],
                "Calinski-Harabasz": near.get("calinski_harabasz"),
                "Smallest segment": near["smallest_share"],
                "Large enough": near["small_segments"] == 0,
            }
        )
        grid = Grid.of("Neighbouring values of k", table, formats={"Smallest segment": ".1%"})
        scores = near["plain_silhouette"].rename("{} segments".format)
        caption = "From −1 to 1: how much nearer a product is to its own segment than to the next."
        figure = bars("Separation", scores, "silhouette", caption, ".3f", highlight=[f"{k} segments"])
        return [advice, figure, grid]

    def _comparison(self) -> list[Block]:
        by_method = self.runs.reindex(columns=["method", *_COMPARED]).groupby("method", sort=False)
        means, spreads = by_method.mean().round(3), by_method.std().round(3)
        table = (means.map(show) + " ± " + spreads.map(show)).where(means.notna()).rename(columns=_COMPARED)
        table.insert(0, "Method", [METHODS[name].title for name in table.index])
        caption = (
            f"Mean ± standard deviation over {self.settings.baseline_seeds} seeds. Silhouettes compare only "
            "within one space, so the first column cannot rank the methods. Stability is the agreement "
            "between two seeds (adjusted Rand index), where 1 means the same segments."
        )
        if len(self.sample) < len(self.labels):
            caption += (
                f" Methods are fitted, and silhouettes taken, on {len(self.sample):,} sampled products."
            )
        final = self.metrics["objective"] / len(self.labels)
        return [Grid.of("Methods", table, caption), _convergence(self.model.history, final)]


def _radar(model: SegmentsModel, contrast: np.ndarray) -> Figure:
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


def _product_map(model: SegmentsModel, points: np.ndarray, labels: np.ndarray) -> Figure:
    """Draw the points on their first two principal components."""
    numbers, middle = model.segments.numbers, points.mean(axis=0)
    _, spread, directions = np.linalg.svd(points - middle, full_matrices=False)
    plane = np.zeros((points.shape[1], 2))  # with one metric, the map is a line
    plane[:, : len(directions)] = directions[:2].T
    leading = np.abs(plane).argmax(axis=0)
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


def _convergence(history: np.ndarray, final: float) -> Figure:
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
