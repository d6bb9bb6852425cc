"""Fits the line classifier and the order model on the training rows."""

from dataclasses import replace
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from tillwise.models.return_risk._kernels import NODE
from tillwise.models.return_risk.classifier import Classifier, linear_scaler
from tillwise.models.return_risk.decisions import CUSTOMER_FEATURES, Baskets, OrderModel
from tillwise.models.return_risk.delay import Delay, days_before, first_returns, kept_weight
from tillwise.models.return_risk.effects import CUSTOMER, PRODUCT, feature_name
from tillwise.models.return_risk.rows import TrainingRows
from tillwise.models.return_risk.settings import ReturnSettings

LEAST_ROWS = 5
UNPENALISED_SCALE = 10.0  # the mixed model's log odds are scaled up by this, which spares them the penalty
ORDER_PENALTY = 3.0
UNSHIPPED_WEIGHT = 0.5  # which goods fail to ship changes from week to week, and blurs what comes back
BOOSTING = {
    "objective": "binary",
    "learning_rate": 0.06,
    "min_data_in_leaf": 50,
    "lambda_l2": 30,
    "feature_fraction_bynode": 0.3,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
}
LEVEL_HALF_LIFE_DAYS, LEVEL_PENALTY = 21.0, 100.0


def fit_classifier(rows: TrainingRows, settings: ReturnSettings) -> Classifier:
    """Blend a logistic regression, which is steady on few returns, with trees, which find the bends."""
    features = rows.features.loc[:, rows.features.std() > 1e-9]
    if features.empty or np.bincount(rows.returned, minlength=2).min() < LEAST_ROWS:
        return Classifier.constant(float(logit(rows.rate)))
    counted = np.where(rows.shipped, 1, UNSHIPPED_WEIGHT)
    ceiling = float(np.average(counted, weights=rows.weights(rows.rate)))
    rows = replace(rows, sample_weight=rows.sample_weight * counted)
    counts = features.notna().mul(rows.sample_weight, axis=0).sum()
    mean = features.mul(rows.sample_weight, axis=0).sum() / counts
    spread = features.std()
    standard = linear_scaler(mean.to_numpy(), spread.to_numpy()).transform(features.to_numpy(float))
    # The regression is drawn towards a multiple of the mixed model's log odds, and not towards nothing.
    coefficients = pd.Series(rows.effects.coefficients, features.columns, float)
    mixed = UNPENALISED_SCALE * (spread * coefficients).fillna(0).to_numpy()
    design = np.ascontiguousarray(np.column_stack([standard, standard @ mixed]))

    regression = LogisticRegression(C=1 / settings.shrinkage, solver="newton-cholesky", warm_start=True)
    weights = rows.weights(rows.rate)
    for _ in range(3):  # the weights need the probabilities, which need the weights
        weights = rows.weights(regression.fit(design, rows.returned, weights).predict_proba(design)[:, 1])

    parameters = BOOSTING | {
        "max_depth": settings.tree_depth,
        "num_leaves": 2**settings.tree_depth,
        "monotone_constraints": [int(name in rows.monotonic) for name in features],
        "seed": settings.seed,
    }
    data = lightgbm.Dataset(features.to_numpy(float), rows.returned, weight=weights)
    forest = forest_of(lightgbm.train(parameters, data, settings.trees), settings.tree_depth)

    share = settings.tree_share
    forest["value"] *= share
    slope = (1 - share) * (regression.coef_[0, :-1] + regression.coef_[0, -1] * mixed)
    linear = pd.DataFrame(
        {"feature": features.columns, "mean": mean.array, "spread": spread.array, "slope": slope}
    )
    intercept = float((1 - share) * regression.intercept_[0] + forest["value"][:, 1].sum())
    effects = features.filter([feature_name(CUSTOMER), feature_name(PRODUCT)])
    ranges = {str(name): (values.min(), values.max()) for name, values in effects.items()}
    return Classifier(intercept, linear, forest, ranges, ceiling)


def forest_of(booster: lightgbm.Booster, depth: int) -> np.ndarray:
    """Copy a booster's trees into heaps, in which a node's value is the mean of its leaves."""
    trees = booster.dump_model()["tree_info"]
    forest = np.zeros((len(trees), 2 ** (depth + 1)), NODE)

    def copy(node: dict[str, Any], tree: np.ndarray, place: int) -> float:
        if "leaf_value" in node:  # every line then goes left, to the same value, until the last level
            tree[place << np.arange(depth + 2 - place.bit_length())] = 0, 0, np.inf, node["leaf_value"]
            return node["leaf_value"]
        children = node["left_child"], node["right_child"]
        values = [copy(child, tree, 2 * place + side) for side, child in enumerate(children)]
        counts = [child.get("leaf_count", child.get("internal_count")) for child in children]
        value = float(np.average(values, weights=counts))
        # In a feature that had no blanks in training, LightGBM reads one as 0.
        blank_goes_left = node["default_left"] if node["missing_type"] == "NaN" else node["threshold"] >= 0
        tree[place] = node["split_feature"], not blank_goes_left, node["threshold"], value
        return value

    for tree, fitted in zip(forest, trees, strict=True):
        copy(fitted["tree_structure"], tree, 1)
    return forest


def at_current_level(classifier: Classifier, rows: TrainingRows, end: pd.Timestamp) -> Classifier:
    """Move the intercept towards the latest weeks' outcomes, as far as they differ by more than luck."""
    if classifier.linear.empty:
        return classifier
    lines = rows.training.lines.loc[rows.features.index]
    chance = classifier.chances({str(name): values.to_numpy() for name, values in rows.features.items()})
    weight = rows.weights(chance) * np.exp2(-days_before(end, lines["ordered_at"]) / LEVEL_HALF_LIFE_DAYS)
    residual, information = weight * (rows.returned - chance), weight @ (chance * (1 - chance))
    luck = np.sum(np.bincount(lines["basket"], residual) ** 2)  # an order's lines come back together
    shift = residual.sum() * information / (information**2 + LEVEL_PENALTY * luck + 1e-9)
    return replace(classifier, intercept=classifier.intercept + shift)


def fit_order_model(rows: TrainingRows, classifier: Classifier, end: pd.Timestamp) -> OrderModel:
    """Fit the order model on the classifier's chances for whole orders of several lines."""
    delay = Delay.estimate(orders := first_returns(rows.training.lines), end)
    lines = rows.training.lines.loc[rows.in_baskets.index]
    several = lines["basket"].duplicated(keep=False).to_numpy()
    features = {str(name): values.to_numpy()[several] for name, values in rows.in_baskets.items()}
    features = dict.fromkeys(CUSTOMER_FEATURES, np.zeros(several.sum())) | features
    basket, numbers = pd.factorize(lines["basket"][several])
    chances = classifier.chances(features)
    baskets, orders = Baskets.of(basket, chances, features), orders.loc[numbers]
    returned = orders["returned_at"].notna().to_numpy()
    due = delay.share_due(days_before(end, orders["ordered_at"]))

    design, slopes = baskets.features, np.zeros(baskets.features.shape[1])
    for _ in range(50):  # scikit-learn's regression takes no offset
        chance = expit(logit(baskets.independent) + design @ slopes)
        weight = np.where(returned, 1, kept_weight(chance, due))
        curvature = (design.T * weight * chance * (1 - chance)) @ design + ORDER_PENALTY * np.eye(len(slopes))
        step = np.linalg.solve(curvature, design.T @ (weight * (returned - chance)) - ORDER_PENALTY * slopes)
        slopes += step / max(1, np.abs(design @ step).mean() if len(design) else 0)
    return OrderModel(slopes, delay)
