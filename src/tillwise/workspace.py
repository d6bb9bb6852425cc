"""Where state lives. Everything is embedded under `$TILLWISE_HOME` unless a team's services are named."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

from tillwise.errors import InputError
from tillwise.files import keep_private

DEFAULT_PORTS = {"airflow": 8080, "mlflow": 5000}
_RESERVE_BYTES = 2**20


def home() -> Path:
    """Private to its owner, because it holds customer data and the Airflow login."""
    path = Path(os.environ.get("TILLWISE_HOME") or "~/.tillwise").expanduser().resolve()
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot use {path} ({error.strerror}). Set TILLWISE_HOME to a folder.") from None
    return path


def folder(name: str) -> Path:
    """Make a folder in the workspace. It is private too, since a workspace made beforehand may not be."""
    path = home() / name
    path.mkdir(parents=True, exist_ok=True)
    return keep_private(path)


def keep_reserve() -> None:
    """Set some of the disk aside, if there is room. On a full one, not even the registry could be read."""
    with suppress(OSError):
        _reserve().write_bytes(bytes(_RESERVE_BYTES))


@contextmanager
def using_reserve() -> Iterator[None]:
    _reserve().unlink(missing_ok=True)
    try:
        yield
    finally:
        keep_reserve()


def _reserve() -> Path:
    return folder("locks") / "reserve"


def sqlite_url(database: Path) -> str:
    return f"sqlite:///{quote(str(database))}"  # a ? would end the path


def study_url() -> str:
    if server := study_server():
        return server
    database = home() / "optuna.db"
    if not database.exists():
        database.touch()
    return sqlite_url(keep_private(database))


def shipped(name: str) -> Path:
    """Find `dags` or `models`: inside an installed package, or at the top of a checkout."""
    package = Path(__file__).parent
    return package / "_shipped" / name if (package / "_shipped").is_dir() else package.parents[1] / name


def models_folder() -> Path:
    chosen = os.environ.get("TILLWISE_MODELS")
    return Path(chosen).expanduser().resolve() if chosen else shipped("models")


def store_uri() -> str:
    return os.environ.get("TILLWISE_STORE") or str(folder("store"))


def tracking_server() -> str | None:
    return os.environ.get("TILLWISE_TRACKING_URI") or None


def study_server() -> str | None:
    return os.environ.get("TILLWISE_STUDY_DB") or None


def mlflow_url() -> str:
    """Return where a browser finds MLflow."""
    port = os.environ.get("TILLWISE_MLFLOW_PORT") or DEFAULT_PORTS["mlflow"]
    return os.environ.get("TILLWISE_MLFLOW_URL") or f"http://127.0.0.1:{port}"
