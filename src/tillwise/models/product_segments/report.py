"""The report's words and tables, for a merchandiser."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tillwise.models.contract import Check
from tillwise.models.product_segments.evaluation import silhouettes
from tillwise.models.product_segments.figures import convergence, product_map, radar
from tillwise.models.product_segments.listing import REDRAWN, Listing
from tillwise.models.product_segments.settings import SegmentSettings
from tillwise.models.product_segments.spec import SPEC
from tillwise.report.blocks import Block, Grid, Section, show
from tillwise.report.charts import bars

_TYPICAL = 3  # products shown for each segment
_MOST_COLUMNS = 10
_IN_HEADLINE = 5
_MOST_BARS = 25
_MOST_MOVED = 25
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

    listing: Listing
    settings: SegmentSettings
    metrics: dict[str, float]  # of the test
    sample: np.ndarray  # the rows on which silhouettes were taken
    choices: pd.DataFrame  # each value of k
    runs: pd.DataFrame  # each method and seed
    beats_random: bool
    related: Check | None

    def headline(self) -> str:
        if nothing := self._nothing_found():
            return nothing
        listing, silhouette = self.listing, self.metrics["silhouette"]
        if listing.model.lineage.carried_on:  # these are not the segments that were tested
            silhouette = silhouettes(
                listing.dataset.points[self.sample], [listing.labels[self.sample]]
            ).mean()
        verdict = "overlapping"
        if silhouette > 0.5:
            verdict = "clearly separate"
        elif silhouette <= 0.25:
            verdict = "heavily overlapping"
        largest = listing.overview.nlargest(_IN_HEADLINE, "Products").sort_values("Segment")
        parts = [
            f"Segment {number} ({share:.0%}): {words}." for number, words, _, share in largest.to_numpy()
        ]
        opening = f"The {len(listing.labels):,} products fall into {self.settings.k} {verdict} segments."
        return " ".join([opening, *self._since(), *parts])

    def sections(self) -> list[Section]:
        follows = self._since() and not self._nothing_found()
        return [
            Section("The segments", self._segments()),
            *([Section("Since the champion", self._moves())] if follows else []),
            Section("What the segments rest on", self._weights()),
            Section("How many segments?", self._choices()),
            Section("How the method compares", self._comparison()),
        ]

    def _nothing_found(self) -> str:
        if (related := self.related) and not related.passed:
            return (
                f"Nothing was found: the metrics are unrelated, so segments have no profile. {related.reason}"
            )
        if not self.beats_random:
            return "Nothing was found: these segments cannot be told from products dealt out at random."
        return ""

    def _since(self) -> list[str]:
        """Say whether the segments carry on from the champion's, and how many products moved."""
        listing = self.listing
        if not (both := len(listing.compared)):
            return listing.model.training_notes
        moved = f"Of the {both:,} products in both versions, {len(listing.moved):,} changed segment."
        return [*listing.model.training_notes, moved]

    def _segments(self) -> list[Block]:
        listing, model, profiles = self.listing, self.listing.model, self.listing.profiles
        heaviest = np.sort(np.argsort(-model.preprocessor.weight, kind="stable")[:_MOST_COLUMNS])
        shown = [profiles.metrics[j] for j in heaviest]
        typical = listing.products.groupby("segment").head(_TYPICAL).dropna(subset="segment")
        return [
            Grid.of("Segments", listing.overview, self._numbering(), {"Share": ".1%"}),
            radar(model, profiles.contrasts),
            product_map(model, listing.dataset.points[self.sample], listing.labels[self.sample]),
            _by_segment(
                "Centres",
                listing.centres[shown],
                "Plain averages of the products that have a segment, skipping blanks.",
                dict(zip(profiles.metrics, profiles.mean_formats, strict=True)),
            ),
            _by_segment(
                "Typical products",
                typical.set_index("segment")[[*listing.naming, *shown]],
                "The products nearest each centre. The workbook results.xlsx, among the run's artifacts, "
                f"lists all {len(listing.products):,}.",
                self._cell_formats(),
            ),
        ]

    def _cell_formats(self) -> dict[str, str]:
        return dict(zip(self.listing.profiles.metrics, self.listing.profiles.cell_formats, strict=True))

    def _numbering(self) -> str:
        model = self.listing.model
        if not model.last_inherited:
            return "Numbered from the largest."
        new = ", ".join(str(n) for n in model.segments.numbers if n > model.last_inherited)
        if not new:
            return "Every segment matches one of the champion's, and keeps its number."
        return f"Segments that match the champion's keep their numbers. New: {new}."

    def _moves(self) -> list[Block]:
        listing = self.listing
        blocks: list[Block] = [" ".join(self._since())]
        if len(listing.compared):
            caption = (
                "From the champion's segments to these. New and gone products have a segment in only one."
            )
            blocks.append(Grid.of("Moves between segments", listing.moves, caption))
        if len(listing.compared) and len(listing.moved):
            turn = listing.moved.groupby(["previous_segment", "segment"]).cumcount()
            moved = listing.moved[turn.rank(method="first") <= _MOST_MOVED]  # some of each kind of move
            specs = list(map(self._cell_formats().get, moved["moved_by"]))
            moved = moved.assign(**{name: list(map(show, moved[name], specs)) for name in ("was", "now")})
            caption = (
                f"The workbook lists all {len(listing.moved):,}. A product marked {REDRAWN} would be in its "
                "new segment even on its earlier figures."
            )
            blocks.append(Grid.of("Products that moved", moved, caption))
        return blocks

    def _weights(self) -> list[Block]:
        model, preprocessor = self.listing.model, self.listing.model.preprocessor
        words = ["Each metric is scaled from 0 to 1."]
        if self.settings.weighting == "entropy":
            words.append("It then counts for more the more unevenly it is spread over the products.")
        if logged := [preprocessor.metrics[j] for j in np.flatnonzero(preprocessor.log_unit)]:
            words.append(f"These have a long tail, and are first put on a log scale: {', '.join(logged)}.")
        if model.lineage.carried_on:
            words.append("The scales, the weights and the products that fill blanks are the champion's.")
        weights = pd.Series(preprocessor.weight, preprocessor.metrics)
        if len(weights) > 2 and weights.max() > 0.5:
            words.append(
                f"{weights.idxmax()} outweighs all the rest together. If it should not, "
                "set weighting to equal, or choose the columns with the metrics setting."
            )
        figure = bars("How much each metric counts", weights.nlargest(_MOST_BARS), "weight", spec=".1%")
        return [" ".join(words), figure]

    def _choices(self) -> list[Block]:
        choices, k = self.choices, self.settings.k
        table = pd.DataFrame(
            {
                "k": choices.index,
                "Stability": choices["resampled_stability"],
                "Least gap": choices["separation"].clip(upper=999),
                "Silhouette": choices["silhouette"],
                "Calinski-Harabasz": choices.get("calinski_harabasz"),
                "Smallest segment": choices["smallest_share"],
                "Large enough": choices["small_segments"] == 0,
            }
        )
        caption = (
            "Each k is fitted afresh. The least gap is between the two closest segments, in standard "
            "deviations: from 4, they are natural groups. The silhouette, from −1 to 1, is how much nearer a "
            "product is to its own segment than to the next."
        )
        formats = {"Stability": ".2f", "Least gap": ".1f", "Silhouette": ".3f", "Smallest segment": ".1%"}
        scores = choices["resampled_stability"].rename("{} segments".format)
        meaning = "How well the least stable segment recurs when the products are resampled. 1 is exactly."
        figure = bars("Stability", scores, "Jaccard index", meaning, ".2f", highlight=[f"{k} segments"])
        return [self._advice(), figure, Grid.of("Values of k", table, caption, formats)]

    def _advice(self) -> str:
        settings, best = self.settings, self.choices["preference"].idxmax()
        rule = (
            f"every segment is stable and has at least {settings.min_segment_share * 100:g}% of the products"
        )
        if self._nothing_found():
            return "No k is advised, since nothing was found."
        if self.choices["preference"].max() <= 0:
            return (
                f"There is no k from 3 to 8 at which {rule}. If extreme products are why, set outlier_limit."
            )
        finest = f"the finest split{' into natural groups' * bool(self.choices['preference'].max() > 1)}"
        if best == settings.k:
            return f"{best} segments are {finest} in which {rule}."
        if self.listing.model.lineage.carried_on:
            return f"The champion's k is kept. Afresh, {best} segments would be {finest} in which {rule}."
        return f"Consider k={best}: it is {finest} in which {rule}."

    def _comparison(self) -> list[Block]:
        by_method = self.runs.reindex(columns=["method", *_COMPARED]).groupby("method", sort=False)
        means, spreads = by_method.mean().round(3), by_method.std().round(3)
        table = (means.map(show) + " ± " + spreads.map(show)).where(means.notna()).rename(columns=_COMPARED)
        table.insert(0, "Method", [SPEC.baselines.get(name, "the model") for name in table.index])
        caption = (
            f"Mean ± standard deviation over {self.settings.baseline_seeds} seeds. Silhouettes compare only "
            "within one space, so the first column cannot rank the methods. Stability is the agreement "
            "between two seeds (adjusted Rand index), where 1 means the same segments."
        )
        if len(self.sample) < len(self.listing.labels):
            caption += (
                f" Methods are fitted, and silhouettes taken, on {len(self.sample):,} sampled products."
            )
        if self.listing.model.lineage.carried_on:
            caption += " Every method starts afresh here, as in the test scores, and knows no champion."
        final = self.metrics["objective"] / len(self.listing.labels)
        return [Grid.of("Methods", table, caption), convergence(self.listing.model.history, final)]


def _by_segment(title: str, rows: pd.DataFrame, caption: str, formats: dict[str, str]) -> Grid:
    """Tabulate rows that are indexed by segment."""
    grid = Grid.of(title, rows.reset_index(names=""), caption, formats)  # a metric may be called Segment
    return replace(grid, header=["Segment", *grid.header[1:]])
