"""The report's account of the heterogeneity study."""

import pandas as pd
from matplotlib.axes import Axes

from tillwise.models.slate_policy.figures import words
from tillwise.models.slate_policy.findings import FINDINGS, HOLDS, by_seed, verdict
from tillwise.models.slate_policy.study import GRID
from tillwise.report.blocks import Figure, Grid, Section, show
from tillwise.report.charts import chart

PLOTTED = {
    "profit": "Profit a visit",
    "satisfaction": "Satisfaction a visit",
    "click_rate": "Click rate",
    "episode_length": "Slates a visit",
}
TRAITS_EXPLAINED = (
    "Rationality (α) is how far quality counts against interest. Enjoyment (β) is how much a good slate "
    "prolongs the visit. The two thresholds are the interest needed for a click and the satisfaction needed "
    "for a cart add. One trait changes at a time, and the policy is trained further for each value."
)


def study_sections(study: pd.DataFrame) -> list[Section]:
    if study.empty:
        return []
    plots = [_plot(study, measure, title) for measure, title in PLOTTED.items()]
    return [
        Section("Which kind of consumer earns most", [_answer(study), TRAITS_EXPLAINED, *plots]),
        _findings(study),
    ]


def _answer(study: pd.DataFrame) -> str:
    profit = study.groupby(["trait", "value"])["profit"].mean()
    (best_trait, best), (worst_trait, worst) = profit.idxmax(), profit.idxmin()
    return (
        f"Profit is highest, at {show(profit.max())} a visit, when {words(best_trait).lower()} is {best}. "
        f"It is lowest, at {show(profit.min())}, when {words(worst_trait).lower()} is {worst}."
    )


def _plot(study: pd.DataFrame, measure: str, title: str) -> Figure:
    def draw(axes: Axes) -> None:
        for (trait, values), marker in zip(GRID.items(), "osD^", strict=True):
            results = by_seed(study, trait, measure)
            mean, label = results.mean(), f"{words(trait)}: {', '.join(map(str, values))}"
            spread = [(mean - results.min()).abs(), (results.max() - mean).abs()]
            axes.errorbar(["low", "middle", "high"], mean, spread, marker=marker, markersize=4, label=label)
        axes.set_ylim(bottom=0)
        if measure == "click_rate":
            axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=2, fontsize=8)

    return chart(title, draw, f"The mean and range over seeds, of which there are {study['seed'].nunique()}.")


def _findings(study: pd.DataFrame) -> Section:
    table = pd.DataFrame(
        {
            "Section": finding.section,
            "The paper finds": finding.claim,
            "Verdict": verdict(finding, study),
            "At low, middle and high": ", ".join(
                map(show, by_seed(study, finding.trait, finding.measure).mean())
            ),
        }
        for finding in FINDINGS
    )
    held = (table["Verdict"] == HOLDS).sum()
    caption = "With several seeds, a finding holds only if each gap clears its 95% interval over them."
    lead = f"Of the {len(table)} findings of Chen and Zhao (2023), {held} hold in this simulation."
    return Section("The paper's findings", [lead, Grid.of("Finding by finding", table, caption)])
