import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import brier_score_loss, log_loss, ndcg_score
from sklearn.metrics.pairwise import cosine_similarity

from tillwise.models.return_risk.baselines import item_cf, list_baselines, user_cf
from tillwise.models.return_risk.dataset import holdouts_for_test
from tillwise.models.return_risk.evaluation import line_metrics, list_evaluators, ranking_metrics
from tillwise.models.return_risk.priors import Targets
from tillwise.models.return_risk.settings import FOLDS, ReturnSettings


def ndcg(dataset, **settings):
    settings = ReturnSettings(**settings)
    (evaluator,) = list_evaluators(holdouts_for_test(dataset, settings), settings)
    results = list_baselines(evaluator, settings) | {"model": evaluator.evaluate(settings)}
    return pd.Series({name: metrics["ndcg_at_15"].mean() for name, metrics in results.items()})


def test_metrics_match_their_definitions():
    rng = np.random.default_rng(0)
    scores, truth = rng.random((30, 40)), rng.random((30, 40)) < 0.2
    lists = np.argsort(-scores)[:, :15]
    metrics = ranking_metrics(lists, *truth.nonzero()).mean()
    for length in (5, 10, 15):
        hits = np.take_along_axis(truth, lists[:, :length], axis=1).sum(axis=1)
        assert metrics[f"ndcg_at_{length}"] == pytest.approx(ndcg_score(truth, scores, k=length))
        assert metrics[f"precision_at_{length}"] == pytest.approx(hits.mean() / length)
        assert metrics[f"recall_at_{length}"] == pytest.approx((hits / truth.sum(axis=1)).mean())


def test_an_unknown_product_is_a_miss_even_in_a_short_list():
    metrics = ranking_metrics(np.array([[3] + [-1] * 14]), np.array([0, 0]), np.array([3, -1]))
    assert metrics["recall_at_15"].item() == 0.5


def test_neighbour_baselines_match_dense_cosines():
    returns = np.random.default_rng(0).poisson(0.2, (25, 30)).astype(float)
    targets, matrix = Targets(np.arange(25), np.empty((25, 0))), sparse.csr_array(returns)
    np.testing.assert_allclose(user_cf(matrix, 0)(targets), cosine_similarity(returns) @ returns)
    np.testing.assert_allclose(item_cf(matrix, 0)(targets), returns @ cosine_similarity(returns.T))


def test_lists_beat_every_baseline_on_the_sample_shop(shop_dataset):
    assert ndcg(shop_dataset).idxmax() == "model"


def test_lists_double_the_papers_baselines_on_real_orders_by_time(retail_dataset):
    scores = ndcg(retail_dataset)
    assert scores["model"] >= 2 * scores.drop(["model", "buy_again"]).max()
    assert scores.idxmax() == "model"


def test_lists_beat_every_baseline_on_real_orders_over_the_paper_folds(retail_dataset):
    assert sum(ndcg(retail_dataset, split="paper", fold=fold) for fold in range(FOLDS)).idxmax() == "model"


def test_metrics_allow_for_the_delay():
    scored = pd.DataFrame(
        {"returned": [0, 1, 0, 1], "return_probability": [0.2, 0.8, 0.6, 0.6], "share_due": [1, 1, 0.5, 0.5]}
    )
    metrics, so_far = line_metrics(scored), [0.2, 0.8, 0.3, 0.3]
    assert metrics["log_loss_to_date"] == pytest.approx(log_loss(scored["returned"], so_far))
    assert metrics["brier"] == pytest.approx(
        brier_score_loss(scored["returned"], scored["return_probability"])
    )
    assert metrics["calibration_error_to_date"] == pytest.approx((0.2 + 0.2 + 0.4) / 4)
    assert metrics["log_loss"] == pytest.approx(log_loss(*scored.iloc[:, :2].T.to_numpy()))
