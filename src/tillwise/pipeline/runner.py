"""Chains the steps in one process, for the CLI and the Python API.

Tracking and the sweep are imported where they are used, because `fit` runs without MLflow and Optuna.
"""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tillwise.data.frames import Remarks
from tillwise.errors import InputError
from tillwise.files import write_files
from tillwise.models.contract import Model
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.config.folders import load_config
from tillwise.pipeline.config.options import RunOptions
from tillwise.pipeline.config.request import TrainRequest
from tillwise.pipeline.job import Job
from tillwise.pipeline.overwrite import protect_all_inputs, protect_inputs
from tillwise.pipeline.training.bundle import (
    CONTENTS,
    JOB,
    RECORD,
    RESULTS,
    check_whole,
    draft_bundle,
    is_evaluated,
    load_job,
    read_bundle,
)
from tillwise.pipeline.training.extract import extract
from tillwise.pipeline.training.steps import build_features, evaluate, study, train, train_on_all
from tillwise.pipeline.training.workbook import own_workbook
from tillwise.progress import Progress
from tillwise.provenance import digest

if TYPE_CHECKING:
    from tillwise.pipeline.promotion.register import Registered


def prepare(request: TrainRequest, store: ArtifactStore, progress: Progress) -> Job:
    job = Job.of(request, extract(request, store, progress), store)
    build_features(job, progress)
    return job


def run(
    request: TrainRequest, out: Path | None, progress: Progress, owner: str | None = None
) -> "Registered":
    """Train and register. `owner` names a DAG run or a process that closes what is left open."""
    from tillwise.pipeline.locks import STORE, shared

    if out:
        protect_all_inputs(_within(out, RESULTS), request.overrides.addresses.values())
    with ExitStack() as whole_run:
        with shared(STORE):
            job = prepare(request, ArtifactStore(), progress)
            from tillwise.pipeline.promotion.register import register
            from tillwise.pipeline.runs import start, this_process

            job = start(job, owner or whole_run.enter_context(this_process()))
        sweep_all(job, progress)
        _train_and_evaluate(job, progress)
        return register(job, progress, out)


def sweep_all(job: Job, progress: Progress) -> None:
    if job.trials:
        from tillwise.pipeline.training.sweep import sweep

        for objective in job.spec.objectives:
            sweep(job, objective, progress)


def check(request: TrainRequest, progress: Progress) -> tuple[Job, Remarks]:
    with _scratch_store() as store:
        job = prepare(request, store, progress)
        return job, job.dataset.remarks


def fit(
    request: TrainRequest,
    out: Path,
    progress: Progress,
    evaluated: bool = True,
    champion: Model | None = None,
) -> None:
    """Train with no tracking, and write a bundle to `out`. `champion` stands in for a registered one."""
    protect_inputs(_within(out, CONTENTS), request.overrides.addresses.values())
    with draft_bundle(out) as draft, _scratch_store() as store:
        job = prepare(request, store, progress).following(champion)
        if evaluated:
            _train_and_evaluate(job, progress)
            store.copy(job.entry("bundle"), draft)
        else:
            train_on_all(job, progress, draft / "model")
            (draft / JOB).write_text(job.model_dump_json(), encoding="utf-8")
        store.copy(job.features_entry, draft / "features")  # on which the gate fits the champion's settings


def register_bundle(bundle: Path, progress: Progress, model: str | None = None) -> "Registered":
    """Put a bundle through the gate. One that was only fitted is first evaluated on its own dataset."""
    job, store = load_job(bundle), ArtifactStore()
    config = load_config(model := model or job.model)
    if config.kind != job.kind:
        raise InputError(f"{bundle} holds a {job.kind}, but {model} is another kind here.")
    check_whole(bundle, job)
    from tillwise.pipeline.locks import STORE, shared
    from tillwise.pipeline.promotion.register import register
    from tillwise.pipeline.runs import start, this_process

    # What serves here is for this machine's config.yaml to say.
    rules = {key: value for key, value in config.settings.items() if key in RunOptions.model_fields}
    job = job.model_copy(update={"model": model, "store_uri": store.uri, "given": job.given | rules})
    key = digest((bundle / (RECORD if is_evaluated(bundle) else JOB)).read_text(encoding="utf-8"))
    with this_process() as owner:
        with shared(STORE):
            job = start(job, owner, key)
        store.make(job.features_entry, partial(_copy_into, bundle / "features"))
        if is_evaluated(bundle):
            store.make(job.entry("bundle"), partial(write_files, read_bundle(bundle)))
        else:
            _train_and_evaluate(job, progress, fitted=bundle / "model")
        return register(job, progress)


def _within(folder: Path, names: tuple[str, ...]) -> list[str]:
    """List what a run would replace in `folder`."""
    workbook = own_workbook(folder)
    return [str(folder.absolute() / name) for name in (*names, *([workbook.name] if workbook else []))]


def _copy_into(source: Path, folder: Path) -> None:
    shutil.copytree(source, folder, dirs_exist_ok=True)


def _train_and_evaluate(job: Job, progress: Progress, fitted: Path | None = None) -> None:
    cases = len(train(job, progress, fitted).study_cases)
    for case in range(cases):
        progress("Running the study", case, cases)
        study(job, case)
    evaluate(job, progress)


@contextmanager
def _scratch_store() -> Iterator[ArtifactStore]:
    with tempfile.TemporaryDirectory() as folder:
        yield ArtifactStore(folder)
