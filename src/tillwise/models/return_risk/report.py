"""The report: who and what comes back, whether the probabilities hold, and how the walk makes its lists."""

from itertools import islice

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from tillwise.models.contract import Callbacks
from tillwise.models.return_risk.delay import Delay
from tillwise.models.return_risk.evaluation import LENGTHS, PRIMARY, ListEvaluator, calibration
from tillwise.models.return_risk.findings import riskiest_tenth
from tillwise.models.return_risk.history import EntityStats, History, bands
from tillwise.models.return_risk.rerank import ReRank, iterate
from tillwise.models.return_risk.settings import ReturnSettings
from tillwise.report import charts
from tillwise.report.blocks import Block, Figure, Grid, Section, show

TOP = 10
MOST_CHARTS = 12
MOST_BARS = 12
WALK_TITLE = "How the walk makes its lists"
STEPS = (0.1, 0.3, 0.5, 0.7, 0.9)
MOST_ABLATED = 10
_NDCG = "nDCG@15"


def riskiest_section(history: History, scored: pd.DataFrame) -> Section:
    """List the riskiest customers and products, and the value expected back from them."""
    entities = {"product": history.products, "customer": history.customers}
    riskiest = [_riskiest(name, stats) for name, stats in entities.items()]
    return Section("Who and what comes back", [*riskiest, *(_returned_value(n, scored) for n in entities)])


def _riskiest(name: str, stats: EntityStats) -> Grid:
    counts = {"Lines": stats["bought"].astype(int), "Returned": stats["returned"].astype(int)}
    table = pd.DataFrame({name.capitalize(): stats.ids, **counts, "Likely rate": stats.rates})
    return Grid.of(
        f"The riskiest {name}s",
        table[table["Lines"] > 0].nlargest(TOP, "Likely rate"),
        f"Over all orders. With few lines, the likely rate leans on that of similar {name}s.",
        {"Likely rate": ".0%"},
    )


def _returned_value(name: str, scored: pd.DataFrame) -> Grid:
    value = scored["price"] * scored["quantity"]
    expected, so_far = value * scored["return_probability"], value * scored["returned"]
    sums = pd.DataFrame({"Sold": value, "Expected back": expected, "Back so far": so_far})
    table = sums.groupby(scored[f"{name}_id"].rename(name.capitalize())).sum().nlargest(TOP, "Expected back")
    return Grid.of(
        f"Expected returned value by {name}",
        table.reset_index(),
        f"Price × quantity of the lines ordered since {scored['ordered_at'].min():%Y-%m-%d}. A line that "
        "came back in part counts whole.",
        dict.fromkeys(sums, ",.0f"),
    )


def attributes_section(history: History) -> Section:
    """Chart the return rate by each attribute."""
    entities = {"customer": history.customers, "product": history.products}
    attributes = [(whose, stats, name) for whose, stats in entities.items() for name in stats.attributes]
    blocks: list[Block] = [_rate_by(*attribute) for attribute in attributes[:MOST_CHARTS]]
    if len(attributes) > MOST_CHARTS:
        blocks.append(
            f"These are the first {MOST_CHARTS} of {len(attributes)} attributes. The model uses all."
        )
    return Section("Return rate by attribute", blocks)


def _rate_by(whose: str, stats: EntityStats, name: str) -> Figure:
    values = stats.attributes[name].reset_index(drop=True)
    if stats.kinds[name] == "flag":
        values = values.map({0: "no", 1: "yes"})
    groups = stats.tallies.assign(value=values).groupby(bands(values), dropna=False)
    sums = groups[["returned", "due"]].sum()
    low, high = groups["value"].min(), groups["value"].max()
    sums.index = [_label(*ends) for ends in zip(low, high, strict=True)]
    sums = sums[sums["due"].rank(ascending=False, method="first").le(MOST_BARS) & (sums["due"] > 0)]
    caption = f"The {MOST_BARS} with the most lines." if len(low) > MOST_BARS else ""
    rates = np.minimum(sums["returned"] / sums["due"], 1)
    return charts.bars(f"By the {whose}'s {name}", rates, "Share of lines returned", caption, ".1%")


def _label(low: object, high: object) -> str:
    if pd.isna(low):
        return "blank"
    return show(low) if low == high else f"{show(low)} to {show(high)}"


def lines_section(scored: pd.DataFrame, baselines: pd.DataFrame, delay: Delay) -> Section:
    """Show whether the line probabilities can be trusted."""
    probability = scored["return_probability"]
    when = "their window began" if scored["window"].max() > 1 else "then"
    summary = (
        f"The test is the {len(scored):,} lines ordered since {scored['ordered_at'].min():%Y-%m-%d}, scored "
        f"with only what was known before {when}. The model expects {probability.sum():,.0f} of them to "
        f"come back in the end, and {probability @ scored['share_due']:,.0f} by the end of the data, "
        f"when {scored['returned'].sum():,} had."
    )
    blocks: list[Block] = [summary, _gains(scored, baselines), _calibration(scored)]
    if len(delay.days) > 1:
        blocks.append(_delay(delay))
    return Section("Will this line come back?", [*blocks, _reasons(scored)])


def _against_diagonal(axes: Axes, top: float, label: str, x: str, y: str) -> None:
    axes.plot([0, top], [0, top], color=charts.GREY, linestyle="--", linewidth=1, label=label)
    axes.set(xlabel=x, ylabel=y)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.legend()


def _gains(scored: pd.DataFrame, baselines: pd.DataFrame) -> Figure:
    checked = np.linspace(0, 1, 101)
    rankings = {
        "the model": scored["return_probability"].to_numpy(),
        "the customer's rate": baselines["customer_rate"].to_numpy(),
        "the product's rate": baselines["product_rate"].to_numpy(),
    }

    def draw(axes: Axes) -> None:
        for name, probability in rankings.items():
            # Lines that tie are checked together.
            tiers = scored["returned"].groupby(-probability).agg(["size", "sum"]).cumsum()
            lines, returns = np.vstack([[0, 0], tiers / tiers.iloc[-1]]).T
            axes.plot(checked, np.interp(checked, lines, returns), label=name)
        _against_diagonal(axes, 1, "at random", "Lines checked, riskiest first", "Returns caught")

    return charts.chart("Gains", draw, "How many of the returns lie among the lines rated riskiest.")


def _calibration(scored: pd.DataFrame) -> Figure:
    bins = calibration(scored)
    expected, returned = bins["expected"] / bins["lines"], bins["returned"] / bins["lines"]

    def draw(axes: Axes) -> None:
        axes.plot(expected, returned, marker="o", markersize=4, label="the model")
        top = max(expected.max(), returned.max())
        _against_diagonal(axes, top, "perfect", "Expected back so far", "Came back")

    caption = "Each point is a tenth of the test lines, grouped by probability."
    return charts.chart("Calibration", draw, caption)


def _reasons(scored: pd.DataFrame) -> Grid:
    riskiest = riskiest_tenth(scored)
    shares = riskiest["reason_1"].value_counts() / len(riskiest)
    shares = shares[shares >= 0.01]
    table = pd.DataFrame({"Main reason": shares.index, "Lines": shares.array})
    return Grid.of("Why the riskiest tenth of lines are risky", table, formats={"Lines": ".0%"})


def _delay(delay: Delay) -> Figure:
    days = np.linspace(0, delay.days[np.searchsorted(delay.share[1:], 0.99)], 200)

    def draw(axes: Axes) -> None:
        axes.plot(days, delay.share_due(days))
        axes.set(xlabel="Days since the order", ylabel="Share of returns that have arrived", ylim=(0, 1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    median = delay.days[np.searchsorted(delay.share[1:], 0.5)]
    caption = f"Half arrive within {median:.1f} days. A recent line counts only in part as kept."
    return charts.chart("How long returns take", draw, caption)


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
            f"These figures come from {len(evaluator):,} customers of the validation split. nDCG is 1 when "
            "a list starts with all that the customer returned, and 0 when it holds none of it.",
            charts.bars("What each part adds", by_part, _NDCG, spec=".3f", highlight=["as trained"]),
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
    return charts.bars("What each attribute adds", ndcg, _NDCG, "None, each alone, and all.", ".3f", ["all"])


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
