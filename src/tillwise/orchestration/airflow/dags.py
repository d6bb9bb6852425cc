"""Builds every DAG: two for each model folder, `shop_train` and `merchant_graph_build`."""

from collections.abc import Iterator
from contextlib import suppress

from airflow.sdk import DAG, Context, get_parsing_context
from airflow.sdk.exceptions import AirflowTimetableInvalid

from tillwise.data.options import ReadOptions
from tillwise.errors import InputError
from tillwise.knowledge.schema import TABLES, GraphSettings
from tillwise.orchestration.airflow import form
from tillwise.orchestration.airflow.scoring_dag import scoring_dag
from tillwise.orchestration.airflow.shop_dag import SHOP_DAG, shop_dag
from tillwise.orchestration.airflow.step import Step, log, new_dag, progress
from tillwise.orchestration.airflow.training_dag import training_dag
from tillwise.pipeline.config.folders import load_config, model_names
from tillwise.pipeline.config.shop import has_shop
from tillwise.provenance import digest

GRAPH_DAG = "merchant_graph_build"


def all_dags() -> Iterator[DAG]:
    wanted = get_parsing_context().dag_id  # a task needs only its own
    for model in model_names():
        if wanted in (None, f"{model}_train", f"{model}_score"):
            yield from _model_dags(model)
    if wanted in (None, SHOP_DAG) and has_shop():
        with suppress(InputError):  # a broken folder has its own DAG to say so
            yield shop_dag()
    if wanted in (None, GRAPH_DAG):
        yield graph_dag()


def _model_dags(model: str) -> list[DAG]:
    """Build a model's two DAGs, or one that says what is wrong with its folder.

    One folder's mistake must not take the others' DAGs away, as an import error would.
    """
    try:
        config = load_config(model)
        dags = [training_dag(model, config), scoring_dag(model, config)]
        for dag in dags:
            dag.validate()
    except (InputError, AirflowTimetableInvalid) as error:
        name = (
            model
            if model.isascii() and model.replace("-", "_").isidentifier()
            else f"folder_{digest(model)[:6]}"
        )
        description = f"Mend {model}/config.yaml. {error}"[:1000]
        with new_dag(f"{name}_train", description, {}, tags={"broken"}) as dag:
            Step(task_id="check_config", work=_explain)
        return [dag]
    return dags


def _explain(context: Context) -> None:
    raise InputError(context["dag"].description)


def graph_dag() -> DAG:
    out_help = "A folder or S3 URL for the triples, the merges and the report. Empty means the workspace."
    params = {
        **form.data_fields(TABLES, {}),
        "out": form.field("out", out_help, ["string"], form.DATA_SECTION),
        **form.setting_fields(GraphSettings, "Graph", {}),
        **form.setting_fields(ReadOptions, "Reading files", {}),
    }
    description = "Builds the merchant knowledge graph. With no table given, it uses the sample shop."
    with new_dag(GRAPH_DAG, description, params, tags={"graph"}) as dag:
        Step(task_id="extract", work=_extract_graph) >> Step(task_id="build", work=_build_graph)
    return dag


def _extract_graph(context: Context) -> str:
    overrides, own = form.read_form(context, ["out"])
    form.open_connections(overrides.addresses.values())
    from tillwise.pipeline.graph import queue_graph

    return queue_graph(overrides, own["out"], progress())


def _build_graph(context: Context) -> str:
    from tillwise.pipeline.graph import GraphJob, publish_graph

    job = GraphJob.load(context["ti"].xcom_pull("extract"))
    for line in publish_graph(job, progress()):
        log.info("%s", line)
    return job.out
