"""Stands in for store_id or product_id where a shop has only one store, or forecasts only its totals."""

import re

import pandas as pd

from tillwise.data.frames import Remarks
from tillwise.errors import InputError
from tillwise.models.store_forecast.covariates import CORE, SERIES
from tillwise.models.store_forecast.encoding import Encoding

ALL = "all"  # the one id
_HEADERS = {
    "store_id": re.compile(
        r"(store|shop|branch|outlet|location|site|filiale|门店|店铺)(id|no|nbr|number|code|name)?"
    ),
    "product_id": re.compile(
        r"(product|sku|item|article|upc|ean|asin|dept|商品)(id|no|nbr|number|code|name)?"
    ),
}


def with_ids(sales: pd.DataFrame, remarks: Remarks) -> pd.DataFrame:
    """Give all rows one id where they have none."""
    _refuse_unmapped_ids(sales)
    absent = [name for name in SERIES if name not in sales]
    remarks.note(*(f"sales has no {name}, so every row counts under the id '{ALL}'." for name in absent))
    return sales.assign(**dict.fromkeys(absent, ALL))


def known_ids(encoding: Encoding) -> dict[str, list[str]]:
    return {"store_id": encoding.stores.ids.tolist(), "product_id": encoding.products}


def with_known_ids(rows: pd.DataFrame, table: str, names: list[str], encoding: Encoding) -> pd.DataFrame:
    """Give rows to score the one id that a version knows, where they have none."""
    known, absent = known_ids(encoding), [name for name in names if name not in rows]
    for name in (name for name in absent if len(known[name]) > 1):
        raise InputError(
            f"{table} has no {name}, and this version knows {len(known[name]):,}. Add that column."
        )
    return rows.assign(**{name: pd.Series(known[name][0], rows.index, "str") for name in absent})


def _refuse_unmapped_ids(sales: pd.DataFrame) -> None:
    """Refuse to add up rows that another column seems to tell apart, since it may be the id."""
    absent, key = [name for name in SERIES if name not in sales], [name for name in CORE[:3] if name in sales]
    if not absent or sales.duplicated(key).mean() < 0.25:
        return
    for column in sales.columns.difference(CORE, sort=False):
        values, words = sales[column], re.sub(r"[\W_]", "", column).casefold()
        named = [name for name in absent if _HEADERS[name].fullmatch(words)]
        labels = values.dtype.kind != "f" and values.nunique() < len(sales) / 5
        if values.nunique() > 1 and (named or (labels and sales.duplicated([*key, column]).mean() < 0.01)):
            name = (named or absent)[0]
            raise InputError(
                f"sales has no {name}, and its rows differ by '{column}'. Map that column, as in "
                f"--column 'sales.{name}={column}', or remove it to forecast their total."
            )
