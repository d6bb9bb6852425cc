"""Lists for every customer against a loop and ALS, lines against CatBoost, and memory at scale."""

import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Measure, Race, peak_gigabytes, run_peer, timed
from benchmarks.return_accuracy import catboost, dataset
from tillwise.data.read import read_frame
from tillwise.data.sample.returns import return_tables
from tillwise.data.sample.shop import Shop
from tillwise.models.contract import Callbacks
from tillwise.models.return_risk.classifier import Classifier
from tillwise.models.return_risk.dataset import ReturnRiskDataset
from tillwise.models.return_risk.history import History
from tillwise.models.return_risk.model import ReturnRiskModel
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.models.return_risk.spec import SPEC
from tillwise.models.return_risk.trainer import ReturnRiskTrainer, score_lines
from tillwise.models.stored import Manifest, StoredModel

SETTINGS = ReturnSettings()
LOOPED = 400


def run():
    data = prepared(return_tables(Shop(scale=12)))
    history = history_of(data)
    workload = (
        f"{len(history.customers):,} customers × {len(history.products):,} products, "
        f"{len(data.lines):,} lines, {history.returns.sum():,.0f} returns"
    )
    yield against_loop(history, data.customers, workload)
    yield from against_als(history, data.customers, workload)
    yield against_catboost()
    yield from line_scoring()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield from process.submit(large_shop).result()


def prepared(raw: dict[str, pd.DataFrame]) -> ReturnRiskDataset:
    tables = {t.name: read_frame(raw[t.name], t.name, t).frame for t in SPEC.tables if t.name in raw}
    return ReturnRiskDataset.from_tables(tables, SETTINGS)


def history_of(data: ReturnRiskDataset) -> History:
    return History.at(data, data.end, SETTINGS.half_life_days)


def lister(history: History) -> ReturnRiskModel:
    return ReturnRiskModel(SETTINGS, history, Classifier.constant(0))


def against_loop(history: History, customers: pd.DataFrame, workload: str) -> Race:
    """Both start from the counts. The loop is given its priors for nothing, and is timed on a sample."""
    first_call, _ = timed(lambda: lister(history).predict_lists(customers), 1)
    seconds, lists = timed(lambda: lister(history).predict_lists(customers))

    rerank, alpha, beta = lister(history).rerank, SETTINGS.alpha, SETTINGS.beta
    sample = customers["customer_id"].sample(LOOPED, random_state=0).sort_values()
    targets = rerank.priors.targets(sample)
    priors = list(
        zip(
            rerank.priors.product_prior(targets).T.copy(),
            rerank.priors.customer_prior(targets).T.copy(),
            strict=True,
        )
    )
    forward, backward = rerank.graph, rerank.graph.T.tocsr()

    def iterate(i0: np.ndarray, u0: np.ndarray) -> np.ndarray:
        products, change = i0, np.inf
        while change > 1e-7:
            similar = beta * (forward @ products) + (1 - beta) * u0
            previous, products = products, alpha * (backward @ similar) + (1 - alpha) * i0
            change = np.abs(products - previous).max()
        scores = products * rerank.scale
        return np.sort(scores[np.argpartition(-scores, SETTINGS.top_n)[: SETTINGS.top_n]])[::-1]

    looped, theirs = timed(lambda: np.concatenate([iterate(*prior) for prior in priors]))
    np.testing.assert_allclose(lists.loc[lists["customer_id"].isin(sample), "score"], theirs, atol=1e-6)
    return Race(
        "return_lists_loop",
        "per-customer SciPy iteration",
        seconds,
        looped * len(customers) / LOOPED,
        f"{workload}; the loop is timed on {LOOPED} customers",
        first_call,
    )


def against_als(history: History, customers: pd.DataFrame, workload: str):
    """Both start from the counts. Our lists use purchases and returns, and ALS is timed with and without."""
    seconds, lists = timed(lambda: lister(history).predict_lists(customers))
    for case, what, counts in (
        ("return_lists_als", "the returns alone", history.returns),
        ("return_lists_als_purchases", "purchases and returns", history.returns + history.matrix("bought")),
    ):
        with tempfile.TemporaryDirectory() as folder:
            sparse.save_npz(path := Path(folder, "counts.npz"), counts)
            als = run_peer("return_als.py", path, SETTINGS.top_n)
        assert als["lists"] == lists["customer_id"].nunique()
        yield Race(
            case, "implicit ALS, fit and recommend", seconds, als["seconds"], f"{workload}; ALS fits {what}"
        )


def against_catboost() -> Race:
    """Our time includes reading and features. CatBoost is given its features and its tuning for nothing."""

    def job() -> tuple[ReturnRiskDataset, pd.DataFrame]:
        data = dataset("fashion_returns")
        model = ReturnRiskTrainer(data.until(data.cut(0.2))).fit_all(SETTINGS, Callbacks())
        return data, score_lines(model, data, data.end)

    seconds, (data, scored) = timed(job, 2)
    peer = catboost(data, data.cut(0.2), data.end)
    ours, theirs = (
        roc_auc_score(scored["returned"], p) for p in (scored["return_probability"], peer["chances"])
    )
    assert ours >= theirs, f"An AUC of {ours:.4f} never reached CatBoost's {theirs:.4f}"
    workload = f"fashion_returns, the last fifth; AUC {ours:.4f} against {theirs:.4f}"
    return Race("return_job_catboost", "CatBoost", seconds, peer["seconds"], workload)


def line_scoring():
    """Through a stored model, so that typing and checking the raw rows is included."""
    raw = return_tables(Shop(scale=6))
    manifest = Manifest(
        kind="return_risk",
        kind_format_version=SPEC.format_version,
        code_version="",
        synthetic=True,
        device="cpu",
        settings={},
        columns={},
        attributes={},
    )
    with tempfile.TemporaryDirectory() as folder:
        StoredModel(manifest, ReturnRiskTrainer(prepared(raw)).fit(SETTINGS, Callbacks())).save(Path(folder))
        model = StoredModel.load(Path(folder))
    orders = raw["orders"].drop(columns=["returned", "returned_at"])
    shop = f"{len(raw['customers']):,} customers × {len(raw['products']):,} products with attributes"
    seconds, _ = timed(lambda: model.score({"orders": orders}))
    yield Measure(
        "return_lines_batch", len(orders) / seconds, "lines a second", f"{len(orders):,} lines, {shop}"
    )
    baskets = [basket for _, basket in orders.tail(250).groupby("order_id")]
    times = [timed(lambda basket=basket: model.score({"orders": basket}), 1)[0] for basket in baskets]
    yield Measure(
        "return_one_basket", 1000 * statistics.median(times), "ms", f"median of {len(times)} baskets, {shop}"
    )


def large_shop() -> list[Measure]:
    rng, customers, products, count = np.random.default_rng(0), 200_000, 20_000, 2_000_000
    demand = rng.lognormal(0, 0.8, products)
    everyone = pd.DataFrame({"customer_id": np.arange(customers), "credit_score": rng.random(customers)})
    orders = pd.DataFrame(
        {
            "customer_id": rng.integers(customers, size=count),
            "product_id": rng.choice(products, count, p=demand / demand.sum()),
            "ordered_at": pd.Timestamp("2025") + pd.to_timedelta(rng.integers(365, size=count), "D"),
            "price": rng.uniform(5, 100, count),
            "returned": rng.random(count) < 0.1,
        }
    )
    data = prepared({"orders": orders, "customers": everyone})
    seconds, lists = timed(lambda: lister(history_of(data)).predict_lists(data.customers), 1)
    assert len(lists) == customers * SETTINGS.top_n
    peak = peak_gigabytes()
    workload = f"lists for {customers:,} customers × {products:,} products, from {count:,} lines"
    return [
        Measure("return_lists_memory", peak, "GB", workload),
        Measure("return_lists_large", seconds, "s", workload),
    ]
