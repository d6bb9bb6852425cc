"""The fitted segments: their centres, their products, and numbers that last from one version to the next."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from tillwise.data.state import State, Stored
from tillwise.models.contract import Model, Tables
from tillwise.models.product_segments._kernels import nearest
from tillwise.models.product_segments.preprocessing import Outliers, Preprocessor, values_of

_LEAST_OVERLAP = 0.4  # the Jaccard index; the larger half of a segment that splits is above it


@dataclass(frozen=True)
class Segments:
    """What the user sees of each segment, in the order of the centres."""

    numbers: Annotated[np.ndarray, Stored("segment")]
    descriptions: Annotated[list[str], Stored("description")]


@dataclass(frozen=True)
class Members:
    """The segment that a version gave each of its products."""

    rows: pd.DataFrame  # product_id and segment

    @classmethod
    def of(cls, ids: Any = (), numbers: Any = ()) -> Self:
        columns = {"product_id": pd.array(ids, dtype="str"), "segment": np.asarray(numbers, np.int64)}
        return cls(pd.DataFrame(columns))

    def __len__(self) -> int:
        return len(self.rows)

    def positions(self, ids: pd.Series) -> np.ndarray:
        """Find each product's row, or −1."""
        return self._positions.reindex(pd.Index(ids, dtype="str"), fill_value=-1).to_numpy()

    def segments(self, ids: pd.Series) -> pd.arrays.IntegerArray:
        """Give each product's segment, or a blank."""
        return self._numbers.take(self.positions(ids), allow_fill=True)

    @cached_property
    def _positions(self) -> pd.Series:
        ids = self.rows["product_id"].drop_duplicates()
        return pd.Series(ids.index, ids)

    @cached_property
    def _numbers(self) -> pd.arrays.IntegerArray:
        return pd.array(self.rows["segment"], dtype="Int64")


@dataclass(frozen=True)
class Lineage:
    """How a version follows the champion of its day. For a first version, it is empty."""

    previous: Annotated[Members, Stored(prefix="previous_")] = field(default_factory=Members.of)
    causes: pd.DataFrame = field(default_factory=pd.DataFrame)  # from `moves.causes`
    carried_on: bool = False  # it has the champion's space, and started from its centres
    account: str = ""  # whether it did and why, in a sentence or two


@dataclass(frozen=True)
class SegmentsModel(Model):
    """Gives each product the segment whose centre is nearest."""

    outliers: Annotated[Outliers, Stored("screen")]
    preprocessor: Annotated[Preprocessor, Stored("space", as_frame=True)]
    centres: np.ndarray  # segment, metric
    segments: Annotated[Segments, Stored(as_frame=True)]
    history: np.ndarray  # the swarm's best fitness after each move, per product
    # The next three are empty in a version that was stored in the first format.
    members: Annotated[Members, Stored(prefix="member_")]
    member_values: np.ndarray  # member, metric
    shaped_by: dict[str, Any]  # the settings that made its space
    lineage: Lineage = field(default_factory=Lineage)
    # Each scaled metric's mean absolute deviation when the space was made, if an earlier version made it.
    first_spread: list[float] = field(default_factory=list)
    last_inherited: int = 0  # the highest number that earlier versions used; none is used twice

    @classmethod
    def migrate(cls, state: State) -> State:
        state, nobody = Preprocessor.migrate(state), Members.of().rows
        return State(
            state.frames | {"member_rows": nobody, "previous_rows": nobody, "causes": pd.DataFrame()},
            state.arrays | {"member_values": np.empty((0, len(state.frames["space"])))},
            state.facts | {"shaped_by": {}},
        )

    @property
    def training_notes(self) -> list[str]:
        return [self.lineage.account] if self.lineage.account else []

    @property
    def last_number(self) -> int:
        return max(self.last_inherited, int(self.segments.numbers.max()))

    def labels(self, products: pd.DataFrame) -> np.ndarray:
        """Find the position in `centres` of each product's nearest centre."""
        values = values_of(products, self.preprocessor.metrics)
        return nearest(self.preprocessor.transform(values), self.centres)

    def needed_columns(self, table: str) -> list[str]:
        return list(self.preprocessor.metrics)

    def learned_columns(self, table: str) -> list[str]:
        return [*self.preprocessor.metrics, *filter(None, [self.outliers.nonzero])]

    def predict(self, task: str, tables: Tables) -> pd.DataFrame:
        products, segments = tables["products"], self.segments
        reasons = self.outliers.reasons(products)
        labels = np.where(reasons.isna(), self.labels(products), -1)
        answer = {
            "segment": pd.array(segments.numbers, dtype="Int64").take(labels, allow_fill=True),
            "segment_description": pd.array(segments.descriptions, dtype="str").take(labels, allow_fill=True),
            "left_out_reason": reasons,
            "imputed_metrics": np.isnan(values_of(products, self.preprocessor.metrics)).sum(axis=1),
        }
        if self.members:
            answer["previous_segment"] = self.lineage.previous.segments(products["product_id"])
        return pd.DataFrame(answer, index=products.index)


def overlaps(ours: np.ndarray, theirs: np.ndarray, segments: tuple[int, int]) -> np.ndarray:
    """Give the Jaccard index of each of our segments with each of theirs, from two labellings."""
    cells = np.ravel_multi_index((ours, theirs), segments)
    shared = np.bincount(cells, minlength=segments[0] * segments[1]).reshape(segments)
    return shared / np.maximum(shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared, 1)


def inherit_numbers(labels: np.ndarray, old_numbers: np.ndarray, last_number: int) -> np.ndarray:
    """Give each segment the number of the old segment with much the same products, or a new one.

    `old_numbers` is each product's segment under the old model, which had used numbers up to `last_number`.
    It is 0 for a product that had none.
    """
    had = old_numbers > 0
    known, old = np.unique(old_numbers[had], return_inverse=True)
    overlap = overlaps(labels[had], old, (labels.max() + 1, len(known)))
    overlap[overlap < _LEAST_OVERLAP] = 0
    ours, theirs = linear_sum_assignment(overlap, maximize=True)
    numbers = np.zeros(len(overlap), np.int64)
    numbers[ours] = np.where(overlap[ours, theirs] > 0, known[theirs], 0)
    fresh = numbers == 0
    numbers[fresh] = last_number + 1 + np.arange(fresh.sum())
    return numbers


MODEL = SegmentsModel
