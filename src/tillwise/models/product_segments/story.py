"""The report's words and tables, for a merchandiser."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tillwise.models.product_segments import figures
from tillwise.models.product_segments.baselines import METHODS
from tillwise.models.product_segments.catalogue import Catalogue
from tillwise.models.product_segments.describe import contrasts
from tillwise.models.product_segments.predictor import Segments
from tillwise.models.product_segments.settings import SegmentSettings
from tillwise.report.blocks import Block, Grid, Section, show

_TYPICAL = 3  # products shown for each segment
_MOST_COLUMNS = 10
_IN_HEADLINE = 5
_COMPARED = {
    "silhouette_own_space": "Silhouette, own space",
    "silhouette": "Silhouette, weighted",
    "silhouette_unweighted": "Silhouette, unweighted",
    "calinski_harabasz": "Calinski-Harabasz",
    "stability": "Stability",
}


@dataclass(frozen=True)
class Story:
    catalogue: Catalogue
    settings: SegmentSettings
    model: Segments
    labels: np.ndarray
    metrics: dict[str, float]
    sample: np.ndarray  # the rows on which silhouettes were taken
    near: pd.DataFrame  # neighbouring values of k
    runs: pd.DataFrame  # each method and seed

    def headline(self) -> str:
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
            "Segment": self.model.numbers,
            "What sets it apart": self.model.descriptions,
            "Products": sizes,
            "Share": sizes / sizes.sum(),
        }
        return pd.DataFrame(columns).sort_values("Segment")

    def _segments(self) -> list[Block]:
        model, catalogue, space = self.model, self.catalogue, self.model.space
        heaviest = np.sort(np.argsort(-space.weight, kind="stable")[:_MOST_COLUMNS])
        shown = [space.metrics[j] for j in heaviest]
        centres = pd.DataFrame(space.original(model.centres), model.numbers, space.metrics)[
            shown
        ].sort_index()
        centres.loc["All"] = space.original(catalogue.points.mean(axis=0, keepdims=True))[0, heaviest]
        contrast = contrasts(space.filled(catalogue.values), self.labels, self.settings.k)
        return [
            Grid.of("Segments", self._overview(), self._numbering(), {"Share": ".1%"}),
            figures.radar(model, contrast),
            figures.product_map(model, catalogue.points[self.sample], self.labels[self.sample]),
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
        new = ", ".join(str(number) for number in self.model.numbers if number > self.model.last_inherited)
        if not new:
            return "Every segment matches one of the champion's, and keeps its number."
        return f"Segments that match the champion's keep their numbers. New: {new}."

    def _typical(self, metrics: list[str]) -> pd.DataFrame:
        distance = ((self.catalogue.points - self.model.centres[self.labels]) ** 2).sum(axis=1)
        numbers = self.model.numbers[self.labels]
        nearest = pd.Series(distance).groupby(numbers).nsmallest(_TYPICAL).index.get_level_values(-1)
        columns = ["product_id", *filter(None, [self.catalogue.name_column]), *metrics]
        typical = self.catalogue.kept.iloc[nearest][columns]
        return typical.set_axis(numbers[nearest]).reset_index(names="Segment", allow_duplicates=True)

    def _weights(self) -> list[Block]:
        space = self.model.space
        words = ["Each metric is scaled from 0 to 1."]
        if self.settings.weighting == "entropy":
            words.append("It then counts for more the more unevenly it is spread over the products.")
        if logged := [name for name, unit in zip(space.metrics, space.log_unit, strict=True) if unit]:
            words.append(f"These have a long tail, and are first put on a log scale: {', '.join(logged)}.")
        if len(space.metrics) > 2 and space.weight.max() > 0.5:
            words.append(
                f"{space.metrics[space.weight.argmax()]} outweighs all the rest together. If it should not, "
                "set weighting to equal, or choose the columns with the metrics setting."
            )
        return [" ".join(words), figures.weights(space)]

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
        return [advice, figures.silhouette_by_k(near, k), grid]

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
        return [Grid.of("Methods", table, caption), figures.convergence(self.model.history, final)]
