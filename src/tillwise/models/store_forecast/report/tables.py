"""What the report's tables share."""

import pandas as pd

from tillwise.models.store_forecast.directory import Directory

SHOWN_ROWS = 12
_TITLES = {
    "store_id": "Store",
    "store_name": "Store name",
    "product_id": "Product",
    "product_name": "Product name",
}


def titled(rows: pd.DataFrame, directory: Directory) -> pd.DataFrame:
    """Put names beside the codes, under headings for a reader."""
    return directory.named(rows).rename(columns=_TITLES)
