"""`MODEL_train`: extract → features → sweep → train → evaluate → register → approve."""

import os
from typing import Any

from airflow.sdk import DAG, Context, TriggerRule, chain

from tillwise.data.options import ReadOptions
from tillwise.models.spec import Spec
from tillwise.orchestration.airflow import form
from tillwise.orchestration.airflow.approval import approval_tasks
from tillwise.orchestration.airflow.ending import close_run, owner
from tillwise.orchestration.airflow.step import (
    LinkedStep,
    Step,
    fail,
    job_of,
    log,
    new_dag,
    progress,
    publish_links,
)
from tillwise.pipeline.config.folders import Config
from tillwise.pipeline.config.options import RunOptions
from tillwise.pipeline.config.request import train_request


def training_dag(model: str, config: Config) -> DAG:
    spec = config.spec
    trials = spec.trials if config.trials is None else config.trials
    sample_help = "true ignores config.yaml. With no source at all, the sample shop is used anyway."
    params = {
        **form.data_fields(spec.tables, config.inputs),
        "trials": form.trials_field(f"Empty means {trials}."),
        **form.setting_fields(spec.settings, "Model settings", config.settings),
        **form.setting_fields(ReadOptions, "Reading files", config.settings),
        **form.setting_fields(RunOptions, "Gate and promotion", config.settings),
        "sample_shop": form.switch("sample_shop", sample_help, "Gate and promotion"),
    }
    heavy = heavy_queue(spec)
    heavy_features = heavy if "device" in spec.data_settings.model_fields else {}
    linked: dict[str, Any] = {"links_from": "extract"}
    tags = {"train", model}
    with new_dag(f"{model}_train", spec.question, params, schedule=config.schedule, tags=tags) as dag:
        steps: list[Any] = [
            LinkedStep(task_id="extract", work=_extract, **linked),
            LinkedStep(task_id="features", work=_features, **linked, **heavy_features),
        ]
        if (shares := _sweep_shares()) == 1:
            steps.append(LinkedStep(task_id="sweep", work=_sweep, **linked, **heavy))
        else:
            for position, objective in enumerate(spec.objectives):
                name = f"sweep_{objective.metric}" if position else "sweep"
                steps.append(
                    Step.partial(task_id=name, work=_sweep_share, **heavy).expand(case=list(range(shares)))
                )
        steps.append(train := LinkedStep(task_id="train", work=_train, **linked, **heavy))
        if spec.has_study:
            steps.append(Step.partial(task_id="study", work=_study, **heavy).expand(case=train.output))
        # A study with no cases is skipped, which must not skip what follows.
        rule = TriggerRule.NONE_FAILED_MIN_ONE_SUCCESS
        steps.append(
            evaluate := LinkedStep(task_id="evaluate", work=_evaluate, trigger_rule=rule, **linked, **heavy)
        )
        steps.append(LinkedStep(task_id="register", work=_register, **linked, **heavy))
        train >> evaluate
        chain(*steps, approval_tasks(model, "register", **linked), close_run())
    return dag


def heavy_queue(spec: Spec) -> dict[str, Any]:
    """Give the keyword that sends a step to the GPU workers, if there are any and the model can use them."""
    queue = os.environ.get("TILLWISE_GPU_QUEUE") if "device" in spec.settings.model_fields else None
    return {"queue": queue} if queue else {}


def _sweep_shares() -> int:
    return int(os.environ.get("TILLWISE_SWEEP_SHARES") or 1)


def _extract(context: Context) -> str:
    overrides, own = form.read_form(context, ["trials", "sample_shop"])
    model = context["dag"].dag_id.removesuffix("_train")
    request = train_request(model, overrides, own["trials"], sample=own["sample_shop"] in (True, "true"))
    form.open_connections(request.overrides.addresses.values())
    from tillwise.pipeline.artifacts import ArtifactStore
    from tillwise.pipeline.job import Job
    from tillwise.pipeline.locks import STORE, shared
    from tillwise.pipeline.runs import start
    from tillwise.pipeline.training.extract import extract

    store = ArtifactStore()
    with shared(STORE):
        job = start(Job.of(request, extract(request, store, progress()), store), owner(context))
    for name, table in job.tables.items():
        log.info("%s: %s rows from %s%s", name, table.rows, table.source, ", unchanged" * table.reused)
    publish_links(context, job.run.url, job.run.report_url)
    return job.uri


def _features(context: Context) -> None:
    from tillwise.pipeline.training.steps import build_features

    build_features(job_of(context), progress())


def _sweep(context: Context) -> None:
    from tillwise.pipeline.runner import sweep_all

    sweep_all(job_of(context), progress())


def _sweep_share(context: Context) -> None:
    from tillwise.pipeline.training.sweep import sweep

    job, task = job_of(context), context["ti"]
    objectives = {f"sweep_{objective.metric}": objective for objective in job.spec.objectives}
    objective = objectives.get(task.task_id, job.spec.objectives[0])
    sweep(job, objective, progress(), task.map_index or 0, _sweep_shares())


def _train(context: Context) -> list[int]:
    from tillwise.pipeline.training.steps import train

    return list(range(len(train(job_of(context), progress()).study_cases)))


def _study(context: Context) -> None:
    from tillwise.pipeline.training.steps import study

    study(job_of(context), context["ti"].map_index or 0)


def _evaluate(context: Context) -> None:
    from tillwise.pipeline.training.steps import evaluate

    evaluate(job_of(context), progress())


def _register(context: Context) -> dict[str, Any]:
    from tillwise.pipeline.promotion.register import register

    registered = register(job := job_of(context), progress())
    if not registered.version.passed:
        fail(context, f"{registered.standing} {registered.version.reasons}")
    log.info("%s", registered.standing)
    return {
        "job": job.uri,
        "version": registered.version.number,
        "awaits_approval": registered.awaits_approval,
    }
