"""What a sweep may try, what its trials found, and which one wins. Needs no Optuna."""

import math
import os
import socket
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, Field

from tillwise.models.contract import Metrics
from tillwise.models.spec import Objective
from tillwise.pipeline.job import Job
from tillwise.settings import Search

if TYPE_CHECKING:
    from tillwise.tracking.runs import Run

Curve = list[tuple[int, Metrics]]
# A trial's metric, higher for better, by which a trainer may rank its trials ahead of the objective.
PREFERENCE = "preference"


def _worker() -> str:
    return os.environ.get("TILLWISE_WORKER") or socket.gethostname()


class Trial(BaseModel):
    objective: str
    number: int
    params: dict[str, Any]
    started: float
    ended: float = 0.0
    outcome: Literal["complete", "pruned", "refused"] = "complete"
    error: str = ""
    metrics: Metrics = {}
    curve: Curve = []
    worker: str = Field(default_factory=_worker)

    @property
    def name(self) -> str:
        return f"trial {self.number} on {self.objective}"

    def log(self, run: "Run") -> None:
        tags = {"role": "trial", "split": "validation", "objective": self.objective}
        tags |= {"outcome": self.outcome, "worker": self.worker} | (
            {"error": self.error} if self.error else {}
        )
        run.add_child(self.name, tags, self.params, self.metrics, self.curve, (self.started, self.ended))


def search_space(job: Job, objective: Objective) -> dict[str, Search]:
    primary = job.spec.objectives[0].metric
    return {
        name: search
        for name, search in job.settings().search_space().items()
        if name not in job.given and (search.objective or primary) == objective.metric
    }


def trial_budget(job: Job, objective: Objective) -> int:
    """Count an objective's trials.

    The trials are shared evenly among the objectives that have something left to tune.
    """
    open_objectives = [each for each in job.spec.objectives if search_space(job, each)]
    if objective not in open_objectives:
        return 0
    return len(range(open_objectives.index(objective), job.trials, len(open_objectives)))


def best_trial(objective: Objective, trials: Sequence[Trial]) -> Trial | None:
    """Pick the best complete trial, by any preference and then the objective. Ties go to the earlier one."""

    def rank(trial: Trial) -> tuple[float, float]:
        return trial.metrics.get(PREFERENCE, 0), objective.lead(trial.metrics[objective.metric], 0)

    complete = [t for t in trials if t.objective == objective.metric and t.outcome == "complete"]
    return max(complete, key=rank, default=None)


def best_settings(job: Job, trials: Sequence[Trial]) -> dict[str, Any]:
    winners = [best_trial(objective, trials) for objective in job.spec.objectives]
    return {name: value for winner in winners if winner for name, value in winner.params.items()}


def finite(metrics: Metrics) -> Metrics:
    return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}
