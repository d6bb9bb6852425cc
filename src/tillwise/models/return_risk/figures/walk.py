"""How the lists depend on the walk's settings and inputs. All of it is measured on validation rows."""

import numpy as np
import pandas as pd

from tillwise.models.contract import Context
from tillwise.models.return_risk.lists.exam import Exam
from tillwise.models.return_risk.lists.metrics import LENGTHS, PRIMARY
from tillwise.models.return_risk.lists.rerank import ReRank
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.report import charts
from tillwise.report.blocks import Figure, Section

TITLE = "How the walk makes its lists"
STEPS = (0.1, 0.3, 0.5, 0.7, 0.9)
MOST_ABLATED = 10
_NDCG = "nDCG@15"


def walk_section(exam: Exam, settings: ReturnSettings, context: Context) -> Section:
    if not len(exam):
        return Section(TITLE, ["The validation period has too few returns to study the walk."])

    def marks(**changes: object) -> pd.Series:
        return exam.sit(settings.model_copy(update=changes)).mean()

    grid = pd.DataFrame(index=pd.Index(STEPS, name="α"), columns=pd.Index(STEPS, name="β"), dtype=float)
    for done, alpha in enumerate(STEPS):
        context.progress("Studying the walk", done, len(STEPS))
        grid.loc[alpha] = [marks(alpha=alpha, beta=beta)[PRIMARY] for beta in STEPS]

    def sensitivity(name: str, letter: str, held: str) -> Figure:
        rows = pd.DataFrame([marks(**{name: step}) for step in STEPS])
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
        parts = {
            "as trained": {},
            "without the walk": {"alpha": 0},
            "variant=exposure": {"variant": "exposure"},
        }
    by_part = {name: marks(**changes)[PRIMARY] for name, changes in parts.items()}
    return Section(
        TITLE,
        [
            f"These figures come from {len(exam):,} customers of the validation split. nDCG is 1 when a list "
            "starts with all that the customer returned, and 0 when it holds none of it.",
            charts.bars("What each part adds", by_part, _NDCG, spec=".3f", highlight=["as trained"]),
            _ablation(exam, settings),
            sensitivity("alpha", "α", f"β = {settings.beta:.2g}"),
            sensitivity("beta", "β", f"α = {settings.alpha:.2g}"),
            charts.heatmap("α against β", grid, _NDCG, "With the other settings as trained."),
            _convergence(exam, settings),
        ],
    )


def _ablation(exam: Exam, settings: ReturnSettings) -> Figure:
    customers, products = list(exam.history.customers.attributes), list(exam.history.products.attributes)
    alone: dict[str, tuple[list[str], list[str]]]
    alone = {f"customer's {name}": ([name], []) for name in customers[: MOST_ABLATED // 2]}
    alone |= {f"product's {name}": ([], [name]) for name in products[: MOST_ABLATED - len(alone)]}
    cases = {"none": ([], []), **alone, "all": (customers, products)}
    scores = {name: exam.with_only(*kept).sit(settings)[PRIMARY].mean() for name, kept in cases.items()}
    return charts.bars(
        "What each attribute adds", scores, _NDCG, "None, each alone, and all.", ".3f", ["all"]
    )


def _convergence(exam: Exam, settings: ReturnSettings) -> Figure:
    rerank = ReRank(exam.history, settings)
    targets = rerank.targets(exam.customers.head(10))
    graph, alpha, beta = rerank.walk.graph, settings.alpha, settings.beta
    i0, u0, solved = (
        rerank.product_prior(targets),
        rerank.customer_prior(targets),
        rerank.fixed_point(targets),
    )
    products, errors = i0, []
    for _ in range(20):
        customers = beta * (graph @ products) + (1 - beta) * u0
        products = alpha * (graph.T @ customers) + (1 - alpha) * i0
        errors.append(max(np.abs(products - solved).max() / max(solved.max(), 1e-300), 1e-16))
    return charts.lines(
        "Convergence",
        np.arange(1, len(errors) + 1),
        {"error": errors},
        ("Iteration", "Largest error, over the largest score"),
        "The paper's iteration, for ten customers, closes on the scores that are solved for directly.",
        log_y=True,
    )
