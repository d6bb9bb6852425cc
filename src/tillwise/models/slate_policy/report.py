"""The report: what each policy earns, the heterogeneity study, and the simulation behind both."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from tillwise.models.noise import margin, printed_standing
from tillwise.models.slate_policy.evaluation import Comparison, Gain
from tillwise.models.slate_policy.settings import TRAITS
from tillwise.models.slate_policy.simulation.world import World
from tillwise.models.slate_policy.spec import POLICIES
from tillwise.models.slate_policy.study import FINDINGS, GRID, HOLDS, by_seed, verdict
from tillwise.report.blocks import Block, Figure, Grid, Section, show
from tillwise.report.charts import COLOURS, GREY, chart, shorten

TOPICS_SHOWN = 20
PLOTTED = {
    "profit": "Profit a visit",
    "satisfaction": "Satisfaction a visit",
    "click_rate": "Click rate",
    "episode_length": "Slates a visit",
}
SIMPLE_POLICIES = (
    "The most interesting products are those that the consumer likes best. The best immediate reward is told "
    "the simulation's rules, and picks what earns most from each slate with no thought for the next."
)
TRAITS_EXPLAINED = (
    "Rationality (α) is how far quality counts against interest. Enjoyment (β) is how much a good slate "
    "prolongs the visit. The two thresholds are the interest needed for a click and the satisfaction needed "
    "for a cart add. One trait changes at a time, and the policy is trained further for each value."
)


def headline(episode_return: float, leads: pd.DataFrame, world: World) -> str:
    """Say what the policy earns, and how that stands against each baseline."""

    def against(name: str) -> str:
        lead, half = leads.loc[name]
        theirs = episode_return - lead
        if printed_standing(episode_return, theirs, lead, half) == "level":
            return f"level with {POLICIES[name]}"
        share = abs(lead) / max(theirs, 1e-9)
        size = f"{share:.{0 if share >= 0.1 else 1}%}" if share >= 0.001 else "under 0.1%"
        return f"{size} {'more' if lead > 0 else 'less'} than {POLICIES[name]}"

    earns = "reward" if world.rules.is_shop else "watch time"
    return (
        f"In simulation, the learned policy earns {show(episode_return)} in {earns} a visit: "
        f"{against('random')}, {against('most_interesting')}, and {against('myopic')}."
    )


def sections(comparison: Comparison, gains: list[Gain], study: pd.DataFrame, world: World) -> list[Section]:
    """Lay out the report. `study` is empty if none was run."""
    studied = [] if study.empty else [_heterogeneity(study), _findings(study)]
    return [_earnings(comparison, world), _gains(gains, study), *studied, _simulation(world)]


def _earnings(comparison: Comparison, world: World) -> Section:
    weight = world.rules.satisfaction_weight
    reward = (
        f"Reward is {weight:.0%} satisfaction and {1 - weight:.0%} profit, summed over a visit. A profit "
        f"of 1 is one cart add of the dearest product, at {show(world.top_price)}."
    )
    return Section(
        "What each policy earns",
        [
            "These results are simulated. They compare policies under assumed rules of browsing, and are no "
            "forecast of sales, nor a reason to try the policy. Give your click log as events to learn "
            "whether to try it, and how many sessions a live test would need.",
            reward if world.rules.is_shop else "Reward is the time watched in a visit.",
            *earnings(comparison),
        ],
    )


def earnings(comparison: Comparison) -> list[Block]:
    """Show what each policy earns in the simulator, and the learned policy's leads."""
    rows = [
        (POLICIES[name], lead, lead - half, lead + half) for name, lead, half in comparison.leads.itertuples()
    ]
    table = pd.DataFrame(rows, columns=["Against", "Lead", "95% interval from", "to"])
    returns = {
        name: (scores.metrics["episode_return"], scores.metrics["episode_return_margin"])
        for name, scores in comparison.scores.items()
    }
    paired = "Every policy meets the same consumers, candidates and luck, so the differences are paired."
    return [
        SIMPLE_POLICIES,
        policy_bars("Simulated reward a visit", returns),
        _topic_mix(comparison.shown),
        Grid.of(
            "The learned policy's simulated lead", table, paired, dict.fromkeys(table.columns[1:], "+.3f")
        ),
    ]


def gains_grid(gains: list[Gain], simple: str) -> Grid:
    """Tabulate the gain over the policy named `simple`, for each kind of consumer."""
    header = ["Consumer", "Share", "Learned policy", "Simple policy", "Gain", "±"]
    rows = [
        (kind, share, ours, theirs, *((ours / theirs - 1, half / theirs) if theirs else (np.nan, np.nan)))
        for kind, share, ours, theirs, half in gains
    ]
    table = pd.DataFrame(rows, columns=header).dropna(axis=1, how="all")
    caption = (
        f"Reward a visit. The simple policy is {POLICIES[simple]}, and ± is half the gain's 95% interval."
    )
    formats = {"Share": ".0%", "Gain": "+.1%", "±": ".1%"}
    return Grid.of("The simulated gain for each kind of consumer", table, caption, formats)


def _gains(profiles: list[Gain], study: pd.DataFrame) -> Section:
    gains = list(profiles)
    for (trait, value), rows in [] if study.empty else study.groupby(["trait", "value"], sort=False):
        ours, theirs = rows["episode_return"], rows["simple_return"]
        half = margin(ours - theirs) if len(rows) > 1 else np.nan
        gains.append(Gain(f"{_label(trait)} {value}", np.nan, ours.mean(), theirs.mean(), half))
    return Section("Who gains from the policy", [gains_grid(gains, "most_interesting")] if gains else [])


def policy_bars(title: str, intervals: dict[str, tuple[float, float]], spec: str | None = None) -> Figure:
    """Chart each policy's mean and margin."""
    means, margins = zip(*intervals.values(), strict=True)

    def draw(axes: Axes) -> None:
        names = [POLICIES[name] for name in intervals]
        colours = [COLOURS[0] if name == "model" else GREY for name in intervals]
        drawn = axes.barh(names, means, xerr=margins, color=colours, capsize=3)
        axes.bar_label(drawn, [show(mean, spec) for mean in means], padding=5)
        axes.xaxis.set_major_formatter(lambda value, _: show(value, spec))
        axes.margins(x=0.15)
        axes.invert_yaxis()

    return chart(title, draw, "The whiskers are 95% confidence intervals.", size=(5.4, 2.2))


def _topic_mix(shown: pd.DataFrame) -> Figure:
    shares = (shown / shown.sum()).nlargest(TOPICS_SHOWN, "model")

    def draw(axes: Axes) -> None:
        places = range(len(shares))
        axes.barh(places, shares["model"], label=POLICIES["model"])
        for name, marker, colour in (("myopic", "D", COLOURS[1]), ("random", "|", COLOURS[-1])):
            axes.plot(shares[name], places, marker, color=colour, markersize=5, label=POLICIES[name])
        axes.set_yticks(places, [shorten(topic) for topic in shares.index])
        axes.xaxis.set_major_formatter("{x:.0%}")
        axes.invert_yaxis()
        axes.figure.legend(loc="outside lower center", ncols=3, fontsize=9)

    cut = f", for the top {len(shares)} of {len(shown):,}" if len(shares) < len(shown) else ""
    caption = f"Each topic's share of the items shown{cut}."
    return chart(
        "What the policy shows in simulation", draw, caption, size=(5.4, max(3.3, 0.2 * len(shares)))
    )


def _heterogeneity(study: pd.DataFrame) -> Section:
    profit = study.groupby(["trait", "value"])["profit"].mean()
    (best_trait, best), (worst_trait, worst) = profit.idxmax(), profit.idxmin()
    extremes = (
        f"Profit is highest, at {show(profit.max())} a visit, when {_label(best_trait).lower()} is {best}. "
        f"It is lowest, at {show(profit.min())}, when {_label(worst_trait).lower()} is {worst}."
    )
    plots = [_plot(study, measure, title) for measure, title in PLOTTED.items()]
    return Section("Which kind of consumer brings most profit", [extremes, TRAITS_EXPLAINED, *plots])


def _plot(study: pd.DataFrame, measure: str, title: str) -> Figure:
    def draw(axes: Axes) -> None:
        for (trait, values), marker in zip(GRID.items(), "osD^", strict=True):
            results = by_seed(study, trait, measure)
            mean, label = results.mean(), f"{_label(trait)}: {', '.join(map(str, values))}"
            spread = [(mean - results.min()).abs(), (results.max() - mean).abs()]
            axes.errorbar(["low", "middle", "high"], mean, spread, marker=marker, markersize=4, label=label)
        axes.set_ylim(bottom=0)
        if measure == "click_rate":
            axes.yaxis.set_major_formatter(lambda value, _: f"{100 * value:.3g}%")
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.1), ncols=2, fontsize=9)

    return chart(title, draw, f"The mean and range over seeds, of which there are {study['seed'].nunique()}.")


def _findings(study: pd.DataFrame) -> Section:
    rows = []
    for finding in FINDINGS:
        spec = ".1%" if finding.measure == "click_rate" else None
        means = ", ".join(show(mean, spec) for mean in by_seed(study, finding.trait, finding.measure).mean())
        rows.append((finding.section, finding.claim, verdict(finding, study), means))
    table = pd.DataFrame(rows, columns=["Section", "The paper finds", "Verdict", "As the trait rises"])
    held = (table["Verdict"] == HOLDS).sum()
    caption = "With several seeds, a finding holds only if each gap clears its 95% interval over them."
    lead = f"Of the {len(table)} findings of Chen and Zhao (2023), {held} hold in this simulation."
    return Section("The paper's findings", [lead, Grid.of("Finding by finding", table, caption)])


def _simulation(world: World) -> Section:
    rules, population = world.rules, world.population
    blocks: list[Block] = [
        f"Each step offers {rules.candidate_count} of {len(world.catalog):,} products in "
        f"{len(world.topics):,} topics, and shows {rules.slate_size}. "
        f"The choice model is {rules.choice_model}."
    ]
    if rules.is_shop:
        ranges = [[" to ".join(dict.fromkeys(map(show, ends))) for ends in row] for row in population.traits]
        profiles = pd.DataFrame(ranges, columns=[_label(trait) for trait in TRAITS])
        profiles.insert(0, "Share", population.shares)
        blocks.append(Grid.of("The consumers", profiles, formats={"Share": ".0%"}))
    return Section("The simulation", blocks)


def _label(name: str) -> str:
    return name.replace("_", " ").capitalize()
