"""Trains with no tracking, after a champion that is given and not looked up in the registry."""

import tempfile
from dataclasses import replace
from pathlib import Path

from tillwise.models.contract import Callbacks, Model
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.config.request import TrainRequest
from tillwise.pipeline.job import Job
from tillwise.pipeline.runner import prepare
from tillwise.pipeline.training import steps
from tillwise.pipeline.training.bundle import JOB, draft_bundle
from tillwise.progress import Progress


class _Successor(Job):
    _champion: Model

    def callbacks(self, progress: Progress) -> Callbacks:
        return replace(super().callbacks(progress), champion=lambda: self._champion)


def fit_after(champion: Model, request: TrainRequest, out: Path, progress: Progress, evaluated: bool) -> None:
    """Write the bundle that `runner.fit` would, with `champion` shown to the trainer."""
    with draft_bundle(out) as draft, tempfile.TemporaryDirectory() as scratch:
        job = _Successor(**prepare(request, ArtifactStore(scratch), progress).model_dump())
        job._champion = champion
        if evaluated:
            for case in range(len(steps.train(job, progress).study_cases)):
                steps.study(job, case)
            steps.evaluate(job, progress)
            job.store.copy(job.entry("bundle"), draft)
        else:
            steps.train_on_all(job, progress, draft / "model")
            (draft / JOB).write_text(job.model_dump_json(), encoding="utf-8")
        job.store.copy(job.features_entry, draft / "features")
