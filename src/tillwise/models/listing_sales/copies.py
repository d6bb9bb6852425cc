"""Tells a row that was exported twice from two listings that only look alike, where no id can.

A copy would be tested on an answer that had just been learned. But where attributes are few or coarse,
different listings match in every cell by chance, and each of them is evidence.
"""

import numpy as np
import pandas as pd

from tillwise.models.listing_sales.encoder import Attribute, read

_MOST_ALIKE = 0.1  # the share of listings that may look like another, if looks are to stand for an id


def recognisable(x: np.ndarray, sales: np.ndarray, stream_rows: int = 0) -> np.ndarray:
    """Mark the rows that their attributes `x` identify, so that an equal row is the same listing.

    Rows that look the same but sold differently show how often listings look alike. These rows may be
    a sample of a stream of `stream_rows`, in which each has that many more chances of a match.
    """
    rows = pd.DataFrame({"look": looks(x), "sales": sales})
    distinct = rows.drop_duplicates()
    alike = distinct["look"].duplicated()
    # Listings that are alike and also sold the same went unseen. One more keeps a few rows from proving much.
    visible = 1 - np.square(distinct["sales"].value_counts(normalize=True)).sum()
    rare = (alike.sum() + 1) * max(1, stream_rows / len(distinct)) <= _MOST_ALIKE * visible * len(distinct)
    return rare & ~rows["look"].isin(distinct["look"][alike]).to_numpy()


def recognisable_rows(rows: pd.DataFrame, attributes: list[Attribute]) -> np.ndarray:
    """Do as `recognisable` for raw rows. A listing is another observation at each time."""
    times = rows.filter(["observed_at"]).rank(method="dense")
    return recognisable(np.column_stack([read(attributes, rows), times]), rows["sales"].to_numpy())


def looks(x: np.ndarray) -> np.ndarray:
    """Number the rows of attributes or features, so that equal ones share a number."""
    cells = pd.DataFrame(x).assign(none=0)  # there may be no attribute at all
    return cells.groupby(list(cells), sort=False, dropna=False).ngroup().to_numpy()
