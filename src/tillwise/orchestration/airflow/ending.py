"""How a DAG run ends: green only if its work was done, and with no MLflow run left open.

Marking a run as failed skips its pending tasks, and leaves its state to the last one if that is a teardown.
Airflow counts a skipped task as a success, so the teardown `close_run` has to tell the two apart.
"""

from collections.abc import Iterable

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowFailException

from tillwise.provenance import digest

CLOSE_RUN = "close_run"
ERROR = "error"  # the XCom in which a task says why it failed
_EXCUSED = "may_be_skipped"


class _CloseRun(BaseOperator):
    def execute(self, context: Context) -> None:
        faults = _faults(context)
        _close_runs(context, faults)
        if faults:
            raise AirflowFailException("\n".join(faults))


def close_run() -> BaseOperator:
    """Make a DAG's last task. As a teardown, it runs even when someone marks the DAG run failed."""
    return _CloseRun(task_id=CLOSE_RUN).as_teardown(on_failure_fail_dagrun=True)


def close_if_last(context: Context) -> None:
    """Do the closing for a task that outlives `close_run`, as one that is stopped or cleared alone may."""
    states = task_states(context)
    states.pop(context["ti"].task_id, None)
    if states.pop(CLOSE_RUN, None) in ("running", "success", "failed") and "running" not in states.values():
        _close_runs(context, [f"The DAG run ended at the task {context['ti'].task_id}."])


def excuse(context: Context, task_ids: Iterable[str]) -> None:
    """Let these tasks be skipped without failing the run."""
    context["ti"].xcom_push(_EXCUSED, list(task_ids))


def owner(context: Context) -> str:
    return owner_of(context["dag"].dag_id, context["run_id"])


def owner_of(dag_id: str, run_id: str) -> str:
    """Name the DAG run in MLflow's tags. Its id may be a user's text, so it is hashed."""
    return "dag-" + digest(dag_id, run_id)


def task_states(context: Context) -> dict[str, str | None]:
    """Give the state of each task in this DAG run. Those of a mapped task are named TASK_INDEX."""
    ti = context["ti"]
    return dict(ti.get_task_states(ti.dag_id, run_ids=[ti.run_id])[ti.run_id])


def _faults(context: Context) -> list[str]:
    """Say what went wrong in the tasks before this one."""
    ti, dag, states = context["ti"], context["dag"], task_states(context)
    before = context["task"].get_flat_relative_ids(upstream=True)
    aside = set(dag.task_ids) - before
    undone = {
        t: state for t, state in states.items() if t not in aside and state not in ("success", "removed")
    }
    if failed := [task for task, state in undone.items() if state == "failed"]:
        unexplained = "It crashed, or someone marked it as failed."
        return [f"The task {task} failed. {ti.xcom_pull(task, key=ERROR) or unexplained}" for task in failed]
    if not undone:
        return []
    # A mapped task with no cases is skipped.
    excused = {task.task_id for task in dag.tasks if not isinstance(task, BaseOperator)}
    for task in ti.task.upstream_task_ids:
        excused.update(ti.xcom_pull(task, key=_EXCUSED) or [])
    missed = [task for task, state in undone.items() if not (state == "skipped" and task in excused)]
    advice = "To carry on, clear the run, or clear the task at which it stopped together with Downstream."
    return [f"The run was stopped, and {', '.join(sorted(missed))} did not run. {advice}"] if missed else []


def _close_runs(context: Context, faults: list[str]) -> None:
    from tillwise.pipeline.runs import close_owned
    from tillwise.pipeline.uploads import by_name, release

    release(owner(context))
    where = f"See the run {context['run_id']} of {context['dag'].dag_id} in Airflow."
    close_owned(owner(context), "FAILED", by_name(" ".join([*faults, where])))
