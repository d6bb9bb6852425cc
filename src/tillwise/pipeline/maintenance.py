"""Looks after a workspace: tells what its registry holds, and frees old intermediates."""

import time
from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from tillwise.pipeline import uploads
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.graph import queued_entries
from tillwise.pipeline.job import Job
from tillwise.pipeline.locks import STORE, exclusive, if_free
from tillwise.pipeline.promotion.aliases import note_moves
from tillwise.pipeline.runs import close_abandoned
from tillwise.pipeline.scoring import results
from tillwise.tracking.registry import CHALLENGER, CHAMPION, Registry, Version
from tillwise.tracking.runs import find_runs
from tillwise.workspace import using_reserve

SHELVES = ("tables", "features", "jobs", uploads.SHELF)
# Scores wait for their outcomes, which can take a season to arrive.
SCORES_KEPT_DAYS = 90
DRAFTS_KEPT_DAYS = 7  # a younger one may belong to a step that is still at work
CLAIMS_KEPT_DAYS = 30  # a DAG run that is deleted while queued never releases its upload


def status(models: list[str]) -> dict[str, dict[str, Any]]:
    close_abandoned()
    return {name: model_status(Registry(name)) | {"damaged": _damaged(Registry(name))} for name in models}


def model_status(registry: Registry) -> dict[str, Any]:
    """Tell what the registry says of a model, without opening any version's files."""
    note_moves(registry)
    aliases, versions = registry.aliases(), registry.versions()
    return {
        "champion": aliases.get(CHAMPION),
        "challenger": aliases.get(CHALLENGER),
        "versions": [version.number for version in versions],
        "details": {str(version.number): _details(version) for version in versions},
        "history": [asdict(event) for event in registry.events()],
    }


def _damaged(registry: Registry) -> dict[str, str]:
    aliased = map(registry.version, sorted(set(registry.aliases().values())))
    return {str(v.number): why for v in aliased if (why := registry.damage(v, download=False))}


def _details(version: Version) -> dict[str, Any]:
    return {
        "created": datetime.fromtimestamp(version.created, UTC).isoformat(timespec="seconds"),
        "synthetic": version.synthetic,
        "gate": "passed" if version.passed else "failed",
        "reasons": version.reasons,
        "held": version.held,
        "failed_tasks": list(version.failed_tasks),
        "metrics": version.metrics,
        "run_id": version.run_id,
    }


def clean(days: float) -> tuple[int, int, bool]:
    """Remove what has not been used for `days`.

    Returns how many entries went, their bytes, and whether a run that is starting held some back.
    """
    with using_reserve(), exclusive("clean"), if_free(STORE) as free:
        return *_remove_old(days, SHELVES if free else ()), not free


def _remove_old(days: float, shelves: tuple[str, ...]) -> tuple[int, int]:
    store, now = ArtifactStore(), time.time()
    close_abandoned()
    claims = [name for name in store.names(uploads.SHELF) if name.startswith(uploads.CLAIM)]
    claims = [name for name in claims if store.last_used(name) > now - max(days, CLAIMS_KEPT_DAYS) * 86400]
    running = find_runs(None, {"role": "model"}, running=True)
    needed = {name for run in running for name in _needed_by(run.id, store)}
    needed |= {*claims, *(uploads.claimed(store, claim) for claim in claims if store.has(claim))}
    ages = dict.fromkeys(shelves, days) | {
        "scores": max(days, SCORES_KEPT_DAYS),
        results.SHELF: max(days, SCORES_KEPT_DAYS),
        "drafts": max(days, DRAFTS_KEPT_DAYS),
    }
    needed |= queued_entries(store)
    old = [
        name
        for shelf, age in ages.items()
        for name in store.names(shelf)
        if name not in needed and store.last_used(name) < now - age * 86400
    ]
    return len(old), sum(store.remove(name) for name in old)


def _needed_by(run_id: str, store: ArtifactStore) -> list[str]:
    if not store.has(f"jobs/{run_id}/job"):
        return [f"jobs/{run_id}"]
    job = Job.load(f"{store.uri}/jobs/{run_id}")
    return [f"jobs/{run_id}", job.features_entry, *(table.entry for table in job.tables.values())]
