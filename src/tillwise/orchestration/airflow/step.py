"""The operator that runs one pipeline step, with links to what it made."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from airflow.sdk import DAG, BaseOperator, BaseOperatorLink, Context
from airflow.sdk.exceptions import AirflowFailException
from airflow.sdk.execution_time.xcom import XCom

from tillwise.errors import InputError
from tillwise.progress import ProgressLines
from tillwise.provenance import digest

if TYPE_CHECKING:
    from tillwise.pipeline.job import Job

log = logging.getLogger("airflow.task")


class _Link(BaseOperatorLink):
    def get_link(self, operator: BaseOperator, *, ti_key: Any) -> str:
        if not (source := getattr(operator, "links_from", None)):
            return ""
        return XCom.get_one(key=self.name, dag_id=ti_key.dag_id, task_id=source, run_id=ti_key.run_id) or ""


class RunLink(_Link):
    name = "MLflow run"


class ReportLink(_Link):
    name = "Report"


class Step(BaseOperator):
    """Runs `work`, which imports what it needs only then: DAG parsing stays fast, and forks stay safe."""

    def __init__(self, *, work: Callable[[Context], Any], case: int | None = None, **others: Any) -> None:
        super().__init__(**others)
        self.work = work
        self.case = case  # what a mapped step is expanded over; `work` reads it as its map index

    def execute(self, context: Context) -> Any:
        try:
            return self.work(context)
        except InputError as error:
            log.error("%s", error)
            raise AirflowFailException(str(error)) from None  # a retry would not mend it


class LinkedStep(Step):
    """Shows the links that the task `links_from` published."""

    operator_extra_links = (RunLink(), ReportLink())

    def __init__(self, *, links_from: str, **others: Any) -> None:
        super().__init__(**others)
        self.links_from = links_from


def publish_links(context: Context, run_url: str, report_url: str | None = None) -> None:
    context["ti"].xcom_push(RunLink.name, run_url)
    context["ti"].xcom_push(ReportLink.name, report_url)


def new_dag(dag_id: str, description: str, **others: Any) -> DAG:
    return DAG(
        dag_id,
        description=description,
        catchup=False,
        max_active_runs=1000,  # runs that wait for approval must not hold up later ones
        default_args={"owner": "tillwise", "retries": 2, "retry_delay": timedelta(seconds=5)},
        **others,
    )


def job_of(context: Context) -> "Job":
    from tillwise.pipeline.job import Job

    return Job.load(context["ti"].xcom_pull("extract"))


def progress() -> ProgressLines:
    return ProgressLines(log.info)


def owner(context: Context) -> str:
    return owner_of(context["dag"].dag_id, context["run_id"])


def owner_of(dag_id: str, run_id: str) -> str:
    """Name the DAG run in MLflow's tags. Its id may be a user's text, so it is hashed."""
    return "dag-" + digest(dag_id, run_id)


def close_run() -> BaseOperator:
    """Close any MLflow run left open. As a teardown, it runs even when someone marks the DAG run failed."""
    return Step(task_id="close_run", work=_close_runs).as_teardown()


def _close_runs(context: Context) -> None:
    from tillwise.pipeline.runs import close_owned
    from tillwise.pipeline.uploads import release

    release(owner(context))
    close_owned(owner(context), "FAILED", f"See the DAG run {context['run_id']} in Airflow.")
