"""Opens a job's run in MLflow, or takes up the one that an interrupted attempt left."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import Timeout

from tillwise import workspace
from tillwise.errors import InputError
from tillwise.models.stored import read_manifest
from tillwise.pipeline.job import Job
from tillwise.pipeline.locks import exclusive, local_lock
from tillwise.pipeline.promotion.aliases import note_moves
from tillwise.pipeline.promotion.lineage import PARENT, Lineage
from tillwise.tracking.registry import Registry, Version
from tillwise.tracking.runs import Run, find_runs

LOCAL = "process-"
_MOST_ALERTS = 5


def start(job: Job, owner: str, key: str | None = None) -> Job:
    """Give the job its run, and store it. `owner` names a DAG run or a process."""
    key = key or job.key
    workspace.keep_reserve()
    note_moves(Registry(job.model))
    with exclusive(job.model):
        champion = Registry(job.model).champion()
        if champion and champion.synthetic == job.synthetic:
            job = _following(job, champion)
        tags, against = _tags(job) | {"key": key, "owner": owner}, champion.number if champion else None
        origin = {"champion": against, PARENT: job.parent}
        run = _interrupted(job, owner, key) or Run.create(job.model, tags | origin)
        if run.tags["key"] != key:  # of what other code began, only the trials are kept
            job.store.remove(f"jobs/{run.id}")
        run.reopen(tags)
    job = job.model_copy(update={"run_id": run.id})
    for name, table in job.tables.items():
        run.log_dataset(name, table.fingerprint, table.source, table.kinds, table.rows)
    job.save()
    return Job.load(job.uri)


def _interrupted(job: Job, owner: str, key: str) -> Run | None:
    """Find an unfinished run of the same work: a DAG run's own attempt, or that of a dead process."""
    alike = {"role": "model", "data_fingerprint": job.fingerprint}
    if owner.startswith(LOCAL):
        close_abandoned()
        runs = [run for run in find_runs(job.model, alike) if run.status == "KILLED"]
    else:
        runs = [run for run in find_runs(job.model, alike | {"owner": owner}) if run.status != "FINISHED"]
    runs = [run for run in runs if run.tags["key"] == key or _was_sweeping(job, run)]
    if job.parent:  # work that began from another version is of no use, unless it made this one
        made_by = Registry(job.model).version(job.parent).run_id
        runs = [
            r
            for r in runs
            if r.id == made_by or r.tags.get(PARENT, r.tags.get("champion")) == str(job.parent)
        ]
    return next(iter(runs), None)


def _was_sweeping(job: Job, run: Run) -> bool:
    """Tell whether the run is this job as other code began it, stopped before it had trained a model."""
    ours = job.model_copy(update={"run_id": run.id})
    if not (job.trials and job.store.has(ours.entry("job"))) or job.store.has(ours.entry("trained")):
        return False
    # Not by its key, which changes whenever a model gains a setting.
    theirs = Job.load(ours.uri)
    return (theirs.given, theirs.trials, theirs.synthetic) == (job.given, job.trials, job.synthetic)


def _following(job: Job, champion: Version) -> Job:
    registry, follower = Registry(job.model), job.model_copy(update={"champion": champion.number})
    if job.data_settings.resumes:
        return _resuming(follower, Lineage(registry, champion))
    return job if registry.damage(champion) else follower  # the gate tells of the damage


def _resuming(job: Job, lineage: Lineage) -> Job:
    parent = lineage.tip
    with lineage.registry.files(parent) as folder:
        theirs = read_manifest(folder).settings
    inherited = {
        name: value for name, value in theirs.items() if name not in job.spec.data_settings.model_fields
    }
    alerts = [
        f"This run carries on from version {parent}. Rows that only version {later.number} learned are not "
        f"in it, unless they were given again: {lineage.fault(later.number) or 'it is of another line'}."
        for later in lineage.later
        if later.number > parent and later.synthetic == job.synthetic
    ]
    return job.model_copy(update={"parent": parent, "inherited": inherited, "alerts": alerts[-_MOST_ALERTS:]})


def _tags(job: Job) -> dict[str, object]:
    return {
        "role": "model",
        "split": "test",
        "kind": job.kind,
        "synthetic": job.synthetic,
        "data_fingerprint": job.fingerprint,
        "code_version": job.code_version,
    }


@contextmanager
def this_process() -> Iterator[str]:
    """Give an owner name whose lock is held while the process lives, and close the runs that it leaves."""
    owner = LOCAL + uuid.uuid4().hex
    lock = local_lock(owner)
    with lock:
        try:
            yield owner
        except KeyboardInterrupt:
            close_owned(owner, "KILLED")
            raise
        except Exception as error:
            close_owned(
                owner, "FAILED", str(error) if isinstance(error, InputError) else type(error).__name__
            )
            raise
        finally:
            Path(lock.lock_file).unlink(missing_ok=True)


def close_owned(owner: str, status: str, error: str = "", model: str | None = None) -> None:
    for run in find_runs(model, {"owner": owner}, running=True):
        run.close(status, error)


def close_abandoned() -> None:
    """Close the runs of processes on this machine that were killed outright."""
    for path in Path(local_lock(LOCAL).lock_file).parent.glob(f"{LOCAL}*.lock"):
        try:
            with local_lock(path.stem).acquire(blocking=False):
                close_owned(path.stem, "KILLED")
                path.unlink(missing_ok=True)
        except Timeout:
            continue
