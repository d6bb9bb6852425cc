"""DAG runs: the latest ones, one followed to its end, and its scores as a download."""

import asyncio
from dataclasses import dataclass
from typing import Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse

from tillwise.errors import InputError
from tillwise.orchestration.airflow.ending import ERROR, owner_of
from tillwise.orchestration.airflow.page import approvals, worker
from tillwise.orchestration.airflow.page.access import FormDep, TurnDep, Visitor, VisitorDep
from tillwise.orchestration.airflow.page.offers import SHOP_TITLE, title_of
from tillwise.orchestration.airflow.page.rendering import PRIVATE, go_to, render
from tillwise.pipeline.config.folders import load_config, model_names
from tillwise.pipeline.config.shop import MODELS, SHOP
from tillwise.pipeline.maintenance import model_status
from tillwise.pipeline.scoring import results
from tillwise.tracking.registry import Registry
from tillwise.tracking.runs import Run, find_runs

router = APIRouter()
LATEST = 30
_TYPES = {"csv": "text/csv", "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"}
# In the order in which they run. A task belongs to the first whose name begins its id.
_STEPS = {
    "extract": "Read the tables",
    "features": "Prepare the data",
    "sweep": "Try settings",
    "train": "Train",
    "study": "Run the study",
    "evaluate": "Test against the baselines",
    "register": "Register the version",
    **{model: f"Train {model.replace('_', ' ')}" for model in MODELS},
    "summary": "Sum up",
    "approve": "Approval",
    "score": "Score",
}
_STATES = (
    "failed",
    "awaiting_input",
    "running",
    "waiting",
    "success",
    "skipped",
)  # the first speaks for a step
_ALIKE = {None: "waiting", "upstream_failed": "skipped", "removed": "skipped"}


@dataclass(frozen=True)
class Trained:
    """A version that a run made, as it stands today."""

    model: str
    title: str
    number: int
    run: Run
    state: dict[str, Any]  # the model's, as `tillwise status --json` gives it


def _title(dag_id: str) -> str:
    model, _, action = dag_id.rpartition("_")
    try:
        return f"{action.capitalize()}: {title_of(model, load_config(model))}"
    except InputError:
        return f"Train: {SHOP_TITLE}" if model == SHOP else dag_id


@router.get("/runs")
def latest(visitor: VisitorDep, _: TurnDep) -> Response:
    runs = visitor.call("GET", "dags", "~", "dagRuns", order_by="-run_after", limit=LATEST)["dag_runs"]
    titles = {dag_id: _title(dag_id) for dag_id in {run["dag_id"] for run in runs}}
    asking = {(each.dag_id, each.run_id) for each in approvals.waiting(visitor)}
    return render("runs", runs=runs, titles=titles, asking=asking)


@router.get("/runs/{dag_id}/{run_id}")
def follow(dag_id: str, run_id: str, visitor: VisitorDep, _: TurnDep) -> Response:
    path = ("dags", dag_id, "dagRuns", run_id)
    run = visitor.call("GET", *path)
    tasks = visitor.call("GET", *path, "taskInstances", limit=100)["task_instances"]
    trained, scoring, errors, withdrawn = [], None, [], []
    if visitor.may("read results", dag_id):
        for task in tasks:
            if task["state"] == "failed" and _step(task):
                lead = f"{_step(task)}: " * (task["task_id"] in MODELS)
                errors += (lead + _said(visitor, path, task, ERROR)).splitlines()
            elif task["state"] == "success" and task["task_id"].startswith("withdraw"):
                withdrawn.append(_said(visitor, path, task, "outcome"))
        if dag_id.endswith("_score"):
            scoring = _scoring(dag_id, run_id)
        else:
            trained = _trained(dag_id, run_id)
    return render(
        "run",
        visitor=visitor,
        title=_title(dag_id),
        run=run,
        paused=run["state"] == "queued" and visitor.call("GET", "dags", dag_id)["is_paused"],
        steps=_steps(tasks),
        errors=list(dict.fromkeys(errors)),
        withdrawn=withdrawn,
        approvals=approvals.waiting(visitor, dag_id, run_id),
        trained=trained,
        scoring=scoring,
        result=scoring and results.Result.find(scoring.id),
    )


def _step(task: dict[str, Any]) -> str | None:
    return next((label for start, label in _STEPS.items() if task["task_id"].startswith(start)), None)


def _steps(tasks: list[dict[str, Any]]) -> dict[str, str]:
    states: dict[str | None, set[str]] = {}
    for task in tasks:
        state = _ALIKE.get(task["state"], task["state"])
        states.setdefault(_step(task), set()).add(state if state in _STATES else "running")
    return {label: min(states[label], key=_STATES.index) for label in _STEPS.values() if label in states}


def _said(visitor: Visitor, run: tuple[str, ...], task: dict[str, Any], key: str) -> str:
    """Give what a task said of its own end. One that crashed or was stopped said nothing."""
    path = (*run, "taskInstances", task["task_id"], "xcomEntries", key)
    try:
        return visitor.call("GET", *path, map_index=task["map_index"])["value"]
    except HTTPException as error:
        if error.status_code != 404:
            raise
        return f"The task {task['task_id']} crashed or was stopped. Its log in Airflow has the details."


def _trained(dag_id: str, run_id: str) -> list[Trained]:
    own, found = dag_id.removesuffix("_train"), []
    for model in [own] if own in model_names() else MODELS if own == SHOP else []:
        for run in find_runs(model, {"owner": owner_of(dag_id, run_id)}):
            state, number = model_status(Registry(model)), run.tags.get("version", "")
            if number in state["details"]:  # it was registered, and has not been deleted
                found.append(Trained(model, title_of(model, load_config(model)), int(number), run, state))
    return found


def _scoring(dag_id: str, run_id: str) -> Run | None:
    runs = find_runs(dag_id, {"owner": owner_of(dag_id, run_id)}, most=1)
    return next((run for run in runs if run.status == "FINISHED"), None)


def _approves(dag_id: str, visitor: VisitorDep) -> None:
    visitor.require("promote", dag_id)


@router.post("/runs/{dag_id}/{run_id}/approval", dependencies=[Depends(_approves)])
def answer(dag_id: str, run_id: str, visitor: VisitorDep, form: FormDep, _: TurnDep) -> Response:
    if form.get("task") not in [each.task_id for each in approvals.waiting(visitor, dag_id, run_id)]:
        raise HTTPException(409, "This request no longer waits: it has been answered or withdrawn.")
    approvals.answer(visitor, dag_id, run_id, str(form["task"]), str(form.get("answer")))
    return go_to("runs", dag_id, run_id)


@router.get("/runs/{dag_id}/{run_id}/scores.{suffix}")
async def download(dag_id: str, run_id: str, suffix: Literal["csv", "xlsx"], visitor: VisitorDep) -> Response:
    def find() -> tuple[results.Result, bool]:
        visitor.require("read results", dag_id)
        scoring = _scoring(dag_id, run_id) if dag_id in [f"{name}_score" for name in model_names()] else None
        if not (result := scoring and results.Result.find(scoring.id)):
            raise HTTPException(404, "No scores are kept for this run. Score the file again.")
        return result, results.is_exported(result.run_id, suffix)

    result, exported = await run_in_threadpool(find)
    if not exported:
        work = asyncio.wrap_future(worker.submit("export", result.run_id, suffix))
        if failure := await asyncio.shield(work):  # others may be waiting for it too
            raise InputError(failure)
    name = f"{dag_id}s-v{result.version}-{result.run_id[:6]}.{suffix}"
    headers = PRIVATE | {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(
        results.stream(result.run_id, suffix), headers=headers, media_type=_TYPES[suffix]
    )
