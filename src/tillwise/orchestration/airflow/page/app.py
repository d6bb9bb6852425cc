"""Puts the page together. No view is reached without Airflow's login."""

from pathlib import Path
from urllib.parse import urlencode

from airflow.api_fastapi.core_api.security import get_user
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import RedirectResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from tillwise.errors import InputError
from tillwise.orchestration.airflow.page import drafts, models, runs
from tillwise.orchestration.airflow.page.addresses import airflow_path
from tillwise.orchestration.airflow.page.rendering import render

app = FastAPI(openapi_url=None, dependencies=[Depends(get_user)])
app.mount("/static", StaticFiles(directory=Path(__file__).parent / "static"))
for _views in (models, drafts, runs):
    app.include_router(_views.router)


@app.exception_handler(HTTPException)
async def _refuse(request: Request, error: HTTPException) -> Response:
    browsing = request.method == "GET" and "text/html" in request.headers.get("accept", "")
    if error.status_code == 401 and browsing:
        login = airflow_path("api", "v2", "auth", "login")
        return RedirectResponse(f"{login}?{urlencode({'next': request.url.path})}", 303)
    message = "Log in to Airflow, and try again." if error.status_code == 401 else error.detail
    return render("refusal", error.status_code, message=message)


@app.exception_handler(InputError)
async def _explain(request: Request, error: InputError) -> Response:
    return render("refusal", 400, message=str(error))


@app.exception_handler(RequestValidationError)
async def _not_found(request: Request, error: RequestValidationError) -> Response:
    return render("refusal", 404, message="There is no such page.")
