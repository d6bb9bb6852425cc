"""The tables that the report and the workbook share: segments, their products, and the moves between them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from tillwise.data.formats.output import EXCEL_LETTERS
from tillwise.models.product_segments.dataset import SegmentsDataset
from tillwise.models.product_segments.descriptions import Profiles
from tillwise.models.product_segments.model import SegmentsModel

REDRAWN = "(segments redrawn)"  # in place of a metric, for a product that its own figures did not move
NEW, GONE = "new", "gone"
_MOST_CELLS = 2_000_000  # beyond which writing the sheet of products would outlast the training


@dataclass(frozen=True)
class Listing:
    """A version's segments, on the products that it learned from."""

    dataset: SegmentsDataset  # in the model's space
    model: SegmentsModel

    @cached_property
    def labels(self) -> np.ndarray:
        return self.model.labels(self.dataset.kept)

    @cached_property
    def profiles(self) -> Profiles:
        return Profiles.of(self.dataset, self.labels)

    @cached_property
    def answers(self) -> pd.DataFrame:
        """What scoring gives for every product, in the order given."""
        products = self.dataset.products
        return products[["product_id"]].join(self.model.predict("segment", {"products": products}))

    @cached_property
    def overview(self) -> pd.DataFrame:
        sizes = np.bincount(self.labels)
        columns = {
            "Segment": self.model.segments.numbers,
            "What sets it apart": self.model.segments.descriptions,
            "Products": sizes,
            "Share": sizes / sizes.sum(),
        }
        return pd.DataFrame(columns).sort_values("Segment")

    @cached_property
    def centres(self) -> pd.DataFrame:
        """The plain averages of each segment, and of them all, indexed by segment."""
        means = pd.DataFrame(self.profiles.means, self.model.segments.numbers, self.profiles.metrics)
        centres = means.sort_index()
        centres.loc["All"] = self.profiles.overall
        return centres

    @cached_property
    def products(self) -> pd.DataFrame:
        """Every product with its metrics, by segment and from the most typical. The left-out come last."""
        dataset = self.dataset
        distance = ((dataset.points - self.model.centres[self.labels]) ** 2).sum(axis=1)
        keys = self.answers[["segment"]].assign(distance=pd.Series(distance, dataset.kept.index))
        rows = dataset.products[self.naming].join(
            [self.answers.drop(columns="product_id"), dataset.products[self.profiles.metrics]]
        )
        return rows.loc[keys.sort_values(["segment", "distance"]).index]

    @property
    def naming(self) -> list[str]:
        return ["product_id", *filter(None, [self.dataset.name_column])]

    @cached_property
    def compared(self) -> pd.DataFrame:
        """The products that have a segment in both this version and the champion."""
        if not self.model.lineage.previous:
            return self.products[:0]
        return self.products.dropna(subset=["previous_segment", "segment"])

    @cached_property
    def moved(self) -> pd.DataFrame:
        """The products that changed segment, each with the metric that moved it."""
        rows = self.compared[self.compared["previous_segment"] != self.compared["segment"]]
        causes = self.model.lineage.causes.set_index("product_id").reindex(rows["product_id"])
        parts = [rows[[*self.naming, "previous_segment", "segment"]], causes.fillna({"moved_by": REDRAWN})]
        table = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
        return table.iloc[np.lexsort((rows["segment"], rows["previous_segment"], causes["moved_by"].isna()))]

    @cached_property
    def moves(self) -> pd.DataFrame:
        """Count the products that went from each of the champion's segments to each of these."""
        sides = [self.model.lineage.previous.rows, self.model.members.rows]
        old, new = (side.set_index("product_id")["segment"] for side in sides)
        old, new = old.align(new)
        counts = pd.crosstab(old.fillna(np.inf), new.fillna(np.inf))
        counts = counts.rename(index=lambda n: NEW if np.isinf(n) else f"{n:.0f}")
        counts = counts.rename(columns=lambda n: GONE if np.isinf(n) else f"To {n:.0f}")
        return counts.rename_axis(index="From", columns=None).reset_index()

    def sheets(self) -> dict[str, pd.DataFrame]:
        means = self.centres.drop(index="All").set_axis(self.overview.index)
        products = self.products
        if products.size > _MOST_CELLS:
            products = products[[*self.naming, "segment"]]
        sheets = {"Segments": pd.concat([self.overview, means], axis=1), "Products": self._clipped(products)}
        if len(self.compared):
            sheets |= {"Moves": self.moves, "Moved products": self._clipped(self.moved)}
        return sheets

    def _clipped(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Cut names to what a cell holds, since a column of long descriptions may be taken for them."""
        return rows.assign(**{name: rows[name].str[:EXCEL_LETTERS] for name in self.naming})
