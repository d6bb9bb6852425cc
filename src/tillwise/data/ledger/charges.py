"""Finds the names of products, and the codes that are postage, fees or adjustments and not products."""

import re

import pandas as pd

from tillwise.data.ledger.lines import baskets, plain_words, worded

_NAME_HEADERS = {
    "product_id": r"((product|item|lineitem|line item|article|listing|sku) ?)?(name|title|description|desc)"
    r"|product|item|(artikel|produkt)?(name|bezeichnung)|désignation|.*(商品|宝贝|产品)(名称|标题)",
    "customer_id": r"((customer|client|buyer|billing|company|full) ?)?name|customer|company|kunde|客户名称",
}
# A short name that ends in one of these is a charge, whatever comes before: "Amazon fee".
_FEES = (
    "fees?|charges|surcharge|commission|adjustments?|discounts?|gratuity|rounding|versandkosten|rabatt|gebühr"
    "|运费|邮费|补差价|手续费"
)
# One word before these may be a carrier. More are a seller's boast: "Mug fast shipping".
_POSTAGE = "postage|shipping|freight|versand"
_ENDINGS = f"{_FEES}|{_POSTAGE}|vat|tax|porto"
_SERVICES = f"{_FEES}|{_POSTAGE}|tax|delivery|handling|adj|debt|service charge|frais|livraison|envío|p p"
# Also goods: a fence post, nail tips, a bottle of Porto or of Vat 69.
_DOUBTFUL = "vat|porto|post|ship|carriage|charge|manual|adjust|samples|tips?|coupon"
_SPEEDS = "std|express|next day|same day|(first|second|1st|2nd) class|priority|tracked|royal mail"
_QUALIFIERS = (
    r"\d+(st|nd|h|hr|kg)?|and|de|port|packing|packaging|standard|std|express|exp|next|same|day|free|flat|rate"
    "|first|second|class|priority|economy|tracked|ground|domestic|international|intl|uk|us|eu|costs?|extra|bad"
    "|bank|price|entry|item|amazon|ebay|paypal|ups|dhl|dpd|usps|fedex|royal|mail|protection|insurance|sales"
    "|state|import"
)
_WORDS = f"{_SERVICES}|{_DOUBTFUL}"
_CHARGE = (
    rf"^((?!.*\b(with|incl\w*|\w+ free)\b)((\w+ ){{0,2}}({_FEES})|\w+ ({_POSTAGE}))"
    r"|(amazon|ebay|paypal|bank|ship)(fees?|charges?)"
    rf"|(({_QUALIFIERS}) )*({_WORDS})\d*( ({_WORDS}|{_QUALIFIERS}))*)$"
)
_PLAINLY = rf"\b({_SERVICES}|{_SPEEDS}|packing|packaging)\d*\b|^(amazon|ebay|paypal|bank|ship)(fee|charge)"
CHARGE_TYPES = rf"\b({_ENDINGS}|transfer|payout)$"  # in a column that says what each row is
LEAST_CODES = 100  # from which the shape of a shop's codes can be told
_EXPECTED_LINES = 4  # that a product would have had, for it to be telling that a code has next to none


def name_column(table: pd.DataFrame, key: str) -> str | None:
    """Find the column that names each id of `key`: it is headed as names are, and goes with the id."""
    for name, values in table.items():
        if values.dtype.kind == "O" and re.fullmatch(_NAME_HEADERS[key], plain_words(name)):
            pairs = table.groupby([key, name]).size()
            usual = pairs.groupby(level=0).max()
            if usual.sum() > 0.8 * pairs.sum() and values.nunique() > len(usual) / 10:
                return str(name)
    return None


def names_of(table: pd.DataFrame, key: str) -> pd.Series:
    """Give the commonest name of each id that has one."""
    if (column := name_column(table, key)) is None:
        return pd.Series(dtype="str", index=pd.Index([], dtype="str"))
    pairs = table.groupby([key, column]).size().sort_values(ascending=False, kind="stable").index.to_frame()
    return pairs.drop_duplicates(key).set_index(key)[column]


def find_charges(lines: pd.DataFrame, names: pd.Series) -> list[str]:
    """List the codes that are postage, fees or adjustments, by their names or else by their own spelling.

    A word that is also a product's, such as Tips, counts only if the code or its lines are unlike goods'.
    """
    codes = pd.Series(lines["product_id"].dropna().unique())
    named = codes.map(names).astype("str")
    words = named.fillna(codes)
    suspect = worded(words, _CHARGE)
    plain = (suspect & worded(words, _PLAINLY)) | worded(codes, rf"^({_FEES}|{_POSTAGE})$")
    # A name outweighs a code that only begins as a charge does: FEE-01 may be a bird feeder.
    suspect |= plain | (named.isna() & worded(codes, rf"^({_ENDINGS}) \w+$"))
    numbered = codes.str.contains(r"\d")
    # A line that goes by its name has no code to judge.
    odd = ~numbered & (named != codes) & (numbered[~suspect].mean() > 0.9)
    # Where nearly every code is a long number, a till's own keys stand out: M, D or C2.
    if len(codes) >= LEAST_CODES and codes.str.contains(r"\d{5}").mean() > 0.98:
        keys = codes.str.fullmatch(r"[A-Za-z]{1,3}|[A-Za-z]\d")
        suspect, odd = suspect | (keys & named.isna()), odd | keys
    charge = plain | (suspect & odd)
    if (suspect & ~charge).any():
        charge |= codes.isin(_unlike_goods(lines, codes[suspect]))
    return sorted(codes[charge])


def _unlike_goods(lines: pd.DataFrame, suspects: pd.Series) -> pd.Index:
    """List the suspects that are hardly ever bought for their own sake, or hardly ever at a set price."""
    goods = ~lines["product_id"].isin(suspects)
    others_in_order = goods.groupby(baskets(lines)).transform("sum") - goods
    bought = (lines["quantity"] > 0) & ~(lines["price"] < 0)
    habits = pd.DataFrame(
        {
            "sought": bought & ((others_in_order == 0) | (lines["quantity"] > 1)),
            "set_price": lines.duplicated(["product_id", "price"], keep=False),
        }
    )
    each = habits[~goods].groupby(lines["product_id"])
    expected = each.count() * habits[goods].mean()
    lacking = ((expected >= _EXPECTED_LINES) & (each.sum() < expected / 5)).any(axis=1)
    return lacking.index[lacking]
