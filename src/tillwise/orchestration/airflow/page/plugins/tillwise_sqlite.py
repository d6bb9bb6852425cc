"""An Airflow plugin for SQLite, which has one writer at a time: the API server's writes take turns.

Airflow commits a request's audit entry on its event loop. If another request holds SQLite's lock, the loop
stands still, and that request needs the loop to reach its commit. Neither moves until one has timed out.
"""

import asyncio
from dataclasses import dataclass, field

from airflow.configuration import conf
from airflow.plugins_manager import AirflowPlugin
from starlette.types import ASGIApp, Receive, Scope, Send

# Airflow's own. Another plugin's page may call these while it serves a request, so it must not hold the turn.
_APIS = ("/api/", "/execution/", "/ui/")


@dataclass
class OneWriteAtATime:
    app: ASGIApp
    _turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method", "GET") in ("GET", "HEAD") or not scope["path"].startswith(_APIS):
            await self.app(scope, receive, send)
            return
        async with self._turn:
            await self.app(scope, receive, send)


class SqliteWrites(AirflowPlugin):
    name = "tillwise_sqlite"
    if conf.get("database", "sql_alchemy_conn", fallback="").startswith("sqlite"):
        fastapi_root_middlewares = [{"name": name, "middleware": OneWriteAtATime}]
