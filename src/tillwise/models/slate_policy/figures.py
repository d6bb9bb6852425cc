"""The report's account of the policy, and of the simulation that it was tested in."""

import pandas as pd
from matplotlib.axes import Axes

from tillwise.models.slate_policy.settings import TRAITS
from tillwise.models.slate_policy.simulation.world import World
from tillwise.report.blocks import Block, Figure, Grid, Section, show
from tillwise.report.charts import COLOURS, GREY, chart, shorten

POLICIES = {
    "model": "the learned policy",
    "random": "random slates",
    "most_interesting": "the most interesting products",
    "myopic": "the best immediate reward",
}
RATES = {"click_rate": "Clicks for each item shown", "cart_rate": "Cart adds for each click"}
TOPICS_SHOWN = 20


def headline(episode_return: float, leads: pd.DataFrame, world: World) -> str:
    def against(name: str) -> str:
        lead, half = leads.loc[name]
        if abs(lead) <= half:
            return f"level with {POLICIES[name]}"
        share = abs(lead) / max(episode_return - lead, 1e-9)
        return f"{share:.{0 if share >= 0.1 else 1}%} {'more' if lead > 0 else 'less'} than {POLICIES[name]}"

    earns = "reward" if world.rules.is_shop else "watch time"
    return (
        f"In simulation, the learned policy earns {show(episode_return)} in {earns} a visit: "
        f"{against('random')}, {against('most_interesting')}, and {against('myopic')}."
    )


def earnings(metrics: pd.DataFrame, leads: pd.DataFrame, shown: pd.DataFrame, world: World) -> Section:
    weight = world.rules.satisfaction_weight
    reward = (
        f"Reward is {weight:.0%} satisfaction and {1 - weight:.0%} profit, summed over a visit. A profit "
        f"of 1 is one cart add of the dearest product, at {show(float(world.catalog['price'].max()))}."
    )
    table = pd.DataFrame(
        {
            "Against": [POLICIES[name] for name in leads.index],
            "Lead": leads["mean"],
            "95% interval from": leads["mean"] - leads["margin"],
            "to": leads["mean"] + leads["margin"],
        }
    )
    paired = "Every policy meets the same consumers, candidates and luck, so the differences are paired."
    return Section(
        "What each policy earns",
        [
            "These results are simulated. They compare policies under assumed rules of browsing, and are no "
            "forecast of sales: confirm them with a live test.",
            reward if world.rules.is_shop else "Reward is the time watched in a visit.",
            _returns(metrics),
            _topic_mix(shown),
            Grid.of("The learned policy's lead", table, paired, dict.fromkeys(table.columns[1:], "+.3f")),
        ],
    )


def _returns(metrics: pd.DataFrame) -> Figure:
    def draw(axes: Axes) -> None:
        names, means = [POLICIES[name] for name in metrics.index], metrics["episode_return"]
        colours = [COLOURS[0] if name == "model" else GREY for name in metrics.index]
        drawn = axes.barh(names, means, xerr=metrics["episode_return_margin"], color=colours, capsize=3)
        axes.bar_label(drawn, list(map(show, means)), padding=5)
        axes.set(xlabel="reward a visit")
        axes.margins(x=0.15)
        axes.invert_yaxis()

    return chart("Reward a visit", draw, "The whiskers are 95% confidence intervals.")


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
        axes.figure.legend(loc="outside lower center", ncols=3, fontsize=8)

    cut = f", for the top {len(shares)} of {len(shown):,}" if len(shares) < len(shown) else ""
    caption = f"Each topic's share of the items shown{cut}."
    return chart("What the policy shows", draw, caption, size=(5.4, max(3.3, 0.2 * len(shares))))


def simulation(world: World, calibration: dict[str, dict[str, float]] | None) -> Section:
    rules = world.rules
    blocks: list[Block] = [
        f"Each step offers {rules.candidate_count} of {len(world.catalog):,} products in "
        f"{len(world.topics):,} topics, and shows {rules.slate_size}. "
        f"The choice model is {rules.choice_model}."
    ]
    if rules.is_shop:
        ranges = [
            [" to ".join(dict.fromkeys(map(show, ends))) for ends in p] for p in world.population.traits
        ]
        profiles = pd.DataFrame(ranges, columns=[words(trait) for trait in TRAITS])
        profiles.insert(0, "Share", world.population.shares)
        blocks.append(Grid.of("The consumers", profiles, formats={"Share": ".0%"}))
    if calibration:
        rates = pd.DataFrame(calibration).rename(index=RATES, columns=words).reset_index(names="Rate")
        caption = "The simulated consumers saw random slates, on draws that calibration did not use."
        formats = dict.fromkeys(rates.columns[1:], ".1%")
        blocks.append(Grid.of("The simulation against your log", rates, caption, formats))
    return Section("The simulation", blocks)


def words(name: str) -> str:
    return name.replace("_", " ").capitalize()
