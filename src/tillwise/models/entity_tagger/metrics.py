"""A span is right only if its start, end and label all are."""

import pandas as pd

from tillwise.models.contract import Metrics
from tillwise.models.entity_tagger.corpus import SPAN_TYPES


def compare(found: pd.DataFrame, actual: pd.DataFrame) -> pd.DataFrame:
    """Every span of either kind, flagged as `predicted`, `actual` or both."""
    spans = found.merge(actual, "outer", on=list(SPAN_TYPES), indicator="side")
    side = spans.pop("side")
    return spans.assign(predicted=side != "right_only", actual=side != "left_only")


def scores(compared: pd.DataFrame) -> Metrics:
    predicted, actual = compared["predicted"].sum(), compared["actual"].sum()
    right = (compared["predicted"] & compared["actual"]).sum()
    ratios = {
        "precision": (right, predicted),
        "recall": (right, actual),
        "f1": (2 * right, predicted + actual),
    }
    return {name: float(part / whole) for name, (part, whole) in ratios.items() if whole}


def span_metrics(found: pd.DataFrame, actual: pd.DataFrame) -> Metrics:
    return scores(compare(found, actual))
