"""What a line and its basket show by themselves, with no history."""

import numpy as np
import pandas as pd

from tillwise.models.return_risk.line_attributes import PREFIX, LineAttributes
from tillwise.preprocessing.scaling import signed_log1p


def basket_features(lines: pd.DataFrame, attributes: LineAttributes) -> dict[str, np.ndarray]:
    """Describe lines that have a `basket` column. A feature is blank where what it needs is."""
    basket, product = pd.factorize(lines["basket"])[0], pd.factorize(lines["product_id"])[0]
    paid, units = np.maximum(lines["price"].to_numpy(), 0), lines["quantity"].to_numpy()
    item = _groups(basket, product)
    features = {
        "paid": np.log1p(paid),
        "free": np.where(np.isnan(paid), np.nan, paid == 0),
        "quantity": np.log1p(units),
        "basket_size": np.log(np.bincount(basket))[basket],
        "basket_value": np.log1p(np.bincount(basket, np.nan_to_num(paid * units)))[basket],
        "copies": np.nan_to_num(log_count_alike(basket, product)),
    }
    features["alone"] = 1.0 * (features["basket_size"] == 0)
    features["has_copies"] = np.sign(features["copies"])
    dearest = np.full(basket.max(initial=-1) + 1, np.nan)
    np.fmax.at(dearest, basket, features["paid"])
    features["dearest"], features["below_dearest"] = dearest[basket], dearest[basket] - features["paid"]
    for name in attributes.numbers:
        features[PREFIX + name] = signed_log1p(lines[PREFIX + name].to_numpy())
    identical = item
    for name in attributes.levels:
        level = pd.factorize(lines[PREFIX + name])[0]
        variant = _groups(item, level)
        variety = np.bincount(item, 1 / np.bincount(variant)[variant]).round()[item]
        features[f"variety:{name}"] = np.where((level >= 0) & (product >= 0), np.log(variety), np.nan)
        features[f"repeats:{name}"] = log_count_alike(basket, level)
        identical = _groups(identical, level)
    features["identical"] = np.log(np.bincount(identical))[identical]
    features["distinct"] = np.log(np.bincount(basket, 1 / np.bincount(item)[item]).round())[basket]
    return features


def basket_mean(basket: np.ndarray, values: np.ndarray) -> np.ndarray:
    filled = ~np.isnan(values)
    return (np.bincount(basket, np.where(filled, values, 0)) / np.bincount(basket, filled))[basket]


def log_count_alike(basket: np.ndarray, kind: np.ndarray) -> np.ndarray:
    """Take the log of how many lines in each line's basket are of its kind. Kind -1 is unknown."""
    group = _groups(basket, kind)
    return np.where(kind >= 0, np.log(np.bincount(group))[group], np.nan)


def _groups(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return pd.factorize(first * (second.max(initial=0) + 2) + second)[0]
