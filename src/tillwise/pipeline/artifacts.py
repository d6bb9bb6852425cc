"""Where steps leave their results: a local folder, or a bucket that workers share."""

import json
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from tillwise import workspace
from tillwise.files import drafting, publish

# Lists the entry's files. It is written last, and touched at each reuse so that `clean` sees it as recent.
SEAL = "sealed"


class ArtifactStore:
    """Holds entries: folders, named `shelf/key`, that appear whole or not at all and never change."""

    def __init__(self, uri: str | None = None) -> None:
        """Open the store at `uri`, or else the workspace's."""
        self.uri = (uri or workspace.store_uri()).rstrip("/")
        self._files, self._root = fsspec.url_to_fs(self.uri, use_listings_cache=False)
        self._local = isinstance(self._files, LocalFileSystem)

    def has(self, name: str) -> bool:
        return self._files.exists(f"{self._root}/{name}/{SEAL}")

    def is_whole(self, name: str) -> bool:
        """Tell whether the entry's files are as they were when it was sealed."""
        path = f"{self._root}/{name}"
        try:
            return self._files.cat_file(f"{path}/{SEAL}") == self._contents(path)
        except FileNotFoundError:
            return False

    def make(self, name: str, write: Callable[[Path], object]) -> bool:
        """Have `write` fill the entry unless it is whole, so a retry repeats no work. True if it did."""
        if self.is_whole(name):
            self._touch(name)
            return False
        with self._draft_folder() as holder:
            draft = holder / "entry"
            draft.mkdir()
            write(draft)
            if self._local and self._files.exists(f"{self._root}/{name}") and not self.is_whole(name):
                self.remove(name)
            self._publish(draft, name)
        return True

    def _draft_folder(self) -> AbstractContextManager[Path]:
        """Make a scratch folder: beside the entries where they are local, so that a rename can move it."""
        return drafting(Path(self._root, "drafts") if self._local else Path(tempfile.gettempdir()))

    def _publish(self, draft: Path, name: str) -> None:
        target = Path(self._root, name)
        if self._local:
            (draft / SEAL).write_bytes(self._contents(str(draft)))
            target.parent.mkdir(parents=True, exist_ok=True)
            try:
                publish(draft, target)
            except OSError:
                if not self.has(name):  # otherwise another run made the same entry first
                    raise
        elif not self.is_whole(name):
            self._files.put(f"{draft}/", f"{self._root}/{name}/", recursive=True)
            self._touch(name)

    def _touch(self, name: str) -> None:
        path = f"{self._root}/{name}"
        if self._local:
            Path(path, SEAL).touch()
        else:
            self._files.pipe_file(f"{path}/{SEAL}", self._contents(path))

    def _contents(self, path: str) -> bytes:
        """List a folder's files with their checksums or, in a bucket, which keeps its own, their sizes."""
        found = {
            file.removeprefix(path): _checksum(file) if self._local else facts["size"]
            for file, facts in self._files.find(path, detail=True).items()
            if file != f"{path}/{SEAL}"
        }
        return json.dumps(found, sort_keys=True).encode()

    @contextmanager
    def open(self, name: str) -> Iterator[Path]:
        """Give the entry as a local folder, to be read only."""
        if not self.has(name):
            raise FileNotFoundError(f"{self.uri}/{name} is missing. Start the run again from extract.")
        if self._local:
            yield Path(self._root, name)
            return
        with self._draft_folder() as copy:
            self._files.get(f"{self._root}/{name}/", f"{copy}/", recursive=True)
            yield copy

    def copy(self, name: str, target: Path) -> None:
        """Copy an entry out of the store."""
        with self.open(name) as folder:
            shutil.copytree(folder, target, ignore=shutil.ignore_patterns(SEAL))

    def names(self, shelf: str) -> list[str]:
        if not self._files.exists(f"{self._root}/{shelf}"):
            return []
        paths = self._files.ls(f"{self._root}/{shelf}", detail=False)
        return sorted(f"{shelf}/{path.rstrip('/').rpartition('/')[2]}" for path in paths)

    def last_used(self, name: str) -> float:
        """Tell when anything beneath `name` was last written, in seconds since the epoch."""
        paths = self._files.find(f"{self._root}/{name}")
        paths += [f"{self._root}/{name}"] * self._local  # a new draft may have no file yet
        try:
            return max((self._files.modified(path).timestamp() for path in paths), default=0.0)
        except FileNotFoundError:  # something is at work there
            return time.time()

    def remove(self, name: str) -> int:
        """Remove an entry, and return the bytes freed. A half-removed entry never looks whole."""
        path = f"{self._root}/{name}"
        if self._local:
            with self._draft_folder() as doomed, suppress(FileNotFoundError):  # another process was first
                return self._files.du(str(Path(path).rename(doomed / "entry")))
            return 0
        size = self._files.du(path)
        if seals := self._files.glob(f"{path}/**/{SEAL}"):
            self._files.rm(seals)
        if self._files.exists(path):
            self._files.rm(path, recursive=True)
        return size


def _checksum(file: str) -> int:
    checksum = 0
    with Path(file).open("rb") as stream:
        for block in iter(partial(stream.read, 2**20), b""):
            checksum = zlib.crc32(block, checksum)
    return checksum
