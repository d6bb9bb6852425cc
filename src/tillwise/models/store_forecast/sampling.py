"""Keeps the panel of a large or long-tailed catalogue small.

A panel is dense, so its size follows the catalogue and not the rows. A member can forecast series that it
has not seen, and one product's answer does not depend on the others. So training takes a sample of the
products, and scoring takes them a few at a time.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from tillwise.models.store_forecast.archive import Archive
from tillwise.models.store_forecast.covariates import SERIES
from tillwise.models.store_forecast.packed import PackedRows

# A cell is one period of one series. Training takes about 170 bytes for each.
WHOLE_CELLS, WHOLE_CELLS_A_ROW = (10_000_000, 30_000_000), 10  # a panel within that is not sampled
SAMPLE_CELLS = 4_000_000, 6_000_000  # one for each row, within these bounds
BLOCK_CELLS = 2_000_000
SHARE_ROWS = 4_000_000  # that are unpacked at a time, where all rows are read


def sample_products(sales: PackedRows, training: np.ndarray, periods: int) -> pd.Index | None:
    """Choose the products to learn from and test on, or give None if there is room for all.

    Half of a product's chance is in proportion to its `training` rows that sold, so that best sellers are
    certain. Taking only the best would pick the lucky ones, and teach that sales stay high.
    """
    cells = _series_by_product(sales.distinct(SERIES)) * periods
    if cells.sum() <= np.clip(WHOLE_CELLS_A_ROW * len(sales), *WHOLE_CELLS):
        return None
    sold = sales.codes["product_id"][training & sales.by_row("units", sales.levels["units"] > 0)]
    rows = sold.value_counts().rename(sales.levels["product_id"]).reindex(cells.index, fill_value=0)
    size = (rows / rows.mean() + 1).sort_values(kind="stable")
    costs, budget = cells[size.index].to_numpy(), np.clip(len(sales), *SAMPLE_CELLS)
    scale = brentq(lambda scale: (scale * size.to_numpy()).clip(max=1) @ costs - budget, 0, 1)
    # Systematic sampling, in order of size, gives every rate of sale its share.
    drawn = np.ceil((scale * size.to_numpy()).clip(max=1).cumsum() + 0.5)
    chosen = np.diff(drawn, prepend=1) > 0
    return size.index[chosen] if chosen.any() else size.index[-1:]


def product_blocks(sales: pd.DataFrame, archive: Archive, periods: int) -> Iterator[pd.DataFrame]:
    """Cut rows into runs of whole products, in order, whose panels with the archive's series are small."""
    series = _series_by_product(sales)
    if archive.rows:
        series = np.maximum(series, archive.series_by_product.reindex(series.index, fill_value=0))
    block = (series.cumsum() - series) * periods // BLOCK_CELLS
    if not block.any():
        yield sales
        return
    for _, rows in sales.groupby(sales["product_id"].map(block)):
        yield rows.reset_index(drop=True)


def _series_by_product(sales: pd.DataFrame) -> pd.Series:
    return sales[SERIES].drop_duplicates().groupby("product_id").size()
