"""Connects to MLflow: a team's server, or the embedded database, which it first brings up to date."""

import json
import logging
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import cache
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow import MlflowClient

from tillwise import workspace
from tillwise.errors import ServerError
from tillwise.faults import corrupt_database, explain
from tillwise.files import keep_private, replacing

logging.getLogger("mlflow").setLevel(logging.WARNING)
logging.getLogger("alembic").setLevel(logging.WARNING)
# It logs a traceback before it raises, even for a full disk, which we put into one line.
logging.getLogger("mlflow.store.db.utils").addFilter(
    lambda record: not (record.exc_info and explain(record.exc_info[1]))
)

# MLflow keeps absolute addresses in these columns.
_ADDRESSES = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "model_versions": ["source", "storage_location"],
}


def client() -> MlflowClient:
    uri = workspace.tracking_server() or embedded_uri(workspace.folder("mlflow"))
    if mlflow.get_tracking_uri() != uri:
        mlflow.set_tracking_uri(uri)  # artifact transfers ask for the global one
    return MlflowClient(uri, uri)


def artifact_location(experiment: str) -> str | None:
    return None if workspace.tracking_server() else (artifact_root() / experiment).as_uri()


def artifact_root() -> Path:
    return workspace.folder("mlflow") / "artifacts"


@cache
def embedded_uri(folder: Path) -> str:
    """Create the database, upgrade it for a newer MLflow, and follow the workspace if it has moved."""
    database, stamp = folder / "mlflow.db", folder / "stamp.json"
    uri = workspace.sqlite_url(database)
    wanted = {"mlflow": mlflow.__version__, "folder": folder.as_uri()}
    with FileLock(folder / "stamp.lock"):
        found = json.loads(stamp.read_bytes()) if stamp.exists() else None
        if not database.exists():
            _create(database)
            found = None
        _prepare(keep_private(database))
        if found == wanted:
            return uri
        if found:
            if found["mlflow"] != wanted["mlflow"]:
                _upgrade(database, found["mlflow"])
            _relocate(database, found["folder"], wanted["folder"])
        with replacing(stamp) as draft:
            draft.write_text(json.dumps(wanted), encoding="utf-8")
    return uri


def _create(database: Path) -> None:
    """Create the database aside, because a kill during MLflow's migrations leaves it unusable."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with replacing(database) as draft:
        SqlAlchemyStore(
            workspace.sqlite_url(draft), (database.parent / "artifacts").as_uri()
        ).engine.dispose()


def _prepare(database: Path) -> None:
    """Let the UI read while runs write, which a new or salvaged database does not, or raise if it is damaged.

    MLflow would try a damaged one for minutes, and would take an emptied one for new.
    """
    with closing(sqlite3.connect(database, timeout=120)) as connection:
        if not connection.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            raise ServerError(corrupt_database("the registry is empty"))
        connection.execute("PRAGMA journal_mode=WAL")


def _upgrade(database: Path, old_version: str) -> None:
    kept = database.with_name(f"mlflow-{old_version}.db")
    if not kept.exists():
        with closing(sqlite3.connect(database)) as connection:
            connection.execute("VACUUM INTO ?", [str(kept)])
    command = [sys.executable, "-m", "mlflow", "db", "upgrade", workspace.sqlite_url(database)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _relocate(database: Path, old: str, new: str) -> None:
    with closing(sqlite3.connect(database)) as connection, connection:
        for table, columns in _ADDRESSES.items():
            for column in columns:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE instr({column}, :old) = 1",
                    {"old": f"{old}/", "new": f"{new}/"},
                )
