"""The sweep step: an Optuna study for each objective, which resumes and can be shared among workers."""

import itertools
import math
import time
import warnings
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState

from tillwise import workspace
from tillwise.errors import InputError, NonFiniteError
from tillwise.models.contract import Callbacks, Metrics
from tillwise.models.spec import Objective
from tillwise.models.stored import read_manifest
from tillwise.pipeline.job import Job
from tillwise.pipeline.locks import exclusive
from tillwise.pipeline.training.trials import (
    Trial,
    best_settings,
    best_trial,
    finite,
    search_space,
    trial_budget,
)
from tillwise.progress import Progress
from tillwise.settings import Search
from tillwise.tracking.registry import Registry

optuna.logging.set_verbosity(optuna.logging.ERROR)
Space = dict[str, BaseDistribution]
_BEST = "best: "  # before the name of a winning trial


def sweep(job: Job, objective: Objective, progress: Progress, share: int = 0, shares: int = 1) -> None:
    """Run what remains of one worker's share. Shares are fixed, so the total is exact without a race."""
    tuned = best_settings(job, _trials_of(job, job.spec.objectives[: job.spec.objectives.index(objective)]))
    start = job.settings(tuned).model_dump()
    space = {
        name: _distribution(search, start[name]) for name, search in search_space(job, objective).items()
    }
    plan = _plan(space, start, _champions(job, objective), trial_budget(job, objective))[share::shares]
    if not plan:
        return
    study = _study(job, objective)
    mine = [trial for trial in study.trials if trial.user_attrs.get("share") == share]
    _end_killed(study, mine)
    done = sum("result" in trial.user_attrs for trial in mine)
    callbacks = job.callbacks(lambda *_: None)
    for position in range(done, len(plan)):
        progress(f"Sweeping on {objective.metric}", position, len(plan))
        # A seed for each position makes a resumed sweep equal to an unbroken one.
        seed = int(np.random.default_rng([start["seed"], share, position]).integers(2**31))
        study.sampler = _sampler(seed, plan[position])
        trial = study.ask(space)
        trial.set_user_attr("share", share)
        result = _try(job, objective, trial, tuned, callbacks)
        trial.set_user_attr("result", result.model_dump())
        _tell(study, trial.number, result)
        result.log(job.run)
    progress(f"Sweeping on {objective.metric}", len(plan), len(plan))


def finished_trials(job: Job) -> list[Trial]:
    """List the finished trials, log any that a kill caught between Optuna and MLflow, and mark the best."""
    for objective in job.spec.objectives:
        if trial_budget(job, objective):
            study = _study(job, objective)
            _end_killed(study, study.trials)  # one killed before it had a share belongs to no sweep task
    trials = _trials_of(job, job.spec.objectives)
    finished = [child for child in job.run.children() if child.status == "FINISHED"]
    logged = {child.tags["mlflow.runName"].removeprefix(_BEST) for child in finished}
    for trial in trials:
        if trial.name not in logged:
            trial.log(job.run)
    winners = {best.name for objective in job.spec.objectives if (best := best_trial(objective, trials))}
    for child in job.run.children():
        if (name := child.tags["mlflow.runName"]) in winners:
            child.tag({"best": True})
            child.rename(_BEST + name)
    return trials


def _try(
    job: Job, objective: Objective, trial: optuna.Trial, tuned: dict[str, Any], callbacks: Callbacks
) -> Trial:
    result = Trial(objective=objective.metric, number=trial.number, params=trial.params, started=time.time())

    def checkpoint(step: int, value: float) -> None:
        if math.isfinite(value):
            result.metrics = {objective.metric: float(value)}
        trial.report(value, step)
        if trial.should_prune():
            raise optuna.TrialPruned

    def curve(step: int, values: Metrics) -> None:
        result.curve.append((int(step), finite(values)))

    try:
        settings = job.settings(tuned | trial.params)
        watched = replace(callbacks, checkpoint=checkpoint, curve=curve)
        result.metrics = finite(job.trainer.validate(settings, objective.metric, watched))
        if objective.metric not in result.metrics:
            raise NonFiniteError(f"{objective.metric} is undefined on the validation rows.")
    except optuna.TrialPruned:
        result.outcome = "pruned"
    except InputError as error:
        result.outcome, result.error = "refused", str(error)
    result.ended = time.time()
    return result


def _plan(
    space: Space, start: dict[str, Any], champions: dict[str, Any], budget: int
) -> list[dict[str, Any]]:
    """Return what each trial has fixed in advance.

    The defaults come first, and then the champion's settings, so that an unlucky sweep does not lose what an
    earlier one found. A small grid is never repeated.
    """
    if not budget:
        return []
    defaults = {name: start[name] for name in space}
    first = [defaults] + [defaults | champions] * (defaults | champions != defaults)
    levels = [_levels(distribution) for distribution in space.values()]
    if not all(levels) or math.prod(map(len, levels)) > 4 * budget:
        return [*first, *[{}] * budget][:budget]
    grid = [dict(zip(space, point, strict=True)) for point in itertools.product(*levels)]
    others = [grid[i] for i in np.random.default_rng(start["seed"]).permutation(len(grid))]
    return [*first, *(point for point in others if point not in first)][:budget]


def _champions(job: Job, objective: Objective) -> dict[str, Any]:
    """Give those of the champion's settings that this sweep could choose."""
    if job.champion is None:
        return {}
    with Registry(job.model).files(job.champion) as folder:
        theirs = read_manifest(folder).settings
    return {n: theirs[n] for n, search in search_space(job, objective).items() if search.holds(theirs.get(n))}


def _levels(distribution: BaseDistribution) -> Any:
    if isinstance(distribution, IntDistribution):
        return range(distribution.low, distribution.high + 1)
    return getattr(distribution, "choices", ())


def _distribution(search: Search, default: Any) -> BaseDistribution:
    if search.choices:
        return CategoricalDistribution(search.choices)
    assert search.low is not None and search.high is not None
    if isinstance(default, int):
        return IntDistribution(int(search.low), int(search.high), log=search.log)
    return FloatDistribution(search.low, search.high, log=search.log)


def _sampler(seed: int, fixed: dict[str, Any]) -> optuna.samplers.BaseSampler:
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=5)
        return optuna.samplers.PartialFixedSampler(fixed, sampler) if fixed else sampler


def _trials_of(job: Job, objectives: tuple[Objective, ...]) -> list[Trial]:
    trials = []
    for objective in objectives:
        if trial_budget(job, objective):
            study = _study(job, objective)
            trials += [Trial(**t.user_attrs["result"]) for t in study.trials if "result" in t.user_attrs]
    return trials


def _end_killed(study: optuna.Study, trials: list[FrozenTrial]) -> None:
    """End the trials that a kill left running. One without a result does not count, and is run again."""
    for trial in trials:
        if trial.state == TrialState.RUNNING:
            stored = trial.user_attrs.get("result")
            _tell(study, trial.number, Trial(**stored) if stored else None)


def _tell(study: optuna.Study, number: int, result: Trial | None) -> None:
    if result and result.outcome == "complete":
        study.tell(number, result.metrics[result.objective])
    else:
        pruned = result and result.outcome == "pruned"
        study.tell(number, state=TrialState.PRUNED if pruned else TrialState.FAIL)


def _study(job: Job, objective: Objective) -> optuna.Study:
    with exclusive("studies"):  # creating the tables, or one study, twice at once fails
        return optuna.create_study(
            storage=_storage(workspace.study_url()),
            study_name=f"{job.model}/{job.run_id}/{objective.metric}",
            direction="maximize" if objective.better == "higher" else "minimize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=2, n_warmup_steps=1),
            load_if_exists=True,
        )


@cache
def _storage(url: str) -> optuna.storages.RDBStorage:
    patience = {"connect_args": {"timeout": 120}} if url.startswith("sqlite") else {"pool_pre_ping": True}
    return optuna.storages.RDBStorage(url, engine_kwargs=patience)
