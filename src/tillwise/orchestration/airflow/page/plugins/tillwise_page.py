"""Airflow reads this file to find the page. Each of its processes does, tasks too, so it must stay light."""

import asyncio
from importlib import import_module
from typing import Any

from airflow.plugins_manager import AirflowPlugin

from tillwise.orchestration.airflow.page.addresses import MOUNT, page_path


class LazyApp:
    """Imports the page, and MLflow with it, at the first request, in a thread so that others go on."""

    app: Any = None

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if self.app is None:
            self.app = (await asyncio.to_thread(import_module, "tillwise.orchestration.airflow.page.app")).app
        await self.app(scope, receive, send)


class TillwisePage(AirflowPlugin):
    name = "tillwise"
    fastapi_apps = [{"name": "Tillwise", "app": LazyApp(), "url_prefix": MOUNT}]  # noqa: RUF012
    external_views = [  # noqa: RUF012
        {
            "name": "Tillwise",
            "destination": "nav",
            "nav_top_level": True,
            "url_route": "tillwise",
            "href": page_path(),
            "icon": page_path("static", "icon.svg"),
        },
        {
            "name": "Results",
            "destination": "dag_run",
            "url_route": "tillwise-results",
            "href": page_path("runs") + "/{DAG_ID}/{RUN_ID}",
        },
    ]
