"""Who is asking, what Airflow lets them do, and whether a request really came from the page."""

import asyncio
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal
from urllib.parse import quote

from airflow.api_fastapi.app import get_auth_manager
from airflow.api_fastapi.auth.managers.models.base_user import BaseUser
from airflow.api_fastapi.auth.managers.models.resource_details import DagAccessEntity
from airflow.api_fastapi.core_api.security import GetUserDep, requires_access_dag
from airflow.configuration import conf
from fastapi import Depends, HTTPException, Request
from itsdangerous import BadData, URLSafeTimedSerializer
from starlette.datastructures import FormData

from tillwise.orchestration.airflow.page.addresses import airflow_path, airflow_url
from tillwise.orchestration.deploy.api import direct_session

Deed = Literal["see", "read results", "start", "promote"]
# Each deed takes the permission that the like of it takes in Airflow's own screens.
_PERMISSIONS: dict[Deed, tuple[Any, DagAccessEntity]] = {
    "see": ("GET", DagAccessEntity.RUN),
    "read results": ("GET", DagAccessEntity.XCOM),
    "start": ("POST", DagAccessEntity.RUN),
    "promote": ("PUT", DagAccessEntity.HITL_DETAIL),
}
_FORM_BYTES = 2**20
_TOKEN_SECONDS = 7 * 86400
_FORGED = "This request did not come from the Tillwise page, or the page is too old. Reload it and try again."
# Views wait in the server's threads for its REST API, which needs those threads too.
_turns = asyncio.Semaphore(6)


@dataclass
class Visitor:
    request: Request
    user: BaseUser

    @property
    def id(self) -> str:
        return str(self.user.get_id())

    @property
    def name(self) -> str:
        return self.user.get_name()

    def may(self, deed: Deed, dag_id: str) -> bool:
        try:
            requires_access_dag(*_PERMISSIONS[deed], dag_id)(self.request, self.user)
        except HTTPException:
            return False
        return True

    def require(self, deed: Deed, dag_id: str) -> None:
        if not self.may(deed, dag_id):
            raise HTTPException(403, f"Your Airflow role does not allow this on {dag_id}.")

    @cached_property
    def form_token(self) -> str:
        return _signer().dumps(self.id)

    def call(self, method: str, *path: object, body: Any = None, **query: Any) -> Any:
        """Call Airflow's REST API as this user, so that its permissions and its audit log apply."""
        if any(part in ("", ".", "..") or "/" in str(part) for part in path):
            raise HTTPException(404, "There is no such run.")
        token = get_auth_manager().generate_jwt(self.user, expiration_time_in_seconds=120)
        response = direct_session().request(
            method,
            "/".join([self._server, "api/v2", *(quote(str(part), safe="") for part in path)]),
            params=query,
            json=body,
            headers={"Authorization": f"Bearer {token}", "Accept": "application/json"},
            timeout=120,
        )
        if response.status_code >= 500:
            raise HTTPException(502, "Airflow did not answer properly. Try again in a moment.")
        if not response.ok:
            raise HTTPException(response.status_code, f"Airflow says: {response.json()['detail']}")
        return response.json()

    @property
    def _server(self) -> str:
        """This server's own socket. The Host header is the caller's to choose, so it is never used."""
        if conf.get("api", "ssl_cert", fallback=""):
            return airflow_url()  # the name on the certificate
        host, port = self.request.scope["server"]
        return f"http://{f'[{host}]' if ':' in host else host}:{port}{airflow_path()}"


def upload_limit() -> int:
    """Give the most bytes that one upload may hold."""
    return int(os.environ.get("TILLWISE_UPLOAD_MB") or 500) * 10**6


def too_large() -> str:
    return (
        f"An upload may hold {upload_limit() // 10**6:,} MB. "
        "Zip the file, save it as Parquet, or export a shorter period."
    )


def _signer() -> URLSafeTimedSerializer:
    return URLSafeTimedSerializer(conf.get_mandatory_value("api", "secret_key"), "tillwise-page")


async def _visitor(request: Request, user: GetUserDep) -> Visitor:
    return Visitor(request, user)


VisitorDep = Annotated[Visitor, Depends(_visitor)]


async def read_form(visitor: Visitor, with_files: bool = False) -> FormData:
    """Read a posted form. All that the headers can show is refused before any of the body is taken."""
    headers = visitor.request.headers
    # To a cookie, MLflow on another port is the same site. The token covers browsers that do not say.
    if headers.get("sec-fetch-site", "same-origin") != "same-origin":
        raise HTTPException(403, _FORGED)
    if "transfer-encoding" in headers or not headers.get("content-length", "").isdecimal():
        raise HTTPException(411, "The request must state its length.")
    if int(headers["content-length"]) > _FORM_BYTES + upload_limit() * with_files:
        raise HTTPException(413, too_large() if with_files else "The form is too large.")
    form = await visitor.request.form(max_files=200 * with_files, max_fields=5000)
    try:
        genuine = _signer().loads(str(form.get("token", "")), _TOKEN_SECONDS) == visitor.id
    except BadData:
        genuine = False
    if not genuine:
        await form.close()
        raise HTTPException(403, _FORGED)
    return form


async def _form(visitor: VisitorDep) -> FormData:
    return await read_form(visitor)


async def _turn() -> AsyncIterator[None]:
    async with _turns:
        yield


FormDep = Annotated[FormData, Depends(_form)]
TurnDep = Annotated[None, Depends(_turn, scope="function")]  # the last parameter of a view that uses `call`
