"""Every DAG, built from the model folders."""

from collections.abc import Iterator

from airflow.sdk import DAG, Context, get_parsing_context
from airflow.sdk.exceptions import AirflowTimetableInvalid

from tillwise.errors import InputError
from tillwise.orchestration.graph_dag import GRAPH_DAG, graph_dag
from tillwise.orchestration.scoring_dag import scoring_dag
from tillwise.orchestration.step import Step, new_dag
from tillwise.orchestration.training_dag import training_dag
from tillwise.pipeline.config import load_config, model_names
from tillwise.provenance import digest


def all_dags() -> Iterator[DAG]:
    wanted = get_parsing_context().dag_id  # a task needs only its own
    for model in model_names():
        if wanted in (None, f"{model}_train", f"{model}_score"):
            yield from _model_dags(model)
    if wanted in (None, GRAPH_DAG):
        yield graph_dag()


def _model_dags(model: str) -> list[DAG]:
    """One folder's mistake must not take the others' DAGs away, as an import error would."""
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
        with new_dag(f"{name}_train", f"Mend {model}/config.yaml. {error}"[:1000], tags={"broken"}) as dag:
            Step(task_id="check_config", work=_explain)
        return [dag]
    return dags


def _explain(context: Context) -> None:
    raise InputError(context["dag"].description)
