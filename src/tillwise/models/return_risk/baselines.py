"""What a shop could do without the model: the paper's rival lists, buying again, and plain return rates."""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from tillwise.models.return_risk.evaluation import LONGEST, ListEvaluator
from tillwise.models.return_risk.history import EntityStats, History, lift, take
from tillwise.models.return_risk.matrices import TopN, reciprocal, scaled
from tillwise.models.return_risk.priors import Targets
from tillwise.models.return_risk.rerank import already_returned
from tillwise.models.return_risk.settings import ReturnSettings

FACTORS = 20  # of SVD and NMF
SHOP_LINES = 10  # in buy_again, the shop's sales weigh as much as this many of the customer's own lines
Scorer = Callable[[Targets], np.ndarray]  # a list baseline, fitted to the return counts W


def _unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    return scaled(matrix, reciprocal(matrix.power(2).sum(axis=1)) ** 0.5)


def popularity(returns: sparse.csr_array, seed: int) -> Scorer:
    """Score each product by its number of returns."""
    counts = returns.sum(axis=0)
    return lambda targets: np.tile(counts, (len(targets), 1))


def item_cf(returns: sparse.csr_array, seed: int) -> Scorer:
    """Score by the cosine between products (eq. 16)."""
    products = _unit_rows(returns.T.tocsr())
    cosine = products @ products.T
    return lambda targets: (targets.rows_of(returns) @ cosine).toarray()


def user_cf(returns: sparse.csr_array, seed: int) -> Scorer:
    """Score by the cosine between customers (eq. 17).

    A customer is their own nearest neighbour, which helps where a product can be returned again.
    """
    customers = _unit_rows(returns)
    votes = (customers.T @ returns).tocsr()
    return lambda targets: (targets.rows_of(customers) @ votes).toarray()


def svd(returns: sparse.csr_array, seed: int) -> Scorer:
    """Score by a truncated singular value decomposition (eq. 18)."""
    _, _, factors = randomized_svd(returns, min(FACTORS, *returns.shape), random_state=seed)
    return lambda targets: targets.rows_of(returns) @ factors.T @ factors


def nmf(returns: sparse.csr_array, seed: int) -> Scorer:
    """Score by a non-negative factorisation."""
    model = NMF(min(FACTORS, *returns.shape), init="nndsvda", random_state=seed)
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        customers = sparse.csr_array(model.fit_transform(returns))
    return lambda targets: targets.rows_of(customers) @ model.components_


def buy_again(history: History) -> Scorer:
    """Score by what the customer has bought lately, drawn towards the shop's sales. It knows no returns."""
    bought, sales = history.matrix("recent"), history.products["recent"]
    usual = SHOP_LINES * sales / sales.sum()
    return lambda targets: targets.rows_of(bought).toarray() + usual


def list_baselines(evaluator: ListEvaluator, settings: ReturnSettings) -> dict[str, pd.DataFrame]:
    """Measure each customer's list by popularity, their purchases and the paper's baselines (3.2.1)."""
    history = evaluator.history
    targets = Targets(
        history.customers.positions(evaluator.customers), np.empty((len(evaluator.customers), 0))
    )
    excluded = already_returned(history, targets, settings)
    # Products that a baseline cannot tell apart are ranked by popularity.
    tie_break = 1e-9 * history.returns.sum(axis=0)

    def metrics(scorer: Scorer) -> pd.DataFrame:
        top = TopN.by_rows(lambda rows: scorer(targets[rows]) + tie_break, excluded, LONGEST, len(tie_break))
        return evaluator.measure(top)

    return {
        baseline.__name__: metrics(baseline(history.returns, settings.seed))
        for baseline in (popularity, item_cf, user_cf, svd, nmf)
    } | {"buy_again": metrics(buy_again(history))}


def rate_baselines(history: History, lines: pd.DataFrame) -> dict[str, np.ndarray]:
    """Give the rates that a shop would quote for each line without a model."""

    def smoothed(stats: EntityStats, ids: pd.Series) -> np.ndarray:
        rates = history.rate * lift(stats["returned"], stats["due"] * history.rate)
        return take(np.minimum(rates, 0.99), stats.positions(ids), history.rate)

    return {
        "overall_rate": np.full(len(lines), history.rate),
        "customer_rate": smoothed(history.customers, lines["customer_id"]),
        "product_rate": smoothed(history.products, lines["product_id"]),
    }
