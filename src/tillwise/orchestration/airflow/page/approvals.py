"""The approvals that wait in Airflow. The page answers them through Airflow, whose task then promotes."""

from dataclasses import dataclass

from fastapi import HTTPException

from tillwise.orchestration.airflow.page.access import Visitor

_PAGE = 100


@dataclass(frozen=True)
class Approval:
    dag_id: str
    run_id: str
    task_id: str
    subject: str
    body: str  # Markdown

    @property
    def model(self) -> str:
        """The shop's DAG has a task for each model. A model's own DAG has one, `approve`."""
        return self.task_id.partition("approve_")[2] or self.dag_id.removesuffix("_train")


def waiting(visitor: Visitor, dag_id: str = "~", run_id: str = "~") -> list[Approval]:
    """List those that the visitor may see, newest first. `~` means any."""
    path = ("dags", dag_id, "dagRuns", run_id, "hitlDetails")
    wanted = {"response_received": False, "state": "awaiting_input", "order_by": "-created_at"}
    found: list[Approval] = []
    while True:
        try:
            listed = visitor.call("GET", *path, **wanted, limit=_PAGE, offset=len(found))
        except HTTPException as error:
            if error.status_code != 403:
                raise
            return []
        for each in listed["hitl_details"]:
            task = each["task_instance"]
            place = task["dag_id"], task["dag_run_id"], task["task_id"]
            found.append(Approval(*place, each["subject"], each["body"] or ""))
        if not listed["hitl_details"] or len(found) >= listed["total_entries"]:
            return found


def answer(visitor: Visitor, dag_id: str, run_id: str, task_id: str, option: str) -> None:
    path = ("dags", dag_id, "dagRuns", run_id, "taskInstances", task_id, -1, "hitlDetails")
    visitor.call("PATCH", *path, body={"chosen_options": [option]})
