"""Puts local files and folders in place whole or not at all, and carries a folder's files in memory."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

DRAFT_PREFIX = ".part-"  # hidden, so that a draft left by a killed process is never read as input
Files = dict[str, bytes]  # by relative path


@contextmanager
def drafting(folder: Path) -> Iterator[Path]:
    """Make a private folder for drafts within `folder`, and remove it afterwards, whatever happens."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=DRAFT_PREFIX) as drafts:
        yield Path(drafts)


def publish(draft: Path, target: Path) -> None:
    """Sync a file or folder to disk and rename it, so that not even a power cut leaves part of it.

    A file replaces any at `target`, and keeps its permissions. A folder raises OSError if one is in its way.
    """
    for path in (*draft.rglob("*"), draft):
        _sync(path)
    if target.is_file():
        shutil.copymode(target, draft)
    draft.replace(target)
    _sync(target.parent)


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Give a path to write, which is published as `target` unless the block raises."""
    with drafting(target.parent) as drafts:
        yield drafts / target.name
        publish(drafts / target.name, target)


def keep_private(path: Path) -> Path:
    """Take away all access but the owner's. Another's file, or one on a drive with no modes, is left."""
    if (mode := path.stat().st_mode) & 0o077:
        with suppress(OSError):
            path.chmod(mode & 0o700)
    return path


def read_files(folder: Path) -> Files:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def write_files(files: Files, folder: Path) -> Path:
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def _sync(path: Path) -> None:
    # Some shared drives cannot sync a folder, and a drop folder cannot even be opened.
    with suppress(OSError) if path.is_dir() else nullcontext():
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
