"""Plots a sweep for the report: how its score rose, and how each setting bore on it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes

from tillwise.models.spec import Objective
from tillwise.pipeline.job import Job
from tillwise.pipeline.training.trials import PREFERENCE, Trial, best_trial, search_space
from tillwise.report.blocks import Block, Figure, Section
from tillwise.report.charts import COLOURS, chart


def sweep_section(job: Job, trials: Sequence[Trial]) -> Section | None:
    blocks: list[Block] = []
    for objective in job.spec.objectives:
        tried = [trial for trial in trials if trial.objective == objective.metric]
        if (best := best_trial(objective, tried)) is None:
            continue
        complete = [trial for trial in tried if trial.outcome == "complete"]
        stopped = f", {len(tried) - len(complete)} of them pruned or refused" if complete != tried else ""
        judged = objective
        if all(PREFERENCE in trial.metrics for trial in complete):
            judged = replace(objective, metric=PREFERENCE, better="higher")
        blocks.append(
            f"{len(tried)} trials were judged on {judged.metric} over the validation rows{stopped}. "
            f"Trial {best.number} was best, with {best.metrics[judged.metric]:.4g}."
        )
        if len(complete) > 1:
            space = search_space(job, objective)
            blocks += [
                _history(judged, complete),
                _slices(judged, complete, best, {name: search.log for name, search in space.items()}),
            ]
    return Section("The sweep", blocks) if blocks else None


def _history(objective: Objective, trials: Sequence[Trial]) -> Figure:
    numbers = [trial.number for trial in trials]
    scores = [trial.metrics[objective.metric] for trial in trials]
    running_best = (np.maximum if objective.better == "higher" else np.minimum).accumulate(scores)

    def draw(axes: Axes) -> None:
        axes.scatter(numbers, scores, s=18, label="trial")
        axes.step(numbers, running_best, where="post", color=COLOURS[1], label="best so far")
        axes.set(xlabel="trial", ylabel=f"{objective.metric} ({objective.better} is better)")
        axes.locator_params("x", integer=True)
        axes.legend()

    return chart(f"Sweep history on {objective.metric}", draw)


def _slices(objective: Objective, trials: Sequence[Trial], best: Trial, log: dict[str, bool]) -> Figure:
    columns = min(4, len(log))
    rows = -(-len(log) // columns)
    scores = [trial.metrics[objective.metric] for trial in trials]
    colours = [COLOURS[1 if trial is best else 0] for trial in trials]

    def draw(placeholder: Axes) -> None:
        canvas = placeholder.figure
        placeholder.remove()
        for position, name in enumerate(log):
            axes = canvas.add_subplot(rows, columns, position + 1)
            values = [trial.params[name] for trial in trials]
            numeric = all(type(value) in (int, float) for value in values)
            axes.scatter(values if numeric else list(map(str, values)), scores, s=18, c=colours)
            axes.set(xlabel=name, ylabel="" if position % columns else objective.metric)
            axes.tick_params(labelleft=not position % columns)
            if log[name]:
                axes.set_xscale("log")
            axes.margins(x=0.12)

    size = (max(4.0, 2.7 * columns), 2.3 * rows + 0.3)
    return chart(f"Each setting against {objective.metric}", draw, "The best trial is orange.", size)
