"""Finds the names of products, and the codes that are postage, fees or adjustments and not products."""

import re

import pandas as pd

from tillwise.data.ledger.lines import plain_words, worded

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
# Some of these are also goods, as an oak vat or a repair manual is, so the other words must fit too.
_WORDS = (
    f"{_ENDINGS}|post|ship|carriage|delivery|handling|charge|manual|adjust|adj|debt|samples|tips?|coupon"
    "|service charge|frais|livraison|envío|p p"
)
_QUALIFIERS = (
    r"\d+(st|nd|h|hr|kg)?|and|de|port|packing|packaging|standard|std|express|exp|next|same|day|free|flat|rate"
    "|first|second|class|priority|economy|tracked|ground|domestic|international|intl|uk|us|eu|costs?|extra|bad"
    "|bank|price|entry|item|amazon|ebay|paypal|ups|dhl|dpd|usps|fedex|royal|mail|protection|insurance|sales"
    "|state|import"
)
_CHARGE = re.compile(
    rf"(?!.*\b(with|incl\w*|\w+ free)\b)((\w+ ){{0,2}}({_FEES})|\w+ ({_POSTAGE}))"
    r"|(amazon|ebay|paypal|bank|ship)(fees?|charges?)"
    rf"|(({_QUALIFIERS}) )*({_WORDS})\d*( ({_WORDS}|{_QUALIFIERS}))*"
)
CHARGE_TYPES = rf"\b({_ENDINGS}|transfer|payout)$"  # in a column that says what each row is
LEAST_CODES = 100  # from which the shape of a shop's codes can be told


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


def find_charges(product_ids: pd.Series, names: pd.Series) -> list[str]:
    """List the codes that are postage, fees or adjustments, by their names or else by their own spelling."""
    codes = pd.Series(product_ids.dropna().unique())
    named = codes.map(names).astype("str")
    charge = named.fillna(codes).map(lambda text: bool(_CHARGE.fullmatch(plain_words(text)))).astype(bool)
    # A name outweighs a code that only begins as a charge does: FEE-01 may be a bird feeder.
    charge |= worded(codes, rf"^({_FEES}|{_POSTAGE})$")
    charge |= named.isna() & worded(codes, rf"^({_ENDINGS}) \w+$")
    # Where nearly every code is a long number, a till's own keys stand out: M, D or C2.
    if len(codes) >= LEAST_CODES and codes.str.contains(r"\d{5}").mean() > 0.98:
        charge |= named.isna() & codes.str.fullmatch(r"[A-Za-z]{1,3}|[A-Za-z]\d")
    return sorted(codes[charge])
