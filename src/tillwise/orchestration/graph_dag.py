"""`merchant_graph_build`: read the tables, then build and publish the merchant graph."""

from airflow.sdk import DAG, Context

from tillwise.data.options import ReadOptions
from tillwise.knowledge.inputs import TABLES, GraphSettings
from tillwise.orchestration import form
from tillwise.orchestration.step import Step, log, new_dag, progress

GRAPH_DAG = "merchant_graph_build"


def graph_dag() -> DAG:
    out_help = "A folder or S3 URL for the triples, the merges and the report. Empty means the workspace."
    params = {
        **form.data_fields(TABLES, {}),
        "out": form.field("out", out_help, ["string"], form.DATA_SECTION),
        **form.setting_fields(GraphSettings, "Graph", {}),
        **form.setting_fields(ReadOptions, "Reading files", {}),
    }
    description = "Builds the merchant knowledge graph. With no table given, it uses the sample shop."
    with new_dag(GRAPH_DAG, description, params=params, tags={"graph"}) as dag:
        Step(task_id="extract", work=_extract) >> Step(task_id="build", work=_build)
    return dag


def _extract(context: Context) -> str:
    given, own = form.read_form(context, ["out"])
    form.open_connections(given.inputs.values())
    from tillwise.pipeline.graph import extract_graph

    return extract_graph(given, own["out"], progress()).save()


def _build(context: Context) -> str:
    from tillwise.pipeline.graph import GraphJob, publish_graph

    job = GraphJob.load(context["ti"].xcom_pull("extract"))
    for line in publish_graph(job, progress()):
        log.info("%s", line)
    return job.out
