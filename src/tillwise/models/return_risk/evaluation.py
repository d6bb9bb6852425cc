"""Measures lists, and the probabilities of lines and orders, on held-out returns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from sklearn.metrics import average_precision_score, roc_auc_score

from tillwise.data.ledger.lines import baskets, buyers
from tillwise.models.contract import Metrics, Scores
from tillwise.models.noise import BLOCKS
from tillwise.models.return_risk.dataset import Holdout
from tillwise.models.return_risk.decisions import replay
from tillwise.models.return_risk.history import History, take
from tillwise.models.return_risk.matrices import TopN
from tillwise.models.return_risk.rerank import ReRank
from tillwise.models.return_risk.settings import Costs, ReturnSettings
from tillwise.models.return_risk.spec import LINES

LENGTHS = (5, 10, 15)
LONGEST = max(LENGTHS)
PRIMARY = f"ndcg_at_{LONGEST}"
CALIBRATION_BINS = 10
LEAST_CUSTOMERS = 10  # fewer cannot show how much customers differ


def ranking_metrics(lists: np.ndarray, rows: np.ndarray, products: np.ndarray) -> pd.DataFrame:
    """Measure each row of `lists`, given that customer `rows[n]` returned `products[n]`.

    -1 pads a short list, and stands for a product that no list could have held.
    """
    hits = np.zeros((len(lists), LONGEST))
    np.add.at(hits, rows, (lists[rows] == products[:, None]) & (products >= 0)[:, None])
    wanted = np.bincount(rows)
    gain = 1 / np.log2(np.arange(LONGEST) + 2)
    metrics = {}
    for length in reversed(LENGTHS):
        ideal = gain.cumsum()[np.minimum(wanted, length) - 1]
        metrics[f"ndcg_at_{length}"] = hits[:, :length] @ gain[:length] / ideal  # eqs. 21 and 22
        metrics[f"precision_at_{length}"] = hits[:, :length].mean(axis=1)  # eq. 19
        metrics[f"recall_at_{length}"] = hits[:, :length].sum(axis=1) / wanted  # eq. 20
    return pd.DataFrame(metrics)


@dataclass(frozen=True)
class ListEvaluator:
    """The customers whose lists are tested, and the returns that those lists should hold."""

    history: History
    customers: pd.Series
    rows: np.ndarray  # for each held-out return, its place in `customers`
    products: np.ndarray  # and its product, which is -1 if no list could have held it

    @classmethod
    def from_holdout(cls, holdout: Holdout, settings: ReturnSettings, most: int | None = None) -> Self:
        """Take the customers with returns on both sides or, if there are none, all with held-out ones."""
        history = History.at(holdout.known, holdout.known.end, settings.half_life_days)
        returns, known = holdout.returns, history.customers
        both_sides = take(known["returned"], known.positions(returns["customer_id"]), 0) > 0
        if both_sides.any() or not len(history.products):
            returns = returns[both_sides]
        ids = returns["customer_id"].drop_duplicates().sort_values()
        if most is not None and len(ids) > most:
            returns = returns[returns["customer_id"].isin(ids.sample(most, random_state=settings.seed))]
        rows, ids = pd.factorize(returns["customer_id"], sort=True)
        products = history.products.positions(returns["product_id"])
        return cls(history, pd.Series(ids, name="customer_id"), rows, products)

    def __len__(self) -> int:
        return len(self.customers)

    def with_attributes(self, of_customers: list[str], of_products: list[str]) -> Self:
        customers = self.history.customers.with_attributes(of_customers)
        products = self.history.products.with_attributes(of_products)
        return replace(self, history=replace(self.history, customers=customers, products=products))

    def evaluate(self, settings: ReturnSettings) -> pd.DataFrame:
        """Make each customer's list, and measure it."""
        rerank = ReRank(self.history, settings)
        return self.measure(rerank.lists(rerank.priors.targets(self.customers), LONGEST))

    def measure(self, top: TopN) -> pd.DataFrame:
        """Give the metrics of each list, indexed by its customer."""
        return ranking_metrics(top.columns, self.rows, self.products).set_index(self.customers)


def list_evaluators(
    holdouts: Sequence[Holdout], settings: ReturnSettings, most: int | None = None
) -> list[ListEvaluator]:
    """Make an evaluator of each holdout that has customers to test, and returns to make lists from."""
    evaluators = [ListEvaluator.from_holdout(holdout, settings, most) for holdout in holdouts]
    return [each for each in evaluators if len(each) and each.history.returns.nnz]


def list_scores(tables: Sequence[pd.DataFrame]) -> Scores:
    """Average the measures of customers' lists. Without any, there is no score."""
    if not tables:
        return Scores({}, {})
    measures = pd.concat(tables)
    by_block = _replicates(measures[PRIMARY].to_numpy(), pd.factorize(measures.index)[0])
    return Scores(measures.mean().to_dict(), {PRIMARY: by_block})


def _replicates(values: np.ndarray, buyer: np.ndarray) -> list[float]:
    """Average `values` in blocks of about equal size, dealt at random, that keep each buyer's together."""
    shuffled = np.random.default_rng(0).permutation(buyer.max() + 1)[buyer]
    sizes = np.bincount(shuffled)
    block = ((sizes.cumsum() - sizes) * BLOCKS // len(values))[shuffled]
    return pd.Series(values).groupby(block).mean().tolist()


def calibration(scored: pd.DataFrame) -> pd.DataFrame:
    """Count lines, and their expected and actual returns so far, in bins of equal size by probability."""
    probability = scored["return_probability"]
    band = (probability.rank(method="min") - 1) * CALIBRATION_BINS // len(scored)
    counts = {"lines": 1, "expected": probability * scored["share_due"], "returned": scored["returned"]}
    return pd.DataFrame(counts).groupby(band).sum()


def line_metrics(scored: pd.DataFrame) -> Metrics:
    """Measure how well probabilities rank lines, and how well they match what came back.

    `return_probability` is of a return at any time, and `returned` says only what has happened so far.
    The `_to_date` metrics allow for that through `share_due`, the share of returns due at a line's age.
    """
    returned, probability = scored["returned"].to_numpy(bool), scored["return_probability"].to_numpy()
    so_far = probability * scored["share_due"].to_numpy()
    bins = calibration(scored)
    metrics = {
        "log_loss": _log_losses(returned, probability).mean(),
        "brier": np.mean((probability - returned) ** 2),
        "calibration_error_to_date": (bins["expected"] - bins["returned"]).abs().sum() / len(scored),
        "log_loss_to_date": _log_losses(returned, so_far).mean(),
    }
    if 0 < returned.sum() < len(returned):
        metrics["roc_auc"] = roc_auc_score(returned, probability)
        metrics["average_precision"] = average_precision_score(returned, probability)
    return {name: float(value) for name, value in metrics.items()}


def scored_orders(scored: pd.DataFrame) -> pd.DataFrame:
    """Give a row for each order of the scored lines, under the names that `line_metrics` reads."""
    orders = scored.assign(kept=1 - scored["return_probability"]).groupby(baskets(scored))
    columns = {
        "return_probability": orders["order_return_probability"].first(),
        "independent": 1 - orders["kept"].prod(),
        "returned": orders["returned"].max(),
        "share_due": orders["order_share_due"].first(),
    }
    return pd.DataFrame(columns)


def order_metrics(scored: pd.DataFrame, costs: Costs) -> Metrics:
    """Measure the chances of whole orders and, given costs, what acting on them would have saved."""
    orders, wanted = scored_orders(scored), ("roc_auc", "log_loss_to_date", "calibration_error_to_date")
    metrics = {f"order_{name}": value for name, value in line_metrics(orders).items() if name in wanted}
    if costs.has_costs:
        rule = replay(orders, costs).iloc[0]
        metrics |= {f"{kind}_saving": float(rule[kind]) for kind in ("promised", "replayed")}
    return metrics


def line_scores(scored: pd.DataFrame) -> Scores:
    """Give `line_metrics`, and the objective on blocks of customers or, in a shop with few, of orders."""
    so_far = (scored["return_probability"] * scored["share_due"]).to_numpy()
    losses, buyer = _log_losses(scored["returned"].to_numpy(bool), so_far), buyers(scored)
    by_block = _replicates(losses, buyer if buyer.max() + 1 >= LEAST_CUSTOMERS else baskets(scored))
    return Scores(line_metrics(scored), {LINES.metric: by_block})


def _log_losses(returned: np.ndarray, probability: np.ndarray) -> np.ndarray:
    return -np.log(np.maximum(np.where(returned, probability, 1 - probability), 1e-15))
