"""The gate: the checks that a version must pass before it may serve."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from tillwise.errors import DamagedError
from tillwise.models.contract import Check
from tillwise.models.spec import Objective
from tillwise.models.stored import StoredModel, difference, load_example
from tillwise.pipeline.job import Job
from tillwise.pipeline.promotion.champion import Contest, Contestant
from tillwise.pipeline.promotion.gaps import Gap
from tillwise.pipeline.promotion.lineage import Lineage
from tillwise.pipeline.training.bundle import Record, Verdict
from tillwise.progress import Progress
from tillwise.tracking.registry import Registry, Version


def judge(job: Job, record: Record, folder: Path, champion: Version | None, progress: Progress) -> Record:
    """Add the verdict to the record of the model in `folder`, and the champion's settings as a baseline."""
    model = StoredModel.load(folder)
    checks = [*_stored_checks(record, model, folder), *record.checks]
    for objective in job.spec.objectives:
        checks += _baseline_checks(job, record, objective)
    checks += resumed_checks(job, champion)
    verdict = Verdict(checks=checks, champion=champion.number if champion else None)
    if champion and champion.synthetic == job.synthetic:
        progress("Fitting the champion's settings", 0, 1)
        record, verdict = _against_champion(
            job, record, verdict, Contestant.of_record(record, model, folder), champion, progress
        )
    return record.model_copy(update={"verdict": verdict})


def _against_champion(
    job: Job, record: Record, verdict: Verdict, ours: Contestant, champion: Version, progress: Progress
) -> tuple[Record, Verdict]:
    try:
        theirs = Contestant.of_version(job.model, champion)
    except DamagedError as error:
        check = Check("champion", None, f"It was not compared with the champion. {error}")
        action = ": promote this version" * verdict.passed
        advice = f"The champion, version {champion.number}, is damaged and cannot score{action}."
        return record, verdict.model_copy(update={"checks": [*verdict.checks, check], "advice": advice})
    contest = Contest.run(job, record, ours, theirs, progress)
    if job.parent:
        verdict.holds = Lineage(Registry(job.model), champion).holds(job.parent)
    return contest.record, contest.added_to(verdict)


def resumed_checks(job: Job, champion: Version | None) -> list[Check]:
    """Ask that a resumed run still starts from the version that it would start from now."""
    if not (job.data_settings.resumes and champion and (parent := job.starts_from)):
        return []
    lineage = Lineage(Registry(job.model), champion)
    opening = f"It carries on from version {parent}"
    if lineage.tip == parent:
        return [Check("resumed", True, f"{opening}.")]
    change = "become champion" if lineage.tip == champion.number else "been registered"
    why = (
        lineage.fault(parent)
        or f"version {lineage.tip} has since {change}, and what it learned would be lost"
    )
    return [Check("resumed", False, f"{opening}, but {why}. Run it again.")]


def _stored_checks(record: Record, model: StoredModel, folder: Path) -> list[Check]:
    tolerance = 1e-6 if record.training.device == "cpu" else 1e-3
    objectives = record.job.spec.objectives
    undefined = [o.metric for o in objectives if not o.only_for and o.metric not in record.metrics]
    differences = []
    for task in model.spec.tasks:
        tables, expected = load_example(folder, task)
        answer = model.score(tables)
        numbers = [column for column in task.outputs if column.kind == "number" and column.name in answer]
        for column in numbers:
            values = answer[column.name].dropna() if column.blanks else answer[column.name]
            if not np.isfinite(values.to_numpy(float)).all():
                undefined.append(column.name)
        # A version that an earlier release stored may have gained a column.
        if why := difference(answer.filter(expected.columns), expected, tolerance):
            differences.append(f"Reloaded, it answers the {task.name} example differently: {why}.")
    finite_reason = (
        f"Not finite: {', '.join(undefined)}." if undefined else "Metrics and predictions are finite."
    )
    reload_reason = " ".join(differences) or "Reloaded, it gives the same predictions."
    return [
        Check(name="finite", passed=not undefined, reason=finite_reason),
        Check(name="reproduces", passed=not differences, reason=reload_reason),
    ]


def _baseline_checks(job: Job, record: Record, objective: Objective) -> Iterator[Check]:
    """Ask for a real lead over the trivial baseline, and for no real lag behind a simple one."""
    trivial = Gap.to_baseline(record, objective, objective.trivial_baseline)
    if trivial is None:
        reason = f"Its {objective.metric} could not be measured against {objective.trivial_baseline}."
        yield Check("trivial baseline", False, reason, objective.only_for)
        return
    # A resumed model has proved itself before, and a few new rows could never prove it again.
    passed = trivial.is_within(0) if job.data_settings.resumes else trivial.lead > trivial.noise
    reason = trivial.sentence() + " It does not beat it, so it has found nothing." * (not passed)
    yield Check("trivial baseline", passed, reason, objective.only_for)

    tolerance = job.options.gate_tolerance
    gaps = [gap for name in objective.simple_baselines if (gap := Gap.to_baseline(record, objective, name))]
    if gaps:
        best = min(gaps, key=lambda gap: (gap.is_within(tolerance), gap.lead))
        yield best.check("simple baselines", tolerance)
