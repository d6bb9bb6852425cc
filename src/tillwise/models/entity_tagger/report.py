"""The report: where the tagger is right, and what its mistakes look like."""

import numpy as np
import pandas as pd

from tillwise.models.contract import Scores
from tillwise.models.entity_tagger.evaluation import scores
from tillwise.models.noise import Standing, paired_margin, standing
from tillwise.report.blocks import Block, Grid, Section
from tillwise.report.charts import bars, shorten

_EXAMPLES = 12
_LENGTHS = {"up to 15": 15, "16 to 30": 30, "31 to 60": 60, "over 60": np.inf}
_VERDICTS = {
    "better": "",
    "level": " The test shows no difference between the two that chance could not explain.",
    "worse": " The dictionary does better.",
}


def headline(ours: Scores, others: dict[str, Scores], compared: pd.DataFrame) -> str:
    """Say how much the tagger finds and how often it is right, beside the dictionary."""
    metrics, dictionary = ours.metrics, others["dictionary"].metrics

    def against(name: str) -> Standing:
        lead = metrics["f1"] - others[name].metrics["f1"]
        return standing(lead, paired_margin(ours.replicates, others[name].replicates, "f1"))

    if against("chance") != "better":
        return (
            f"Nothing was found: on the {compared['actual'].sum():,} entities in the test texts, the tagger "
            "does no better than marking words by chance."
        )
    return (
        f"The tagger finds {metrics['recall']:.0%} of the {compared['actual'].sum():,} entities in the test "
        f"texts, and {metrics.get('precision', 0):.0%} of what it marks is exactly right. Looking words up "
        f"in a dictionary finds {dictionary['recall']:.0%}, with {dictionary.get('precision', 0):.0%} right."
        f"{_VERDICTS[against('dictionary')]}"
    )


def sections(compared: pd.DataFrame, texts: pd.DataFrame, taught: set[str]) -> list[Section]:
    """Lay out the report. `compared` has each span's row and text; `taught`, training's entities, lowered."""
    familiar = np.where(compared["text"].str.lower().isin(taught), "tagged in training", "new")
    characters = texts["text"].str.len().to_numpy()[compared["row"]]
    length = pd.cut(characters, [0, *_LENGTHS.values()], labels=list(_LENGTHS))
    by_label = _breakdown(compared, compared["label"], "label").sort_values("entities", ascending=False)
    by_name = _breakdown(compared, familiar, "name")
    explained = "Precision is the share of marks that are right, and recall the share of entities found."
    blocks: list[Block] = [
        bars("F1 by label", by_label.set_index("label")["f1"].head(20), "F1", spec=".2f"),
        _grid("By label", by_label, explained),
        _grid("Familiar and new names", by_name, "A lexicon helps with new names."),
        _grid("By length of text", _breakdown(compared, length, "characters")),
    ]
    return [Section("Where it is right", blocks), Section("Mistakes", [_mistakes(compared, texts)])]


def _breakdown(compared: pd.DataFrame, groups: object, name: str) -> pd.DataFrame:
    rows = [
        {name: group, "entities": spans["actual"].sum(), **scores(spans)}
        for group, spans in compared.groupby(groups)
    ]
    return pd.DataFrame(rows, columns=[name, "entities", "precision", "recall", "f1"])


def _grid(title: str, rows: pd.DataFrame, caption: str = "") -> Grid:
    return Grid.of(title, rows, caption, {"precision": ".1%", "recall": ".1%", "f1": ".3f"})


def _mistakes(compared: pd.DataFrame, texts: pd.DataFrame) -> Grid | str:
    wrong = compared[compared["predicted"] != compared["actual"]]
    if wrong.empty:
        return "It made none on the test texts."
    surest = wrong.groupby("row")["confidence"].max().sort_values(ascending=False, kind="stable")

    def named(row: int, kind: str) -> str:
        spans = wrong[(wrong["row"] == row) & wrong[kind]]
        return ", ".join(spans["text"] + " (" + spans["label"] + ")")

    rows = [
        (shorten(texts["text"].iloc[row], 120), named(row, "predicted"), named(row, "actual"))
        for row in surest.index[:_EXAMPLES]
    ]
    return Grid.of(
        "The mistakes that it was surest of",
        pd.DataFrame(rows, columns=["text", "wrongly marked", "missed"]),
        "A confident mistake is often a slip in the test's own tags, and worth a second look.",
    )
