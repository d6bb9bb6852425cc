"""How well probabilities rank lines, and how well they match what came back."""

import numpy as np
import pandas as pd

from tillwise.models.contract import Metrics

CALIBRATION_BINS = 10


def riskiest_tenth(scored: pd.DataFrame) -> pd.DataFrame:
    return scored.nlargest(max(len(scored) // 10, 1), "return_probability")


def calibration(scored: pd.DataFrame) -> pd.DataFrame:
    """Lines, and their expected and actual returns so far, in bins of equal size by probability."""
    probability = scored["return_probability"]
    band = (probability.rank(method="min") - 1) * CALIBRATION_BINS // len(scored)
    counts = {"lines": 1, "expected": probability * scored["share_due"], "returned": scored["returned"]}
    return pd.DataFrame(counts).groupby(band).sum()


def line_metrics(scored: pd.DataFrame) -> Metrics:
    """`return_probability` is of a return at any time, and `returned` says only what has happened so far.

    The `_to_date` metrics allow for that through `share_due`, the share of returns due at a line's age.
    """
    from sklearn.metrics import average_precision_score, roc_auc_score  # slow, and scoring needs neither

    returned, probability = scored["returned"].to_numpy(bool), scored["return_probability"].to_numpy()
    so_far = probability * scored["share_due"].to_numpy()
    bins = calibration(scored)
    metrics = {
        "log_loss": _log_loss(returned, probability),
        "brier": np.mean((probability - returned) ** 2),
        "calibration_error_to_date": (bins["expected"] - bins["returned"]).abs().sum() / len(scored),
        "log_loss_to_date": _log_loss(returned, so_far),
    }
    if 0 < returned.sum() < len(returned):
        metrics["roc_auc"] = roc_auc_score(returned, probability)
        metrics["average_precision"] = average_precision_score(returned, probability)
    return {name: float(value) for name, value in metrics.items()}


def _log_loss(returned: np.ndarray, chance: np.ndarray) -> float:
    return -np.log(np.maximum(np.where(returned, chance, 1 - chance), 1e-15)).mean()
