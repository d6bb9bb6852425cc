"""Frees old intermediates. Versions, their reports and the studies live elsewhere and are never touched."""

import time

from tillwise.pipeline.job import Job
from tillwise.pipeline.runs import close_abandoned
from tillwise.pipeline.store import Store
from tillwise.tracking.runs import find_runs

SHELVES = ("tables", "features", "jobs")
# Scores wait for their outcomes, which can take a season to arrive.
SCORES_KEPT_DAYS = 90
DRAFTS_KEPT_DAYS = 7  # a younger one may belong to a step that is still at work


def clean(days: float) -> tuple[int, int]:
    """Remove what has not been used for `days`. Returns how many entries went, and their bytes."""
    store, now = Store(), time.time()
    close_abandoned()
    running = find_runs(None, {"role": "model"}, running=True)
    needed = {name for run in running for name in _needed_by(run.id, store)}
    ages = dict.fromkeys(SHELVES, days) | {
        "scores": max(days, SCORES_KEPT_DAYS),
        "drafts": max(days, DRAFTS_KEPT_DAYS),
    }
    old = [
        name
        for shelf, age in ages.items()
        for name in store.names(shelf)
        if name not in needed and store.last_used(name) < now - age * 86400
    ]
    return len(old), sum(store.remove(name) for name in old)


def _needed_by(run_id: str, store: Store) -> list[str]:
    if not store.has(f"jobs/{run_id}/job"):
        return [f"jobs/{run_id}"]
    job = Job.load(f"{store.uri}/jobs/{run_id}")
    return [f"jobs/{run_id}", job.features_entry, *(table.entry for table in job.tables.values())]
