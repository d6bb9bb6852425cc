"""The operator that runs one pipeline step, with links to what it made, and that stops when it is told to."""

import logging
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NoReturn

from airflow.sdk import DAG, BaseOperator, BaseOperatorLink, Context, Param, get_current_context
from airflow.sdk.definitions.param import ParamsDict
from airflow.sdk.exceptions import AirflowFailException
from airflow.sdk.execution_time.comms import CommsDecoder
from airflow.sdk.execution_time.xcom import XCom

from tillwise.errors import InputError
from tillwise.orchestration.airflow.advice import for_the_form
from tillwise.orchestration.airflow.ending import ERROR, close_if_last, task_states
from tillwise.progress import ProgressLines

if TYPE_CHECKING:
    from tillwise.pipeline.job import Job

log = logging.getLogger("airflow.task")
# The first retry soon takes up a killed task. The second waits a minute or two, as for a database's restart.
_RETRIES = {
    "retries": 2,
    "retry_delay": timedelta(seconds=6),
    "retry_exponential_backoff": 10.0,
    "max_retry_delay": timedelta(minutes=2),
}
_STOPPED = "This task was told to stop."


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
        self._closing = False

    def execute(self, context: Context) -> Any:
        try:
            return self.work(context)
        except InputError as error:
            fail(context, str(error))
        finally:
            self._closing = True
            close_if_last(context)

    def on_kill(self) -> None:
        """Stop at once. On SIGTERM Airflow only calls this, and would let the work go on for 5 s."""
        if self._closing:
            return
        # Not in the middle of a request to Airflow, or the next request would get this one's answer.
        if any(frame.f_code is CommsDecoder.send.__code__ for frame, _ in traceback.walk_stack(None)):
            threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM]).start()
            return
        raise SystemExit(_STOPPED)


class LinkedStep(Step):
    """Shows the links that the task `links_from` published."""

    operator_extra_links = (RunLink(), ReportLink())

    def __init__(self, *, links_from: str, **others: Any) -> None:
        super().__init__(**others)
        self.links_from = links_from


def fail(context: Context, why: str) -> NoReturn:
    """Fail the task for a reason that no retry would mend."""
    why = for_the_form(why)
    log.error("%s", why)
    context["ti"].xcom_push(ERROR, why)
    raise AirflowFailException(why) from None


def publish_links(context: Context, run_url: str, report_url: str | None = None) -> None:
    context["ti"].xcom_push(RunLink.name, run_url)
    context["ti"].xcom_push(ReportLink.name, report_url)


@contextmanager
def new_dag(dag_id: str, description: str, fields: dict[str, Param], **others: Any) -> Iterator[DAG]:
    """Open a DAG for its tasks, and then give it the fields of its form.

    A task would take a copy of them, and validating the copies would be most of the work of parsing.
    """
    with DAG(
        dag_id,
        description=description,
        catchup=False,
        max_active_runs=1000,  # runs that wait for approval must not hold up later ones
        default_args={"owner": "tillwise", **_RETRIES},
        **others,
    ) as dag:
        yield dag
    dag.params = ParamsDict(fields)


def job_of(context: Context) -> "Job":
    from tillwise.pipeline.job import Job

    job = Job.load(context["ti"].xcom_pull("extract"))
    if job.run.status == "FAILED":  # and someone has cleared the task
        job.run.reopen({})
    return job


def progress() -> ProgressLines:
    return ProgressLines(_go_on)


def _go_on(line: str) -> None:
    """Log the next piece of work, unless the task was stopped: SIGTERM comes only with the next heartbeat."""
    context = get_current_context()
    if task_states(context).get(context["ti"].task_id, "running") != "running":
        raise SystemExit(_STOPPED)
    log.info("%s", line)
