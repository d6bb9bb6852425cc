"""Says what the test found, and claims no lead that is within its noise."""

from collections.abc import Mapping

import pandas as pd

from tillwise.models.contract import Check, Scores
from tillwise.models.noise import paired_margin, standing
from tillwise.models.return_risk.evaluation import LEAST_CUSTOMERS
from tillwise.models.return_risk.history import History
from tillwise.models.return_risk.spec import LINES, LISTS
from tillwise.models.spec import Objective

Sides = Mapping[str, Scores]  # of "model" and each baseline


def headline(history: History, scored: pd.DataFrame, sides: Sides, customers_tested: int) -> str:
    """Say how much comes back, and how much of it the model caught."""
    lines, lists = _of_lines(scored, sides), _of_lists(sides, customers_tested)
    so_far = history.products["returned"].sum() / history.products["bought"].sum()
    rate = f"{so_far:.1%} of order lines have come back"
    if (
        f"{history.rate:.1%}" != f"{so_far:.1%}"
        and history.products["due"].mean() < history.products["bought"].mean()
    ):
        rate += f" so far, or about {history.rate:.1%} allowing for returns still to come"
    return f"{rate}. {lines} {lists}"


def enough_customers(tested: int) -> Check:
    """Hold back lists whose score rests on too few customers to have a known noise."""
    reason = f"Lists were tested on {tested:,} customers with returns, and need {LEAST_CUSTOMERS}."
    return Check("customers_tested", tested >= LEAST_CUSTOMERS, reason, LISTS.only_for)


def riskiest_tenth(scored: pd.DataFrame) -> pd.DataFrame:
    return scored.nlargest(max(len(scored) // 10, 1), "return_probability")


def _of_lines(scored: pd.DataFrame, sides: Sides) -> str:
    if not _beats(LINES.trivial_baseline, LINES, sides):
        return (
            "Nothing was found that tells which: on the latest orders, the model did not do clearly better "
            "than that one rate for every line."
        )
    caught = riskiest_tenth(scored)["returned"].sum() / scored["returned"].sum()
    return (
        "Among the latest orders, which the model had not seen, the tenth of lines that it rated riskiest "
        f"held {caught:.0%} of the returns."
    )


def _of_lists(sides: Sides, customers_tested: int) -> str:
    if customers_tested < LEAST_CUSTOMERS:
        return f"Too few customers had returns to test their lists: {customers_tested}."
    recall = sides["model"].metrics["recall_at_15"]
    held = (
        f"For the {customers_tested:,} customers whose lists could be tested, a list of 15 products held "
        f"{recall:.0%} of those that they returned"
    )
    rivals = {"popularity": "the most returned products", "buy_again": "what they usually buy"}
    if unbeaten := [words for name, words in rivals.items() if not _beats(name, LISTS, sides)]:
        return f"{held}, which is not clearly better than listing {' or '.join(unbeaten)}."
    return f"{held}."


def _beats(baseline: str, objective: Objective, sides: Sides) -> bool:
    ours, theirs, metric = sides["model"], sides[baseline], objective.metric
    lead = objective.lead(ours.metrics[metric], theirs.metrics[metric])
    return standing(lead, paired_margin(ours.replicates, theirs.replicates, metric)) == "better"
