"""Files on a disk or in S3: finding them, and their bytes."""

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
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import IO
from urllib.parse import unquote

import fsspec
import pyarrow as pa
from fsspec.compression import compr

from tillwise.data import limits
from tillwise.data.sources import has_password, redact, scheme
from tillwise.errors import InputError, closest

_PACKED = (".gz", ".bz2", ".xz", ".zip", ".zst")
_PACKINGS = {b"\x1f\x8b": "gzip", b"\xfd7zXZ": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"PK\3\4": "zip"}
_WORKBOOK_PARTS = ("[Content_Types].xml", "xl/", "_rels/", "docProps/", "mimetype")
_UNPACK_AT_ONCE = 2**28
_MAP_FROM = 2**20


@dataclass(frozen=True)
class File:
    filesystem: fsspec.AbstractFileSystem
    path: str
    place: str  # its name in messages
    folders: dict[str, str]  # the values of folders such as date=2024-01-31 between the source and it

    @property
    def suffix(self) -> str:
        """Such as `.csv`, for orders.CSV.gz too."""
        name = PurePosixPath(self.path.lower())
        return name.with_suffix("").suffix if name.suffix in _PACKED else name.suffix

    def digest(self) -> str:
        with reaching(self.place):
            if tag := self.filesystem.info(self.path).get("ETag"):
                return tag
            with self.filesystem.open(self.path) as stream:
                return hashlib.file_digest(stream, "sha256").hexdigest()

    def read(self) -> memoryview:
        """Return the bytes, unpacked."""
        with reaching(self.place):
            if scheme(self.place) != "s3" and self.filesystem.size(self.path) > _MAP_FROM:
                data = memoryview(pa.memory_map(self.path).read_buffer()).cast("B")
            else:
                data = memoryview(self.filesystem.cat_file(self.path))
        packing = _packing(data)
        return memoryview(self._unpack(bytes(data), packing)) if packing else data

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
        # botocore's errors share no base with OSError, and importing it would slow every local read.
        if not (isinstance(error, OSError) or type(error).__module__.startswith("botocore")):
            raise
        remote = scheme(place) == "s3"
        check = (
            "the bucket, AWS_ENDPOINT_URL and the AWS credentials"
            if remote
            else "the path and its permissions"
        )
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"{place} cannot be reached ({reason}). Check {check}.") from None


def find_files(address: str, limited: bool = True) -> list[File]:
    """Return the file at `address`, or else the visible files of that folder or pattern, in natural order.

    `limited` refuses more bytes than one process should hold.
    """
    filesystem, path = locate(address)
    with reaching(address):
        if filesystem.isfile(path):
            limits.check_bytes(address, filesystem.size(path) if limited else 0)
            return [File(filesystem, path, address, {})]
        if filesystem.isdir(path):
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
        File(filesystem, name, prefix + name, _folders(name[len(root) :]))
        for name in sorted(sizes, key=_natural)
    ]


def is_hidden(path: str) -> bool:
    """Tell whether a path is hidden, like Spark's _SUCCESS, Excel's ~$book.xlsx or macOS's ._orders.csv."""
    return any(part.startswith((".", "_", "~$")) for part in path.split("/"))


def _natural(path: str) -> list[int | str]:
    """Make a key that sorts part2 before part10."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"(\d+)", path))]


def _folders(path: str) -> dict[str, str]:
    pairs = (unquote(folder).split("=", 1) for folder in path.split("/")[:-1] if "=" in folder)
    return {name: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}
