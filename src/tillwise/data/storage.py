"""Files on a disk or in S3: finding them, and their bytes."""

import errno
import glob
import hashlib
import io
import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote

import fsspec
import numpy as np
import pyarrow as pa
from fsspec.compression import compr

from tillwise.data import limits
from tillwise.data.outages import is_s3_outage, s3_status
from tillwise.data.sources import has_password, redact, scheme
from tillwise.errors import InputError, OutageError, closest

_PACKED = (".gz", ".bz2", ".xz", ".zip", ".zst")
_PACKINGS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"PK\3\4": "zip"}
_WORKBOOK_PARTS = ("[Content_Types].xml", "xl/", "_rels/", "docProps/", "mimetype")
_UNPACK_AT_ONCE = 2**28


@dataclass
class File:
    filesystem: fsspec.AbstractFileSystem
    path: str
    place: str  # its name in messages
    folders: dict[str, str]  # the values of folders such as date=2024-01-31 between the source and it
    tag: str | None = None  # an object's ETag when it was found; no other version of it is read
    _held: memoryview | None = field(default=None, repr=False)  # the bytes, from `pin` until `read`

    @property
    def suffix(self) -> str:
        """Such as `.csv`, for orders.CSV.gz too."""
        name = PurePosixPath(self.path.lower())
        return name.with_suffix("").suffix if name.suffix in _PACKED else name.suffix

    def pin(self) -> str:
        """Give a digest of the bytes that the next `read` gives, whatever becomes of the file meanwhile."""
        if self.tag:
            return self.tag
        with reaching(self.place):
            self._held = self._fetch()
        return hashlib.sha256(self._held).hexdigest()

    def read(self) -> memoryview:
        """Return the bytes, unpacked."""
        with reaching(self.place):
            data, self._held = self._fetch() if self._held is None else self._held, None
        packing = _packing(data)
        return memoryview(self._unpack(bytes(data), packing)) if packing else data

    def _fetch(self) -> memoryview:
        data = self._download() if scheme(self.place) == "s3" else _copy(Path(self.path))
        if data is None:
            raise OutageError(f"{self.place} changed while it was being read. Try again once it is written.")
        return data

    def _download(self) -> memoryview | None:
        """Fetch an object, or give None if it was replaced. A large one comes in parts, which must agree."""
        self.filesystem.s3_additional_kwargs = {"IfMatch": self.tag} if self.tag else {}
        try:
            return memoryview(self.filesystem.cat_file(self.path))
        except OSError as error:
            if s3_status(error) == HTTPStatus.PRECONDITION_FAILED:
                return None
            raise
        finally:
            self.filesystem.s3_additional_kwargs = {}

    def _unpack(self, data: bytes, packing: str) -> bytes:
        try:
            with self._open_packed(data, packing) as stream:
                start = stream.read(_UNPACK_AT_ONCE)
                size = len(start)
                # A small file may unpack to any size, so measure a large one before holding it.
                while size <= limits.MAX_BYTES and (block := stream.read(2**24)):
                    size += len(block)
            limits.check_bytes(self.place, size)
            if size == len(start):
                return start
            with self._open_packed(data, packing) as stream:
                return stream.read(size)
        except (OSError, EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(
                f"{self.place} cannot be unpacked ({error}). It may be cut short: copy or export it again."
            ) from None

    def _open_packed(self, data: bytes, packing: str) -> IO[bytes]:
        if packing == "zstd":
            return pa.CompressedInputStream(pa.BufferReader(data), packing)
        if packing != "zip":
            return compr[packing](io.BytesIO(data), mode="rb")
        archive = zipfile.ZipFile(io.BytesIO(data))
        names = [name for name in archive.namelist() if not (name.endswith("/") or is_hidden(name))]
        if len(names) != 1:
            raise InputError(
                f"{self.place} holds {len(names)} files. Unpack it, and give the file or folder."
            )
        return archive.open(names[0])


def _copy(path: Path) -> memoryview | None:
    """Read a local file, or give None if it was written to meanwhile.

    It is not mapped, since a mapped file that is then cut short kills the process.
    """
    with path.open("rb") as stream:
        before = os.fstat(stream.fileno())
        data = np.empty(before.st_size, np.uint8).data  # in huge pages, which fill faster than `bytes`
        size, after = stream.readinto(data), os.fstat(stream.fileno())
    whole = size == before.st_size == after.st_size and before.st_mtime_ns == after.st_mtime_ns
    return data.toreadonly() if whole else None


def _packing(data: memoryview) -> str | None:
    """Tell from its bytes how a file is packed, since browsers unpack downloads and keep their names."""
    start = bytes(data[:64])
    if re.match(rb"BZh\d(1AY&SY|\x17rE8P)", start):
        return "bz2"
    packing = next((name for mark, name in _PACKINGS.items() if start.startswith(mark)), None)
    return None if packing == "zip" and _is_workbook(data) else packing


def _is_workbook(data: memoryview) -> bool:
    try:
        names = zipfile.ZipFile(pa.BufferReader(data)).namelist()
    except (zipfile.BadZipFile, OSError):  # cut short, so go by its first member
        names = [str(data[30:60], "ascii", "ignore")]
    return any(name.startswith(_WORKBOOK_PARTS) for name in names)


def locate(address: str) -> tuple[fsspec.AbstractFileSystem, str]:
    if has_password(address) and scheme(address) != "s3":
        raise InputError(
            f"{redact(address)} is neither a path nor a database's URL. Write it as "
            "postgresql://user@host:5432/database#table."
        )
    if has_password(address):
        raise InputError(
            f"{redact(address)} holds a key. Remove it, and set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY."
        )
    path = address.partition("://")[2] if scheme(address) else address
    if scheme(address) == "s3":
        # No caches: a long-lived worker must see today's files and credentials.
        return fsspec.filesystem("s3", skip_instance_cache=True, use_listings_cache=False), path.rstrip("/")
    return fsspec.filesystem("file"), os.path.abspath(os.path.expanduser(path))  # noqa: PTH100, PTH111


@contextmanager
def reaching(place: str) -> Iterator[None]:
    """Word a failure of the disk or of S3."""
    try:
        yield
    except Exception as error:
        remote, reason = scheme(place) == "s3", getattr(error, "strerror", None) or error
        if remote and is_s3_outage(error):
            raise OutageError(
                f"{place} is not available ({str(reason) or 'it timed out'}). Try again, or if this "
                "lasts, check the server and AWS_ENDPOINT_URL."
            ) from None
        # botocore's errors share no base with OSError, and importing it would slow every local read.
        if not (isinstance(error, OSError) or type(error).__module__.startswith("botocore")):
            raise
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
            raise InputError(f"{place} cannot be written ({reason}). Free some space there.") from None
        check = (
            "the bucket, AWS_ENDPOINT_URL and the AWS credentials"
            if remote
            else "the path and its permissions"
        )
        raise InputError(f"{place} cannot be reached ({reason}). Check {check}.") from None


def find_files(address: str, limited: bool = True) -> list[File]:
    """Return the file at `address`, or else the visible files of that folder or pattern, in natural order.

    `limited` refuses more bytes than one process should hold.
    """
    filesystem, path = locate(address)
    with reaching(address):
        entry = _entry(filesystem, path)
        if entry.get("type") == "file":
            limits.check_bytes(address, entry["size"] if limited else 0)
            return [File(filesystem, path, address, {}, entry.get("ETag"))]
        if entry.get("type") == "directory":
            root, found = path, filesystem.find(path, detail=True)
        else:
            root = re.split(r"[*?\[]", path)[0].rpartition("/")[0]
            found = filesystem.glob(path, detail=True) if glob.has_magic(path) else {}
        sizes = {
            name: facts["size"]
            for name, facts in found.items()
            if facts["type"] != "directory" and not is_hidden(name[len(root) :]) and not name.endswith("/")
        }
        if not sizes:
            near = filesystem.ls(root, detail=False) if filesystem.isdir(root) else []
            close = closest(PurePosixPath(path).name, [PurePosixPath(name).name for name in near])
            hint = f"Did you mean '{close}'?" if close else "Check the path."
            raise InputError(f"There is no file at {address}. {hint}")
    limits.check_bytes(address, sum(sizes.values()) if limited else 0)
    prefix = "s3://" if scheme(address) == "s3" else ""
    return [
        File(filesystem, name, prefix + name, _folders(name[len(root) :]), found[name].get("ETag"))
        for name in sorted(sizes, key=_natural)
    ]


def _entry(filesystem: fsspec.AbstractFileSystem, path: str) -> dict[str, Any]:
    """Describe what is at `path`, if anything. `isfile` would take an outage for an absent file."""
    try:
        return filesystem.info(path)
    except (FileNotFoundError, NotADirectoryError):
        return {}


def is_hidden(path: str) -> bool:
    """Tell whether a path is hidden, like Spark's _SUCCESS, Excel's ~$book.xlsx or macOS's ._orders.csv."""
    return any(part.startswith((".", "_", "~$")) for part in path.split("/"))


def _natural(path: str) -> list[int | str]:
    """Make a key that sorts part2 before part10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", path))]


def _folders(path: str) -> dict[str, str]:
    pairs = (unquote(folder).split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {name: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
