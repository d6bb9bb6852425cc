"""The backup file: a zip with a manifest, private to its owner, and there whole or not at all."""

import json
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from tillwise.errors import InputError, refuse_newer

FORMAT_VERSION = 1
MANIFEST = "tillwise-backup.json"
Stack = Literal["embedded", "team"]
_WHOSE = {"embedded": "an embedded workspace", "team": "a team's stack"}
_OWNERS_OF_TABLES = ("apache-airflow-core", "mlflow", "optuna")


@contextmanager
def writing(path: Path, stack: Stack, **facts: Any) -> Iterator[zipfile.ZipFile]:
    if path.exists():
        raise InputError(f"{path} is already there. Give the new backup another name.")
    path.parent.mkdir(parents=True, exist_ok=True)
    manifest = {
        "format_version": FORMAT_VERSION,
        "stack": stack,
        "made": datetime.now(UTC).isoformat(timespec="seconds"),
        "releases": {name: version(name) for name in ("tillwise", *_OWNERS_OF_TABLES)},
    }
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".part-") as scratch:
        (draft := Path(scratch, path.name)).touch(mode=0o600)
        with zipfile.ZipFile(
            draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
        ) as archive:
            archive.writestr(MANIFEST, json.dumps(manifest | facts, indent=2))
            yield archive
        draft.replace(path)


@contextmanager
def reading(path: Path, stack: Stack) -> Iterator[tuple[zipfile.ZipFile, dict[str, Any]]]:
    """Every checksum is tested first, so that a damaged backup changes nothing."""
    try:
        archive = zipfile.ZipFile(path)
        manifest = json.loads(archive.read(MANIFEST))
        whole = archive.testzip() is None
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError):
        whole = False
    if not whole:
        raise InputError(f"{path} is not a whole Tillwise backup. It may be cut short: copy it again.")
    with archive:
        refuse_newer("backup", manifest["format_version"], FORMAT_VERSION)
        if manifest["stack"] != stack:
            raise InputError(
                f"{path} is a backup of {_WHOSE[manifest['stack']]}, and this is {_WHOSE[stack]}. "
                "Restore it into the kind that it came from."
            )
        for name in _OWNERS_OF_TABLES:
            if _feature_release(theirs := manifest["releases"][name]) > _feature_release(version(name)):
                raise InputError(
                    f"{path} was made with {name} {theirs}, whose tables {version(name)} cannot read. "
                    "Upgrade Tillwise first."
                )
        yield archive, manifest


def _feature_release(release: str) -> list[int]:
    return [int(number) for number in release.split(".")[:2]]
