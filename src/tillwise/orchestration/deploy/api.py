"""A small client of Airflow's REST API."""

from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote

import requests


def direct_session() -> requests.Session:
    session = requests.Session()
    session.trust_env = False  # a proxy in the environment cannot reach this machine's loopback
    return session


def answers(url: str) -> bool:
    try:
        return direct_session().get(url, timeout=5).ok
    except requests.RequestException:
        return False


@dataclass
class AirflowApi:
    url: str
    user: str
    password: str = field(repr=False)
    _token: str = field(default="", repr=False)

    def call(self, method: str, path: str, body: dict[str, Any] | None = None) -> Any:
        session = direct_session()
        if not self._token:
            login = {"username": self.user, "password": self.password}
            granted = session.post(f"{self.url}/auth/token", json=login, timeout=120)
            granted.raise_for_status()
            self._token = granted.json()["access_token"]
        headers = {"Authorization": f"Bearer {self._token}"}
        response = session.request(
            method, f"{self.url}/api/v2/{path}", json=body, headers=headers, timeout=120
        )
        response.raise_for_status()
        return response.json()

    def dag_ids(self, page_size: int = 100) -> set[str]:
        found: list[str] = []
        while page := self.call("GET", f"dags?order_by=dag_id&limit={page_size}&offset={len(found)}")["dags"]:
            found += [dag["dag_id"] for dag in page]
        return set(found)

    def trigger(self, dag_id: str, conf: dict[str, Any]) -> str:
        """Trigger a DAG, and return the path of the new run."""
        run = self.call("POST", f"dags/{dag_id}/dagRuns", {"logical_date": None, "conf": conf})
        return f"dags/{dag_id}/dagRuns/{quote(run['dag_run_id'], safe='')}"

    def state(self, run: str) -> str:
        return self.call("GET", run)["state"]
