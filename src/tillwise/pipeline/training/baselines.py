"""How a version stands against its baselines, in sentences and tables."""

import math
from dataclasses import replace

import pandas as pd

from tillwise.models.noise import Standing, printed_standing
from tillwise.models.spec import Measure, Objective
from tillwise.pipeline.training.bundle import Record
from tillwise.report.blocks import Block, Grid, Section, show

CHAMPION_SETTINGS = "champion_settings"  # the baseline that the gate adds
_WORDS: dict[Standing, str] = {  # the worst standing is the one to tell
    "worse": "A baseline beats the model",
    "level": "The model is level with a baseline",
    "better": "The model beats every baseline",
}


def baselines_section(record: Record) -> Section:
    blocks: list[Block] = []
    for objective in record.job.spec.objectives:
        blocks += [_standing(record, objective), _leading(record, objective)]
    return Section("Against the baselines", [*blocks, *_folded(record)])


def standings(record: Record) -> list[str]:
    """Write a sentence for each objective, which claims no lead that is within the noise."""
    return [_standing(record, objective) for objective in record.job.spec.objectives]


def comparisons(record: Record) -> list[Grid]:
    """Tabulate the leading measures of each objective, under the names that MLflow shows."""
    grids = []
    for objective in record.job.spec.objectives:
        sides = [name for name, scores in record.scores.items() if objective.metric in scores]
        table = _scores(record, sides or ["model"], [measure.metric for measure in objective.shown])
        grids.append(Grid.of("", table.reset_index(names="")))
    return grids


def _rivals(record: Record, metric: str) -> dict[str, float]:
    own = (CHAMPION_SETTINGS, *record.ablations)
    return {name: m[metric] for name, m in record.baselines.items() if metric in m and name not in own}


def _standing(record: Record, objective: Objective) -> str:
    metric, measure = objective.metric, objective.shown[0]
    rivals = _rivals(record, metric)
    if metric not in record.metrics or not rivals:
        return f"{metric} could not be measured on the test rows."
    ours = record.metrics[metric]

    def against(name: str) -> Standing:
        theirs = rivals[name]
        return printed_standing(ours, theirs, objective.lead(ours, theirs), record.noise(name, metric))

    best = min(
        rivals, key=lambda name: (list(_WORDS).index(against(name)), objective.lead(ours, rivals[name]))
    )
    return (
        f"{_WORDS[against(best)]} on {measure.words} ({f'{metric}, ' * (measure.words != metric)}"
        f"{objective.better} is better): {show(ours, measure.format)} for the model, "
        f"{show(rivals[best], measure.format)} for {_words(record, best)}."
    )


def _leading(record: Record, objective: Objective) -> Grid:
    """Tabulate the model and its rivals, best rival first, in plain words."""
    rivals = _rivals(record, objective.metric)
    sides = ["model", *sorted(rivals, key=lambda name: objective.lead(0, rivals[name]))]
    if objective.metric in record.baselines.get(CHAMPION_SETTINGS, {}):
        sides.insert(1, CHAMPION_SETTINGS)
    return _in_words(record, sides, objective.shown)


def _folded(record: Record) -> list[Grid]:
    """Tabulate the model's own parts, and then every score."""
    grids = []
    for objective in record.job.spec.objectives:
        if parts := [name for name in record.ablations if objective.metric in record.baselines.get(name, {})]:
            grid = _in_words(record, ["model", *parts], objective.shown)
            grids.append(replace(grid, title="What each part of the model adds"))
    everything = pd.DataFrame(record.scores, dtype=float).reset_index(names="metric")
    grids.append(Grid.of("Every score, under its name in MLflow", everything))
    return [replace(grid, folded=True) for grid in grids]


def _in_words(record: Record, sides: list[str], measures: tuple[Measure, ...]) -> Grid:
    table = _scores(record, sides, [measure.metric for measure in measures])
    table.index = pd.Index([_words(record, side) for side in sides], name="")
    table.columns = pd.Index([measure.words for measure in measures])
    formats = {measure.words: measure.format for measure in measures if measure.format}
    return Grid.of("", table.dropna(axis=1, how="all").reset_index(), formats=formats)


def _scores(record: Record, sides: list[str], metrics: list[str]) -> pd.DataFrame:
    rows = [[record.scores[side].get(metric, math.nan) for metric in metrics] for side in sides]
    return pd.DataFrame(rows, index=sides, columns=metrics)


def _words(record: Record, side: str) -> str:
    shared = {"model": "the model", CHAMPION_SETTINGS: "the champion's settings"}
    return (record.job.spec.baselines | shared).get(side, side)
