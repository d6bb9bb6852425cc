"""`shop_train`: one export of order lines trains three models, and one page links to their reports."""

from typing import Any

from airflow.sdk import DAG, Context, TriggerRule, chain

from tillwise.data.ledger.schema import LedgerSettings
from tillwise.data.options import ReadOptions
from tillwise.orchestration.airflow import form
from tillwise.orchestration.airflow.advice import for_the_form
from tillwise.orchestration.airflow.approval import approval_tasks
from tillwise.orchestration.airflow.ending import ERROR, close_run, owner
from tillwise.orchestration.airflow.step import LinkedStep, fail, log, new_dag, progress, publish_links
from tillwise.orchestration.airflow.training_dag import heavy_queue
from tillwise.pipeline.config.folders import load_config
from tillwise.pipeline.config.options import RunOptions
from tillwise.pipeline.config.shop import MODELS, QUESTION, SHOP, shop_requests, tables_of

SHOP_DAG = f"{SHOP}_train"
_OUTCOME = "outcome"  # an XCom, because a task that fails returns nothing


def shop_dag() -> DAG:
    tables = {table.name: table for model in reversed(MODELS) for table in tables_of(model)}
    params = {
        **form.data_fields(tables.values(), {}),
        "trials": form.trials_field("Empty means each model's own number."),
    }
    for model in MODELS:
        config = load_config(model)
        params |= form.setting_fields(config.spec.settings, config.spec.title, config.settings)
    params |= form.setting_fields(LedgerSettings, "Reading files", {})
    params |= form.setting_fields(ReadOptions, "Reading files", {})
    params |= form.setting_fields(RunOptions, "Gate and promotion", {})
    with new_dag(SHOP_DAG, QUESTION, params, tags={"train", SHOP}) as dag:
        summary = LinkedStep(
            task_id="summary", work=_summary, links_from="summary", trigger_rule=TriggerRule.ALL_DONE
        )
        summary >> (end := close_run())
        for model in MODELS:
            queue = heavy_queue(load_config(model).spec)
            train = LinkedStep(task_id=model, work=_train, links_from=model, **queue)
            train >> summary
            chain(train, approval_tasks(model, model, links_from=model, suffix=f"_{model}"), end)
    return dag


def _train(context: Context) -> dict[str, Any]:
    overrides, own = form.read_form(context, ["trials"])
    request = shop_requests(overrides, own["trials"])[MODELS.index(context["ti"].task_id)]
    form.open_connections(request.overrides.addresses.values())
    from tillwise.pipeline import shop
    from tillwise.pipeline.job import Job
    from tillwise.tracking.registry import Registry

    outcome = shop.train(request, owner(context), progress())
    outcome.lines = list(map(for_the_form, outcome.lines))
    context["ti"].xcom_push(_OUTCOME, outcome.model_dump())
    if outcome.job:
        publish_links(context, Job.load(outcome.job).run.url, outcome.report_url)
    if not (outcome.version and Registry(outcome.model).version(outcome.version).passed):
        fail(context, "\n".join(outcome.lines))
    for line in outcome.lines:
        log.info("%s", line)
    return outcome.model_dump()


def _summary(context: Context) -> str:
    from tillwise.pipeline import shop

    outcomes = []
    for model in MODELS:
        why = context["ti"].xcom_pull(model, key=ERROR) or f"The log of the task {model} says why."
        broken = {
            "model": model,
            "title": load_config(model).spec.title,
            "lines": ["It was not trained.", why],
        }
        outcomes.append(shop.Outcome(**context["ti"].xcom_pull(model, key=_OUTCOME) or broken))
    run = shop.publish(outcomes)
    publish_links(context, run.url, run.url)
    return run.url
