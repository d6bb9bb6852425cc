"""The report: who and what comes back, whether the probabilities hold, and which orders to act on."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from tillwise.models.return_risk.dataset import ReturnRiskDataset
from tillwise.models.return_risk.decisions import replay
from tillwise.models.return_risk.delay import Delay, outcomes
from tillwise.models.return_risk.evaluation import calibration, scored_orders
from tillwise.models.return_risk.findings import riskiest_tenth
from tillwise.models.return_risk.history import EntityStats, History, bands, kind_of
from tillwise.models.return_risk.line_attributes import PREFIX
from tillwise.models.return_risk.settings import Costs
from tillwise.report import charts
from tillwise.report.blocks import Block, Figure, Grid, Section, show

TOP = 10
MOST_CHARTS = 12
MOST_BARS = 12
ORDERS_TITLE = "Which orders to act on"


def riskiest_section(history: History, scored: pd.DataFrame, data: ReturnRiskDataset) -> Section:
    """List the riskiest customers and products, and the value expected back from them."""
    entities = {"product": history.products, "customer": history.customers}
    riskiest = [_riskiest(name, stats, data) for name, stats in entities.items()]
    return Section(
        "Who and what comes back", [*riskiest, *(_returned_value(n, scored, data) for n in entities)]
    )


def _named(table: pd.DataFrame, whose: str, data: ReturnRiskDataset) -> pd.DataFrame:
    """Put names, if there are any, beside the codes in the table's first column."""
    if len(names := data.names_of(f"{whose}_id")):
        table.insert(1, "Name", table.iloc[:, 0].map(names))
    return table


def _riskiest(name: str, stats: EntityStats, data: ReturnRiskDataset) -> Grid:
    counts = {"Lines": stats["bought"].astype(int), "Back so far": stats["returned"].astype(int)}
    table = pd.DataFrame({name.capitalize(): stats.ids, **counts, "Likely rate": stats.rates})
    return Grid.of(
        f"The riskiest {name}s",
        _named(table[table["Lines"] > 0].nlargest(TOP, "Likely rate"), name, data),
        "Over all orders. The likely rate is the share of lines that come back, counting returns still to "
        f"come. Where there are few lines, it is drawn towards the rate of similar {name}s.",
        {"Likely rate": ".0%"},
    )


def _returned_value(name: str, scored: pd.DataFrame, data: ReturnRiskDataset) -> Grid:
    value = scored["price"] * scored["quantity"]
    expected, so_far = value * scored["return_probability"], value * scored["returned"]
    sums = pd.DataFrame({"Sold": value, "Expected back": expected, "Back so far": so_far})
    table = sums.groupby(scored[f"{name}_id"].rename(name.capitalize())).sum().nlargest(TOP, "Expected back")
    return Grid.of(
        f"Expected returned value by {name}",
        _named(table.reset_index(), name, data),
        f"Price × quantity of the lines ordered since {scored['ordered_at'].min():%Y-%m-%d}, and what a "
        "model that had not seen them expected back. A line that came back in part counts whole.",
        dict.fromkeys(sums, ",.0f"),
    )


def attributes_section(history: History, data: ReturnRiskDataset) -> Section:
    """Chart the return rate by each attribute."""
    of_lines = pd.DataFrame(dict(zip(("returned", "due"), outcomes(data.lines, data.end), strict=True)))
    attributes = [(f"line's {name}", data.lines[PREFIX + name], of_lines) for name in data.attributes.names]
    for whose, stats in (("customer", history.customers), ("product", history.products)):
        attributes += [
            (f"{whose}'s {name}", values, stats.tallies) for name, values in stats.attributes.items()
        ]
    blocks: list[Block] = ["The rates are over all orders, and allow for returns still to come."]
    blocks += [_rate_by(*attribute) for attribute in attributes[:MOST_CHARTS]]
    if len(attributes) > MOST_CHARTS:
        blocks.append(
            f"These are the first {MOST_CHARTS} of {len(attributes)} attributes. The model uses all."
        )
    return Section("Return rate by attribute", blocks)


def _rate_by(title: str, values: pd.Series, tallies: pd.DataFrame) -> Figure:
    values = values.reset_index(drop=True)
    if kind_of(values) == "flag":
        values = values.map({0: "no", 1: "yes"})
    groups = tallies.assign(value=values).groupby(bands(values), dropna=False)
    sums = groups[["returned", "due"]].sum()
    low, high = groups["value"].min(), groups["value"].max()
    sums.index = [_label(*ends) for ends in zip(low, high, strict=True)]
    sums = sums[sums["due"].rank(ascending=False, method="first").le(MOST_BARS) & (sums["due"] > 0)]
    caption = f"The {MOST_BARS} with the most lines." if len(low) > MOST_BARS else ""
    rates = np.minimum(sums["returned"] / sums["due"], 1)
    return charts.bars(f"By the {title}", rates, "Share of lines that come back in the end", caption, ".1%")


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
        f"come back sooner or later, and {probability @ scored['share_due']:,.0f} to be back already. "
        f"So far {scored['returned'].sum():,} are."
    )
    blocks: list[Block] = [summary, _gains(scored, baselines), _calibration(scored, "lines")]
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


def _calibration(scored: pd.DataFrame, what: str) -> Figure:
    bins = calibration(scored)
    expected, returned = bins["expected"] / bins["lines"], bins["returned"] / bins["lines"]

    def draw(axes: Axes) -> None:
        axes.plot(expected, returned, marker="o", markersize=4, label="the model")
        top = max(expected.max(), returned.max())
        _against_diagonal(axes, top, "perfect", "Expected back so far", "Came back")

    caption = f"Each point is a tenth of the test {what}, grouped by probability."
    return charts.chart(f"Calibration of {what}", draw, caption)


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
    caption = f"Half arrive within {median:.1f} days. So a recent line is not yet taken as kept."
    return charts.chart("How long returns take", draw, caption)


def orders_section(scored: pd.DataFrame, costs: Costs) -> Section:
    """Show whether the chances of whole orders hold, and what acting on them would have saved."""
    orders = scored_orders(scored)
    chance, due = orders["return_probability"], orders["share_due"]
    summary = (
        f"Of the test's {len(orders):,} orders, the model expects {chance.mean():.1%} to have a return "
        f"sooner or later, and {(chance * due).mean():.1%} to have had one already. So far "
        f"{orders['returned'].mean():.1%} have. Taking each order's lines as independent would have said "
        f"{(orders['independent'] * due).mean():.1%}."
    )
    blocks: list[Block] = [summary, _calibration(orders, "orders")]
    if not costs.has_costs:
        blocks.append(
            "To see which orders are worth acting on, and what that would have saved here, set return_cost, "
            "action_cost and action_effect."
        )
        return Section(ORDERS_TITLE, blocks)
    rule = (
        f"The rule acts on an order when its chance × {show(costs.return_cost)} for a return × "
        f"{costs.action_effect:.0%} prevented is more than the {show(costs.action_cost)} that acting costs. "
        f"That acting prevents {costs.action_effect:.0%} of returns is your assumption, action_effect. These "
        "orders cannot show it, and every saving below rests on it. To measure it, act on a random half."
    )
    headers = {
        "orders": "Orders",
        "returned": "With a return so far",
        "promised": "Promised saving",
        "replayed": "Replayed saving",
        "so_far": "On returns so far",
    }
    table = replay(orders, costs).rename(columns=headers).reset_index(names="Policy")
    caption = (
        "The promise comes from the chances, and the replay from what came back, allowing for returns "
        "still to come. The last column makes no such allowance, though it pays for every action."
    )
    saved = Grid.of("Saving on the test orders", table, caption, dict.fromkeys(headers.values(), ",.0f"))
    return Section(ORDERS_TITLE, [*blocks, rule, saved])
