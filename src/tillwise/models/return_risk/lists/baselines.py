"""The paper's baselines for lists. Each sees the return counts W, and gives scores for some of its rows."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.decomposition import NMF
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from tillwise.models.contract import Metrics
from tillwise.models.return_risk.lists.exam import Exam
from tillwise.models.return_risk.lists.metrics import LONGEST
from tillwise.models.return_risk.lists.ranking import Ranking
from tillwise.models.return_risk.lists.rerank import Targets, already_returned
from tillwise.models.return_risk.lists.walk import inverse, scaled
from tillwise.models.return_risk.settings import ReturnSettings

FACTORS = 20
Scorer = Callable[[Targets], np.ndarray]


def _unit_rows(matrix: sparse.csr_array) -> sparse.csr_array:
    return scaled(matrix, inverse(matrix.power(2).sum(axis=1)) ** 0.5)


def popularity(returns: sparse.csr_array, seed: int) -> Scorer:
    counts = returns.sum(axis=0)
    return lambda targets: np.tile(counts, (len(targets), 1))


def item_cf(returns: sparse.csr_array, seed: int) -> Scorer:
    products = _unit_rows(returns.T.tocsr())
    cosine = products @ products.T
    return lambda targets: (targets.rows_of(returns) @ cosine).toarray()


def user_cf(returns: sparse.csr_array, seed: int) -> Scorer:
    """A customer is their own nearest neighbour, which helps where a product can be returned again."""
    customers = _unit_rows(returns)
    votes = (customers.T @ returns).tocsr()
    return lambda targets: (targets.rows_of(customers) @ votes).toarray()


def svd(returns: sparse.csr_array, seed: int) -> Scorer:
    _, _, factors = randomized_svd(returns, min(FACTORS, *returns.shape), random_state=seed)
    return lambda targets: targets.rows_of(returns) @ factors.T @ factors


def nmf(returns: sparse.csr_array, seed: int) -> Scorer:
    model = NMF(min(FACTORS, *returns.shape), init="nndsvda", random_state=seed)
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        customers = sparse.csr_array(model.fit_transform(returns))
    return lambda targets: targets.rows_of(customers) @ model.components_


def list_baselines(exam: Exam, settings: ReturnSettings) -> dict[str, Metrics]:
    history = exam.history
    targets = Targets(history.customers.positions(exam.customers), np.empty((len(exam.customers), 0)))
    barred = already_returned(history, targets, settings)
    # Products that a baseline cannot tell apart are ranked by popularity.
    tie_break = 1e-9 * history.returns.sum(axis=0)

    def metrics(scorer: Scorer) -> Metrics:
        ranking = Ranking.by_rows(
            lambda rows: scorer(targets[rows]) + tie_break, barred, LONGEST, len(tie_break)
        )
        return exam.mark(ranking.found).mean().to_dict()

    return {
        baseline.__name__: metrics(baseline(history.returns, settings.seed))
        for baseline in (popularity, item_cf, user_cf, svd, nmf)
    }
