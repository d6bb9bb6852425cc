"""Sets a version's products beside the champion's: the segments that they had, and what moved them."""

import numpy as np
import pandas as pd

from tillwise.models.product_segments._kernels import nearest
from tillwise.models.product_segments.dataset import SegmentsDataset
from tillwise.models.product_segments.model import Members, SegmentsModel, inherit_numbers

_ENOUGH_KNOWN = 0.5  # of the products, for their ids to match the segments


def previous_members(champion: SegmentsModel, products: pd.DataFrame) -> Members:
    """Give the champion's products. One that kept no list is asked about today's, if it can read them."""
    if champion.members or not set(champion.outliers.columns) <= set(products):
        return champion.members
    placed = products[champion.outliers.reasons(products).isna()]
    return Members.of(placed["product_id"], champion.segments.numbers[champion.labels(placed)])


def numbers_after(champion: SegmentsModel, products: pd.DataFrame, labels: np.ndarray) -> np.ndarray | None:
    """Number fresh segments after the champion's, or give None if the two have nothing in common."""
    old = champion.members.segments(products["product_id"]).to_numpy(np.int64, na_value=0)
    if np.mean(old > 0) < _ENOUGH_KNOWN and products.columns.isin(champion.preprocessor.metrics).any():
        old = champion.segments.numbers[champion.labels(products)]
    return inherit_numbers(labels, old, champion.last_number) if old.any() else None


def causes(champion: SegmentsModel, dataset: SegmentsDataset, centres: np.ndarray) -> pd.DataFrame:
    """List the products whose own metrics took them to another of `centres`, and the one that did most.

    Going from a to b brings a product nearer to centre c than to d by 2 Σ_j (b_j − a_j)(c_j − d_j), in
    squared distance. The metric named has the largest term.
    """
    space, positions = dataset.preprocessor, champion.members.positions(dataset.kept["product_id"])
    known = np.flatnonzero(positions >= 0)
    then = pd.DataFrame(champion.member_values[positions[known]], columns=champion.preprocessor.metrics)
    after, before = dataset.values[known], dataset.values[known].copy()
    shared = np.isin(space.metrics, then.columns)  # a new metric is taken not to have changed
    before[:, shared] = then[np.compress(shared, space.metrics)]
    start, end = space.transform(before), dataset.points[known]
    left, joined = nearest(start, centres), nearest(end, centres)
    moved = np.flatnonzero(left != joined)
    pulls = (end - start)[moved] * (centres[joined[moved]] - centres[left[moved]])
    pulls[np.isnan(before[moved]) & np.isnan(after[moved])] = -np.inf  # a blank only follows the others
    metric = pulls.argmax(axis=1)
    columns = {
        "product_id": dataset.kept["product_id"].array[known[moved]],
        "moved_by": pd.array(space.metrics, dtype="str")[metric],
        "was": before[moved, metric],
        "now": after[moved, metric],
    }
    return pd.DataFrame(columns)
