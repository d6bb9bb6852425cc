"""The report of a run on a log: whether to try the policy, the evidence, and then the simulation."""

import pandas as pd

from tillwise.models.slate_policy.evaluation import Comparison, Gain
from tillwise.models.slate_policy.fitted.description import consumers, listed
from tillwise.models.slate_policy.fitted.estimates import Estimate
from tillwise.models.slate_policy.fitted.evaluation import Evidence
from tillwise.models.slate_policy.fitted.world import FittedWorld
from tillwise.models.slate_policy.report import earnings, gains_grid, policy_bars
from tillwise.models.slate_policy.spec import POLICIES
from tillwise.report.blocks import Figure, Grid, Section, show

ORDER = ("model", "click_rate", "shop_order", "random")
WORDS = {"better": "ahead of", "level": "level with", "worse": "behind"}
_UNPROVEN = (
    "A live test would have nothing to confirm. The fitted consumer has not proved itself, so its kinds and "
    "its simulation are not shown."
)
_PROPENSITIES = (
    "They assume that the logged propensities are right, that the shop could have shown what the policy "
    "shows, and that a click does not depend on the other products of the slate. SNIPS needs no more. The "
    "doubly robust estimate adds the fitted consumer, and holds if either that or the propensities are right."
)
ASSUMPTIONS = {
    "slate propensities": f"Each policy reorders the logged slate. {_PROPENSITIES}",
    "catalog propensities": f"Each policy chooses from all products that were shown. {_PROPENSITIES}",
    "positions": (
        "Each policy reorders the logged slate. The log has no propensities that can be used, so both "
        "estimates assume the fitted position bias: a position scales every product's clicks alike, whatever "
        "stands beside it. They differ only where a weight is so large that it is capped: SNIPS then scales "
        "up the rest, and the doubly robust estimate fills in from the fitted consumer."
    ),
}


def headline(evidence: Evidence, by_time: bool) -> str:
    """Say what the held-out sessions show, and whether to try the policy."""
    hits = {
        name: f"{own['hit_rate'].value:.0%}" for name, own in evidence.estimates.items() if "hit_rate" in own
    }
    sessions = "the latest sessions, held out" if by_time else "held-out sessions"
    if not evidence.replayed:
        return "No held-out click could be replayed, so the policy has shown no lead. Do not try it."
    held = f"On {sessions}, the policy's top {evidence.depth} held {hits['model']} of the clicked products"
    if not evidence.has_lead:
        return f"{held}, against {hits['random']} at random: it has shown no lead. Do not try it."
    others = [f"{hits[name]} for {POLICIES[name]}" for name in ORDER[1:] if name in hits]
    return f"{held}, against {listed(others)}. {_advice(evidence)}"


def _standings(evidence: Evidence) -> dict[str, str]:
    ours, value = evidence.estimates["model"], evidence.value
    rivals = [name for name in ORDER[1:3] if value in evidence.estimates.get(name, {})]
    return {name: ours[value].against(evidence.estimates[name][value]) for name in rivals}


def _advice(evidence: Evidence) -> str:
    standings = _standings(evidence)
    measure = "estimated reward a slate" if evidence.basis else "replayed value"
    places = [f"{WORDS[how]} {POLICIES[name]}" for name, how in standings.items()]
    worth = f"In {measure} it is {listed(places)}"
    if standings.get("shop_order") == "worse" or not all(check.passed for check in evidence.checks()):
        return f"{worth}: do not try it."
    if standings["click_rate"] != "better":
        return f"{worth}: try it in a live test, beside that simpler ranking."
    return f"{worth}: try it in a live test."


def sections(
    evidence: Evidence, world: FittedWorld, simulated: Comparison, gains: list[Gain]
) -> list[Section]:
    """Lay out the report, with what was measured before what was simulated."""
    replayed = [_replay(evidence, world), _off_policy(evidence)] if evidence.replayed else []
    # A policy always gains in the world that it planned in, even one fitted to noise.
    trusted = [consumers(world), _simulation(world, simulated, gains)] if evidence.has_lead else []
    return [_decision(evidence), *replayed, *trusted]


def _decision(evidence: Evidence) -> Section:
    title = "Whether to try it"
    if not evidence.has_lead:
        reasons = [check.reason for check in evidence.learning_checks() if not check.passed]
        reasons = reasons or ["Its hits do not beat random slates by more than their interval."]
        return Section(title, [" ".join(["No.", *reasons, _UNPROVEN])])
    gains = {"A small gain": 0.05, "A large gain": 0.2}
    for name in _standings(evidence):
        ours, theirs = evidence.pair(evidence.value, name)
        if theirs.value > 0 and (gain := ours.value / theirs.value - 1) >= 0.005:
            gains[f"The estimated gain over {POLICIES[name]}"] = gain
    rows = [(name, gain, evidence.live_sessions(gain)) for name, gain in gains.items()]
    table = pd.DataFrame(rows, columns=["To show", "Reward a session", "Sessions in each arm"])
    caption = (
        "For a two-sided test at 5% with a power of 80%, from the spread of reward among the held-out "
        "sessions. An estimated gain may be luck, and is that of the top positions alone, so plan for less."
    )
    sizes = Grid.of("The sessions that a live test needs", table, caption, {"Reward a session": "+.0%"})
    return Section(title, [_advice(evidence), sizes])


def _replay(evidence: Evidence, world: FittedWorld) -> Section:
    count = world.rules.candidate_count
    how = (
        "Each policy reordered the logged slate, knowing only the session's earlier events. Products that "
        "the shop put on top drew more clicks, so replay favours the shop's order and rankings like it."
        if world.usual_length >= 2
        else f"The log has no slates, so each policy ranked the clicked product among {count - 1} drawn at "
        "random, knowing only the session's earlier events. Views of products new to it are left out."
    )
    losses = {
        "model": "the fitted consumer",
        "click_rate": "click rate by product and position",
        "random": "click rate by position",
    }
    if not world.conventions.has_impressions:
        losses |= {"click_rate": "popularity", "random": "chance"}
    rows = [[losses[name], *_cells(evidence, name, "log_loss", ".4f")] for name in losses]
    fit = pd.DataFrame(rows, columns=["Predicting a click from", "Log loss", "The model's difference"])
    measures = {"hit_rate": ("Hits", ".1%"), "replayed_value": ("Value", ".4f")}
    return Section(
        "Replayed on held-out sessions",
        [
            f"{evidence.replayed:,} clicks of {evidence.sessions:,} sessions were replayed. {how}",
            f"A hit is a clicked product in the top {evidence.depth}. Value is the reward of the hits, for "
            f"each click. {_reward(world)}",
            _hits(evidence),
            _grid("Hits and value", evidence, measures),
            Grid.of("The choice model", fit, "Lower is better. ± is half a 95% interval, over sessions."),
        ],
    )


def _reward(world: FittedWorld) -> str:
    counted = "A click counts 0.4, or 1 if it adds to cart"
    if not world.has_prices:
        return f"{counted}."
    weight = world.rules.satisfaction_weight
    return (
        f"{counted}, times {weight:g} + {1 - weight:g} × price / {show(world.top_price)}, the highest price."
    )


def _hits(evidence: Evidence) -> Figure:
    found = {name: evidence.estimates.get(name, {}).get("hit_rate") for name in ORDER}
    hits = {name: (each.value, each.margin) for name, each in found.items() if each}
    return policy_bars(f"Clicked products in the top {evidence.depth}", hits, ".0%")


def _off_policy(evidence: Evidence) -> Section:
    title = "What it would have earned"
    if not evidence.basis:
        return Section(
            title, ["There is no off-policy estimate: that needs propensities, or slates with positions."]
        )
    measures = {"snips_value": ("SNIPS", ".4f"), "doubly_robust_value": ("Doubly robust", ".4f")}
    opening = (
        "These off-policy estimates give the reward a slate of each policy's top positions, corrected for "
        "where the shop put each product. They leave out any effect on the rest of the visit."
    )
    return Section(title, [opening, ASSUMPTIONS[evidence.basis], _grid("Reward a slate", evidence, measures)])


def _grid(title: str, evidence: Evidence, measures: dict[str, tuple[str, str]]) -> Grid:
    rows = [
        [POLICIES[name], *(c for m, (_, spec) in measures.items() for c in _cells(evidence, name, m, spec))]
        for name in ORDER
        if measures.keys() <= evidence.estimates.get(name, {}).keys()
    ]
    header = ["Policy", *(each for label, _ in measures.values() for each in (label, "Lead"))]
    caption = "± is half a 95% interval, over sessions. A lead is the learned policy's, paired."
    return Grid(title, header, rows, [False, *[True] * (len(header) - 1)], caption)


def _cells(evidence: Evidence, name: str, metric: str, spec: str) -> list[str]:
    def cell(estimate: Estimate, sign: str = "") -> str:
        return f"{estimate.value:{sign}{spec}} ± {estimate.margin:{spec}}"

    ours, theirs = evidence.pair(metric, name)
    return [cell(theirs), "" if name == "model" else cell(ours - theirs, "+")]


def _simulation(world: FittedWorld, simulated: Comparison, gains: list[Gain]) -> Section:
    rules = world.rules
    opening = (
        "All that follows is simulated. It shows what the fitted consumer would do, which is the world that "
        f"the policy planned in, and is no evidence about yours. Each step offers {rules.candidate_count} of "
        f"{len(world.catalog):,} products, and shows {rules.slate_size}."
    )
    return Section("In simulation", [opening, gains_grid(gains, "click_rate"), *earnings(simulated)])
