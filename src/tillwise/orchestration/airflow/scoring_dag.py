"""`MODEL_score`: score with the champion, watch for drift, and retrain if asked to."""

from dataclasses import replace
from typing import Any

from airflow.providers.standard.operators.trigger_dagrun import TriggerDagRunOperator
from airflow.sdk import DAG, Context
from airflow.sdk.exceptions import AirflowFailException, AirflowSkipException

from tillwise.data.options import ReadOptions
from tillwise.errors import InputError
from tillwise.orchestration.airflow import form
from tillwise.orchestration.airflow.ending import close_run, owner
from tillwise.orchestration.airflow.page.addresses import run_url
from tillwise.orchestration.airflow.step import (
    LinkedStep,
    RunLink,
    Step,
    log,
    new_dag,
    progress,
    publish_links,
)
from tillwise.pipeline.config.folders import Config, load_config
from tillwise.pipeline.config.options import MonitorOptions
from tillwise.pipeline.config.request import score_request


class ScoresLink(RunLink):
    name = "Download the scores"


class _ScoreStep(LinkedStep):
    operator_extra_links = (RunLink(), ScoresLink())  # type: ignore[assignment]


def scoring_dag(model: str, config: Config) -> DAG:
    tables = {table.name: table for task in reversed(config.spec.tasks) for table in task.tables}
    out_help = "A .parquet, .csv or .xlsx file, or a SQL table. Empty means config.yaml's, or the workspace."
    params = {
        **form.data_fields(reversed(tables.values()), config.score.inputs),
        "out": form.field("out", out_help, ["string"], form.DATA_SECTION),
        "version": form.field("version", "Empty means the champion.", ["integer"], form.DATA_SECTION),
        **form.setting_fields(config.spec.scoring_settings, form.DATA_SECTION, config.settings, trained=True),
        **form.setting_fields(ReadOptions, "Reading files", config.settings),
        **form.setting_fields(MonitorOptions, "Watching", config.settings),
    }
    description = f"Scores tables with the champion of {model}. The tables given choose the task."
    schedule, tags = config.score.schedule, {"score", model}
    with new_dag(f"{model}_score", description, params, schedule=schedule, tags=tags) as dag:
        score = _ScoreStep(task_id="score", work=_score, links_from="score")
        score >> TriggerDagRunOperator(
            task_id="retrain", trigger_dag_id=f"{model}_train", pre_execute=_only_on_drift
        )
        # As a teardown, it can turn red and leave the run a success: the scores were written all the same.
        score >> Step(task_id="check_drift", work=_show_drift, retries=0).as_teardown()
        score >> close_run()
    return dag


def _model(context: Context) -> str:
    return context["dag"].dag_id.removesuffix("_score")


def _score(context: Context) -> dict[str, Any]:
    overrides, own = form.read_form(context, ["out", "version"])
    request = score_request(_model(context), overrides, own["out"], own["version"])
    form.open_connections([*request.overrides.addresses.values(), *filter(None, [request.out])])
    from tillwise.pipeline.runs import close_owned
    from tillwise.pipeline.scoring.score import score_tables

    close_owned(owner(context), "KILLED")  # left by an earlier try
    page_url = run_url(context["dag"].dag_id, context["run_id"])
    scored = score_tables(replace(request, unattended=True), owner(context), progress(), page_url)
    for line in scored.lines():
        (log.warning if line in scored.findings.warnings else log.info)("%s", line)
    context["ti"].xcom_push(ScoresLink.name, page_url)
    publish_links(context, scored.run.url)
    return {
        "out": scored.out,
        "rows": scored.rows,
        "version": scored.version,
        "retrain": scored.findings.retrain,
        "drift": scored.findings.alarms,
        "unchecked": scored.findings.unchecked,
    }


def _show_drift(context: Context) -> None:
    """Colour the task by what was found: red for drift, skipped if it could not be looked for."""
    if not (scored := context["ti"].xcom_pull("score")):
        raise AirflowSkipException("Nothing was scored.")
    if scored["drift"]:
        raise InputError(" ".join(["The scores were written, but the rows have drifted.", *scored["drift"]]))
    if scored["unchecked"]:
        log.warning("%s", scored["unchecked"])
        raise AirflowSkipException(scored["unchecked"])
    log.info("No column has drifted.")


def _only_on_drift(context: Context) -> None:
    if not context["ti"].xcom_pull("score")["retrain"]:
        raise AirflowSkipException("No drift, or drift_retrain is off.")
    if not load_config(_model(context)).inputs:
        raise AirflowFailException("The inputs have drifted, but config.yaml has no `inputs` to retrain on.")
