"""Gives each further column of `sales` its role: planned, known only afterwards, or fixed.

A planned column is read for the very period that is forecast, so that role needs evidence.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from tillwise.data.frames import Remarks, limit_columns, require_columns
from tillwise.models.store_forecast.covariates import (
    CORE,
    CategoricalCovariate,
    Covariate,
    Covariates,
    NumericCovariate,
    demeaned,
    mostly_blank,
)
from tillwise.models.store_forecast.coverage import Coverage, RowPattern
from tillwise.preprocessing.attributes import Attributes, label_levels, sort_attributes

OUTCOME_CORRELATION = 0.8
MAX_COVARIATES = 32
MAX_PAST_COLUMNS, MAX_PAST_LEVELS = 8, 3

_PLANNED = re.compile(
    r"price|promo|holiday|discount|mark ?down|advert|preis|rabatt|feiertag|价格|单价|售价|促销|折扣|假日"
    r"|\b(deal|offer|display(ed)?|featured?|leaflet|flyer|campaign|event|on sale|prix|precio|prezzo)s?\b"
)
_MEASURED = re.compile(
    r"\b(total|sum|amount|amt|revenue|profit|sales(?! price)|sold|units|qty|quantity|count|orders|customers"
    r"|clicks|views|used|redeemed|redemptions|shipping|refund(ed|s)?)\b|金额|销量"
)
_OPENING = re.compile(r"(is )?((store|shop) )?(is ?)?(open|opening|closed|trading)( (flag|flg|days?))?|营业")
_NEEDS_SALE = (
    "it has a value only where something sold, which would give the sales away. To plan it, add rows "
    "with zero units and its true value"
)
_SUSPECT = (
    "It is never set where nothing sold, so if it was filled in from the sales, the backtest is too good"
)


class _Claim(NamedTuple):
    """What the evidence says of a column that changes."""

    covariate: Covariate
    planned: bool
    why: str
    needs_sale: bool  # as in `Coverage`


def assign_roles(
    sales: pd.DataFrame,
    patterns: Iterator[RowPattern],
    future: np.ndarray,
    named: list[str] | None,
    remarks: Remarks,
) -> Covariates:
    """Give roles by the training rows and the `future` rows, fit the columns, and note why.

    Each pattern holds a share of the products. A column is judged on the first share in which it changes.
    """
    further = sales.columns.difference(CORE, sort=False)
    require_columns("known_ahead", named or (), "sales", further)
    claims: dict[str, _Claim | None] = {}
    by_share: dict[str, list[pd.Series]] = defaultdict(list)
    ignored, rows_vary = None, False
    for pattern in patterns:
        found = sort_attributes(pattern.rows[[name for name in further if not claims.get(name)]])
        if ignored is None:
            ignored, rows_vary = found.ignored, pattern.rows_vary
        for name in found.numbers + found.categories:
            claims[name] = _claim(sales[name], pattern, future, named)
        for name, claim in claims.items():
            if claim and claim.planned:
                by_share[name].append(
                    pattern.sources(claim.covariate.encode(pattern.rows[name]), claim.needs_sale)
                )
        del pattern  # each is large
        if not by_share and all(map(claims.get, further)):
            break
    sources = {name: pd.concat(each) for name, each in by_share.items()}

    planned: list[Covariate] = []
    past: list[Covariate] = []
    coverage: dict[str, Coverage] = {}
    for name, claim in claims.items():
        if claim is None:
            role = "fixed: it never changes within a series, whose own sales already show its effect"
        elif claim.planned and (sources[name] != "usual").any():
            planned.append(claim.covariate)
            coverage[name] = Coverage.of(sources[name], claim.needs_sale)
            role = f"planned: {claim.why}{_caveats(sources[name])}"
        else:
            simple = isinstance(claim.covariate, NumericCovariate) or sales[name].nunique() <= MAX_PAST_LEVELS
            if used := simple and len(past) < MAX_PAST_COLUMNS:
                past.append(claim.covariate)
            use = "so only its past is used" if used else "and is not used"
            role = f"known only afterwards, {use}: {_NEEDS_SALE if claim.planned else claim.why}"
        remarks.note(f"Column '{name}' of sales is {role}.")

    fix = "List those that are planned in known_ahead."
    limit_columns("sales", len(planned), MAX_COVARIATES, "planned columns", fix)
    unused = {name: why for name, why in (ignored or {}).items() if name not in claims}
    remarks.note(*Attributes([], [], unused).notes("sales"))
    return Covariates.of(planned, past, coverage, rows_vary)


def _claim(
    column: pd.Series, pattern: RowPattern, future: np.ndarray, named: list[str] | None
) -> _Claim | None:
    """Fit a column of all the rows on those of the pattern, or give None if it is fixed."""
    name, units = str(column.name), pattern.rows["units"]
    values, sold, opening = pattern.rows[name], units > 0, bool(_OPENING.fullmatch(_words(name)))
    # A holiday on which nothing sells changes only in the rows that sold nothing.
    telling = (sold | (values.notna() & (values != 0))).to_numpy()
    if not opening and _is_fixed(values[telling], pattern.series[telling]):
        return None
    covariate: Covariate = (
        NumericCovariate.fit(values, sold, pattern.series, keeps_zero=opening)
        if values.dtype.kind in "biuf"
        # A label's embedding stays at zero until it is trained on, so listing later labels leaks nothing.
        else CategoricalCovariate(name, label_levels(column), values[sold].hasnans)
    )
    planned, why = _evidence(values, units, pattern.series, column[future], named)
    needs_sale = planned and not opening and pattern.needs_sale(values)
    if needs_sale and named is not None and values[units == 0].notna().all():
        # The rows are there, and the user vouches for what is written in them.
        return _Claim(covariate, True, f"{why}. {_SUSPECT}", False)
    return _Claim(covariate, planned, why, needs_sale)


def _evidence(
    values: pd.Series, units: pd.Series, series: np.ndarray, future: pd.Series, named: list[str] | None
) -> tuple[bool, str]:
    """Tell whether a column is known ahead, and why."""
    if named is not None:
        return (True, "known_ahead lists it") if values.name in named else (False, "known_ahead omits it")
    words, sold = _words(str(values.name)), values[units > 0]
    insist = ". If it is planned, list it in known_ahead"
    if values.dtype.kind in "biuf" and _tracks_units(values, units, series):
        return False, f"it rises and falls with units, as revenue does{insist}"
    if len(future) and future.isna().all() and not mostly_blank(sold):
        return False, f"the future rows leave it empty{insist}"
    # A template may hold zeros where nothing is known yet.
    if (future.notna() & (future != 0)).any():
        return True, "future rows fill it"
    if _OPENING.fullmatch(words) or (_PLANNED.search(words) and not _MEASURED.search(words)):
        return True, "its name is that of a price, promotion, holiday or opening flag"
    return False, f"nothing shows that it is known ahead{insist}"


def _caveats(sources: pd.Series) -> str:
    """Say for how many products the column cannot be read as it stands."""
    treatments = {"pooled": "its average over the stores is used", "usual": "it is not used"}
    return "".join(
        f". For {count:,} of {len(sources):,} products it is missing where nothing sold, so {treatment}"
        for source, treatment in treatments.items()
        if (count := (sources == source).sum())
    )


def _words(header: str) -> str:
    """Write `IsHoliday`, `is_holiday` and `IS-HOLIDAY2` alike."""
    return " ".join(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))).casefold()


def _is_fixed(values: pd.Series, series: np.ndarray) -> bool:
    """Tell whether each series has one value, and enough rows to have shown another."""
    distinct = values.groupby(series).nunique(dropna=False)
    return bool(distinct.max() == 1 and len(values) > len(distinct))


def _tracks_units(values: pd.Series, units: pd.Series, series: np.ndarray) -> bool:
    """Tell whether a column moves with units wherever both are positive, as no flag or price does."""
    both = ((values > 0) & (units > 0)).to_numpy()
    if values[both].nunique() < 10:
        return False
    x, y = (demeaned(np.log(column[both]), series[both]).to_numpy() for column in (values, units))
    return bool(x @ y > OUTCOME_CORRELATION * np.linalg.norm(x) * np.linalg.norm(y) + 1e-6)
