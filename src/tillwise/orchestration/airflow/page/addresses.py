"""Where a browser finds the page. Airflow may be served beneath a path."""

from urllib.parse import quote, urlsplit

from airflow.configuration import conf

MOUNT = "/tillwise"


def airflow_url() -> str:
    return (conf.get("api", "base_url", fallback=None) or "").rstrip("/")


def airflow_path(*parts: object) -> str:
    return "/".join([urlsplit(airflow_url()).path, *(quote(str(part), safe="") for part in parts)])


def page_path(*parts: object) -> str:
    return airflow_path(MOUNT.lstrip("/"), *(parts or [""]))


def run_url(dag_id: str, run_id: str) -> str:
    """Give the full address of a DAG run's page, for links from elsewhere."""
    return urlsplit(airflow_url())._replace(path=page_path("runs", dag_id, run_id)).geturl()
