"""The report's section on how the walk makes its lists."""

from itertools import islice

import numpy as np
import pandas as pd

from tillwise.models.contract import Callbacks
from tillwise.models.return_risk.evaluation import LENGTHS, PRIMARY, ListEvaluator
from tillwise.models.return_risk.rerank import ReRank, iterate
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.report import charts
from tillwise.report.blocks import Figure, Section

WALK_TITLE = "How the walk makes its lists"
STEPS = (0.1, 0.3, 0.5, 0.7, 0.9)
MOST_ABLATED = 10
_NDCG = "nDCG@15"


def walk_section(evaluators: list[ListEvaluator], settings: ReturnSettings, callbacks: Callbacks) -> Section:
    """Show how the lists depend on the walk's settings and inputs (the paper's section 3.3)."""
    if not evaluators:
        return Section(WALK_TITLE, ["The validation period has too few returns to test the walk."])
    (evaluator,) = evaluators

    def metrics_with(**changes: object) -> pd.Series:
        return evaluator.evaluate(settings.model_copy(update=changes)).mean()

    grid = pd.DataFrame(index=pd.Index(STEPS, name="α"), columns=pd.Index(STEPS, name="β"), dtype=float)
    for done, alpha in enumerate(STEPS):
        callbacks.progress("Varying the walk", done, len(STEPS))
        grid.loc[alpha] = [metrics_with(alpha=alpha, beta=beta)[PRIMARY] for beta in STEPS]

    def sensitivity(name: str, letter: str, held: str) -> Figure:
        rows = pd.DataFrame([metrics_with(**{name: step}) for step in STEPS])
        curves = {f"lists of {length}": rows[f"ndcg_at_{length}"] for length in LENGTHS}
        return charts.lines(f"Sensitivity to {letter}", STEPS, curves, (letter, "nDCG"), f"With {held}.")

    parts: dict[str, dict[str, object]] = {
        "as trained": {},
        "without purchases": {"exposure_weight": 0},
        "without own returns": {"history_weight": 0},
        "without the walk": {"alpha": 0},
        "the paper's method": {"variant": "paper"},
    }
    if settings.variant == "paper":
        parts = {name: parts[name] for name in ("as trained", "without the walk")}
        parts["variant=exposure"] = {"variant": "exposure"}
    by_part = {name: metrics_with(**changes)[PRIMARY] for name, changes in parts.items()}
    return Section(
        WALK_TITLE,
        [
            "A customer's list holds the products that they are likeliest to return. It comes from a random "
            "walk, which steps from products to those who returned them, and on to their other returns.",
            f"These figures come from {len(evaluator):,} customers of the validation split. nDCG is 1 when "
            "a list starts with all that the customer returned, and 0 when it holds none of it.",
            charts.bars("Lists with a part left out", by_part, _NDCG, spec=".3f", highlight=["as trained"]),
            _ablation(evaluator, settings),
            sensitivity("alpha", "α", f"β = {settings.beta:.2g}"),
            sensitivity("beta", "β", f"α = {settings.alpha:.2g}"),
            charts.heatmap("α against β", grid, _NDCG, "With the other settings as trained."),
            _convergence(evaluator, settings),
        ],
    )


def _ablation(evaluator: ListEvaluator, settings: ReturnSettings) -> Figure:
    """Chart nDCG with no attribute, with each alone, and with all."""
    history = evaluator.history
    customers, products = list(history.customers.attributes), list(history.products.attributes)
    alone: dict[str, tuple[list[str], list[str]]]
    alone = {f"customer's {name}": ([name], []) for name in customers[: MOST_ABLATED // 2]}
    alone |= {f"product's {name}": ([], [name]) for name in products[: MOST_ABLATED - len(alone)]}
    cases = {"none": ([], []), **alone, "all": (customers, products)}
    scores = {name: evaluator.with_attributes(*kept).evaluate(settings) for name, kept in cases.items()}
    ndcg = {name: metrics[PRIMARY].mean() for name, metrics in scores.items()}
    caption = "Lists made with no attribute, with each one alone, and with all."
    return charts.bars("What each attribute adds", ndcg, _NDCG, caption, ".3f", ["all"])


def _convergence(evaluator: ListEvaluator, settings: ReturnSettings) -> Figure:
    """Chart the paper's iteration as it closes on the solved scores."""
    rerank = ReRank(evaluator.history, settings)
    targets = rerank.priors.targets(evaluator.customers.head(10))
    u0, i0 = rerank.priors.customer_prior(targets), rerank.priors.product_prior(targets)
    solved = rerank.fixed_point(targets)
    steps = islice(iterate(rerank.graph, u0, i0, settings.alpha, settings.beta), 20)
    errors = [max(np.abs(i - solved).max() / max(solved.max(), 1e-300), 1e-16) for _, i in steps]
    return charts.lines(
        "Convergence",
        np.arange(1, len(errors) + 1),
        {"error": errors},
        ("Iteration", "Largest error, over the largest score"),
        "The paper's iteration, for ten customers, closes on the scores that are solved for directly.",
        log_y=True,
    )
