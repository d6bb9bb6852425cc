"""Files that arrive from a browser, and the drafts of runs on them. All are kept in the artifact store.

A browser only ever names a draft by its id. Every address is made here, so none can be chosen.
"""

import json
import re
import shutil
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, Literal, Self

from pydantic import BaseModel, Field

from tillwise.data.schema import Columns
from tillwise.errors import InputError
from tillwise.pipeline.artifacts import ArtifactStore

SHELF = "uploads"
CLAIM = f"{SHELF}/claim-"
Action = Literal["train", "score"]
_GONE = "This upload is no longer kept. Upload the file again."


def _new_id() -> str:
    return uuid.uuid4().hex


class Draft(BaseModel):
    """A run that someone is preparing. It never changes: each revision is a new draft on the same files."""

    id: str = Field(default_factory=_new_id)
    created: datetime = Field(default_factory=lambda: datetime.now(UTC))
    model: str
    action: Action
    user: str
    upload: str  # the entry that holds the files
    files: dict[str, list[str]]  # by table
    columns: Columns = {}
    settings: dict[str, str] = {}  # as they were typed

    @classmethod
    def load(cls, draft_id: str) -> Self:
        store, entry = ArtifactStore(), f"{SHELF}/draft-{draft_id}"
        if not (re.fullmatch("[0-9a-f]{32}", draft_id) and store.has(entry)):
            raise InputError(_GONE)
        draft = cls.model_validate_json(read_text(store, entry))
        if not store.has(draft.upload):
            raise InputError(_GONE)
        return draft

    def save(self) -> Self:
        store = ArtifactStore()
        store.make(self.upload, _refuse)  # it exists, so this only marks it as used
        keep_text(store, f"{SHELF}/draft-{self.id}", self.model_dump_json())
        return self

    def revised(self, columns: Columns, settings: dict[str, str]) -> Self:
        kept = self.model_dump(exclude={"id", "created", "columns", "settings"})
        return type(self)(**kept, columns=columns, settings=settings).save()

    @property
    def sources(self) -> dict[str, str]:
        """Give each table's file, or the folder of its files."""
        root = f"{ArtifactStore().uri}/{self.upload}"
        return {
            table: f"{root}/{table}" + ("" if names[1:] else f"/{names[0]}")
            for table, names in self.files.items()
        }

    def claim(self, owner: str) -> None:
        """Keep the files from `clean` until the DAG run `owner` releases them, however long it is queued."""
        keep_text(ArtifactStore(), CLAIM + owner, json.dumps(self.upload))


def _refuse(_: Path) -> None:
    raise InputError(_GONE)


def receive(tables: Mapping[str, Sequence[tuple[str, BinaryIO]]]) -> tuple[str, dict[str, list[str]]]:
    """Store each table's named streams. Returns the entry, and the names that the files were given."""
    entry, names = f"{SHELF}/files-{_new_id()}", {}
    for table, files in tables.items():
        names[table] = [safe_name(name) for name, _ in files]
        if len(set(map(str.casefold, names[table]))) < len(files):
            raise InputError(f"Two of the files for {table} have the same name. Rename one.")

    def write(folder: Path) -> None:
        for table, files in tables.items():
            (folder / table).mkdir()
            for name, (_, stream) in zip(names[table], files, strict=True):
                with (folder / table / name).open("wb") as file:
                    shutil.copyfileobj(stream, file)

    keep_private(ArtifactStore(), entry, write)
    return entry, names


def safe_name(name: str) -> str:
    """Reduce a file's name to one that is no path, pattern, sheet or hidden file, and has a suffix."""
    plain = re.sub(r"[^\w.-]+", "_", re.split(r"[/\\]", name)[-1])
    short = plain.encode()[-120:].decode(errors="ignore").strip("._-") or "upload"
    return short if "." in short else f"{short}.txt"


def by_name(text: str) -> str:
    """Call uploads by their own names in a text, and not by their places in the store."""
    if f"/{SHELF}/files-" not in text:  # and `fit` has no workspace to ask for its store
        return text
    return re.sub(rf"{re.escape(ArtifactStore().uri)}/{SHELF}/files-[0-9a-f]{{32}}/(\w+/)?", "", text)


def release(owner: str) -> None:
    if (store := ArtifactStore()).has(CLAIM + owner):
        store.remove(CLAIM + owner)


def claimed(store: ArtifactStore, claim: str) -> str:
    """Name the upload that a claim holds."""
    return json.loads(read_text(store, claim))


def keep_private(store: ArtifactStore, entry: str, write: Callable[[Path], object]) -> None:
    """Make an entry that only its owner can open, even in a store that others can."""

    def write_privately(folder: Path) -> None:
        folder.chmod(0o700)
        write(folder)
        for path in folder.rglob("*"):
            path.chmod(0o700 if path.is_dir() else 0o600)

    store.make(entry, write_privately)


def keep_text(store: ArtifactStore, entry: str, text: str) -> None:
    keep_private(store, entry, lambda folder: (folder / "content.json").write_text(text, encoding="utf-8"))


def read_text(store: ArtifactStore, entry: str) -> str:
    with store.open(entry) as folder:
        return (folder / "content.json").read_text(encoding="utf-8")
