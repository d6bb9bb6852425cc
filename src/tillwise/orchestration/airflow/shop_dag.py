"""`shop_train`: one export of order lines trains three models, and one page links to their reports."""

from typing import Any

from airflow.sdk import DAG, Context

from tillwise.data.ledger.schema import LedgerSettings
from tillwise.data.options import ReadOptions
from tillwise.orchestration.airflow import form
from tillwise.orchestration.airflow.step import (
    LinkedStep,
    close_run,
    log,
    new_dag,
    owner,
    progress,
    publish_links,
)
from tillwise.orchestration.airflow.training_dag import Approval, heavy_queue
from tillwise.pipeline.config.folders import load_config
from tillwise.pipeline.config.options import RunOptions
from tillwise.pipeline.config.shop import MODELS, QUESTION, SHOP, shop_requests, tables_of

SHOP_DAG = f"{SHOP}_train"


def shop_dag() -> DAG:
    tables = {table.name: table for model in reversed(MODELS) for table in tables_of(model)}
    trials_help = "How many settings each model tries; 0 skips the sweeps."
    params = {
        **form.data_fields(tables.values(), {}),
        "trials": form.field("trials", trials_help, ["integer"], form.DATA_SECTION, minimum=0),
    }
    for model in MODELS:
        config = load_config(model)
        params |= form.setting_fields(config.spec.settings, config.spec.title, config.settings)
    params |= form.setting_fields(LedgerSettings, "Reading files", {})
    params |= form.setting_fields(ReadOptions, "Reading files", {})
    params |= form.setting_fields(RunOptions, "Gate and promotion", {})
    with new_dag(SHOP_DAG, QUESTION, params=params, tags={"train", SHOP}) as dag:
        summary = LinkedStep(task_id="summary", work=_summary, links_from="summary")
        for model in MODELS:
            queue = heavy_queue(load_config(model).spec)
            train = LinkedStep(task_id=model, work=_train, links_from=model, **queue)
            train >> [
                summary,
                Approval(task_id=f"approve_{model}", model=model, links_from=model, registered_by=model),
            ]
        summary >> close_run()
    return dag


def _train(context: Context) -> dict[str, Any]:
    overrides, own = form.read_form(context, ["trials"])
    request = shop_requests(overrides, own["trials"])[MODELS.index(context["ti"].task_id)]
    form.open_connections(request.overrides.addresses.values())
    from tillwise.pipeline import shop
    from tillwise.pipeline.job import Job

    outcome = shop.train(request, owner(context), progress())
    for line in outcome.lines:
        log.info("%s", line)
    if outcome.job:
        publish_links(context, Job.load(outcome.job).run.url, outcome.report_url)
    return outcome.model_dump()


def _summary(context: Context) -> str:
    from tillwise.pipeline import shop

    run = shop.publish([shop.Outcome(**context["ti"].xcom_pull(model)) for model in MODELS])
    publish_links(context, run.url, run.url)
    return run.url
