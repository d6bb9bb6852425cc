"""From an upload to a DAG run: choose files, see their first rows, map columns, check, and start."""

from collections.abc import AsyncIterator
from concurrent.futures import Future
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException, Response
from starlette.datastructures import FormData, UploadFile

from tillwise.data.schema import Columns
from tillwise.errors import InputError
from tillwise.orchestration.airflow.ending import owner_of
from tillwise.orchestration.airflow.form import INPUT
from tillwise.orchestration.airflow.page import worker
from tillwise.orchestration.airflow.page.access import (
    FormDep,
    TurnDep,
    Visitor,
    VisitorDep,
    read_form,
    too_large,
    upload_limit,
)
from tillwise.orchestration.airflow.page.offers import Offer, offer
from tillwise.orchestration.airflow.page.rendering import go_to, render
from tillwise.pipeline import uploads
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.review import Review
from tillwise.pipeline.uploads import Draft

router = APIRouter()


def _permitted(model: str, action: str, visitor: VisitorDep) -> Offer:
    visitor.require("start", f"{model}_{action}")
    return offer(model, action)


OfferDep = Annotated[Offer, Depends(_permitted)]


async def _files(visitor: VisitorDep, _: OfferDep) -> AsyncIterator[FormData]:
    form = await read_form(visitor, with_files=True)
    try:
        yield form
    finally:
        await form.close()


@router.get("/new/{model}/{action}")
def choose_files(visitor: VisitorDep, job: OfferDep) -> Response:
    return render("upload", visitor=visitor, job=job, limit=upload_limit(), too_large=too_large())


@router.post("/new/{model}/{action}")
def upload(visitor: VisitorDep, job: OfferDep, form: Annotated[FormData, Depends(_files)]) -> Response:
    tables = {}
    for table in job.tables:
        given = form.getlist(f"file.{table.name}")
        if files := [
            (each.filename, each.file) for each in given if isinstance(each, UploadFile) and each.filename
        ]:
            tables[table.name] = files
    if not tables:
        raise InputError("Choose a file to upload.")
    entry, names = uploads.receive(tables)
    draft = Draft(model=job.model, action=job.action, user=visitor.id, upload=entry, files=names).save()
    return go_to("drafts", draft.id)


def _open(visitor: Visitor, draft_id: str) -> tuple[Draft, Offer]:
    try:
        draft = Draft.load(draft_id)
    except InputError as error:
        raise HTTPException(404, str(error)) from None
    if draft.user != visitor.id:
        raise HTTPException(403, "This upload is someone else's.")
    return draft, _permitted(draft.model, draft.action, visitor)


@router.get("/drafts/{draft_id}")
def show(draft_id: str, visitor: VisitorDep, _: TurnDep) -> Response:
    draft, job = _open(visitor, draft_id)
    if not (review := Review.find(draft)):  # asked for at each visit, so a server's restart loses nothing

        def keep_failure(done: Future[str | None]) -> None:
            if failure := done.result():
                Review(problems=[failure]).save(draft)

        worker.submit("review", draft.id).add_done_callback(keep_failure)
    return render("draft", visitor=visitor, job=job, draft=draft, review=review)


@router.post("/drafts/{draft_id}")
def revise_or_start(draft_id: str, visitor: VisitorDep, form: FormDep, _: TurnDep) -> Response:
    """Start the run exactly as it was checked. If anything has been changed since, check that first."""
    draft, job = _open(visitor, draft_id)
    if not (review := Review.find(draft)):
        return go_to("drafts", draft.id)
    columns = _chosen_columns(form, review)
    typed = {name: str(form.get(f"setting.{name}", "")).strip() for name in job.setting_names}
    settings = {name: text for name, text in typed.items() if text}
    if "start" in form and not review.problems and (columns, settings) == (review.columns, draft.settings):
        return go_to("runs", job.dag_id, _start(visitor, job, draft, review))
    # Guesses that nobody touched stay guesses, so they can follow a change of sheet or separator.
    chosen = draft.columns if columns == review.columns else _with_unmapped(columns, draft, review)
    return go_to("drafts", draft.revised(chosen, settings).id)


def _chosen_columns(form: FormData, review: Review) -> Columns:
    """Read the lists of columns. They send positions, since a browser alters a header's line breaks."""
    columns: Columns = {}
    for preview in review.previews:
        choices = {str(position): header for position, header in enumerate(preview.choices)}
        picked = {m.name: str(form.get(f"column.{preview.table}.{m.name}")) for m in preview.matches}
        columns[preview.table] = {name: choices[at] for name, at in picked.items() if at in choices}
    return columns


def _with_unmapped(columns: Columns, draft: Draft, review: Review) -> Columns:
    """Map to "" each column whose list has been emptied, or the reader would guess it again."""
    return draft.columns | {
        table: dict.fromkeys([*draft.columns.get(table, {}), *review.columns[table]], "") | chosen
        for table, chosen in columns.items()
    }


def _start(visitor: Visitor, job: Offer, draft: Draft, review: Review) -> str:
    run_id = (
        f"page__{draft.created:%Y-%m-%dT%H-%M-%S}_{draft.id[:8]}"  # so a second click starts no second run
    )
    conf: dict[str, Any] = {INPUT + table: source for table, source in draft.sources.items()} | review.values
    conf["columns"] = [
        f"{table}.{name}={header}" for table, each in draft.columns.items() for name, header in each.items()
    ]
    if job.action == "score":  # or a trial file would replace the scores that config.yaml's `out` holds
        conf["out"] = f"{ArtifactStore().uri}/outputs/{job.model}-{draft.id}.parquet"
    draft.claim(owner := owner_of(job.dag_id, run_id))
    try:
        body = {"dag_run_id": run_id, "logical_date": None, "conf": conf}
        visitor.call("POST", "dags", job.dag_id, "dagRuns", body=body)
    except HTTPException as error:
        if error.status_code != 409:
            uploads.release(owner)
            raise
    return run_id
