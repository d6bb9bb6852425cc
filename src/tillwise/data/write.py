"""The one writer: a frame goes to a file, to S3 or to a SQL table, whole or not at all."""

import os
from pathlib import Path, PurePosixPath

import pandas as pd

from tillwise.data.formats.output import WRITERS
from tillwise.data.sources import is_database, scheme, split_sheet
from tillwise.data.storage import locate, reaching
from tillwise.errors import InputError
from tillwise.files import replacing


def check_destination(destination: str) -> None:
    """Refuse a place that cannot be written, or where writing would destroy other work. Changes nothing."""
    if is_database(destination):
        from tillwise.data.sql import check_table  # SQLAlchemy is slow to import

        check_table(destination)
        return
    filesystem, path = locate(destination)
    if split_sheet(destination)[1]:
        raise InputError(
            f"{destination}: results get a workbook of their own. Leave out the # and the sheet."
        )
    if _suffix(path) not in WRITERS:
        raise InputError(f"{destination}: the name must end in one of {', '.join(WRITERS)}.")
    with reaching(destination):
        if filesystem.isdir(path):
            raise InputError(f"{destination} is a folder. Name a file.")
        if scheme(destination) == "s3":
            filesystem.call_s3(
                "list_objects_v2", Bucket=path.partition("/")[0], Prefix=path.partition("/")[2], MaxKeys=1
            )
        else:
            _check_writable(Path(path), destination)
        if _suffix(path) == ".xlsx" and filesystem.exists(path):
            from tillwise.data.formats.workbook import sheet_names  # a light install has no Excel reader

            if len(sheet_names(filesystem.cat_file(path))) > 1:
                raise InputError(
                    f"{destination} has several sheets, which would be lost. Choose another name."
                )


def write_table(frame: pd.DataFrame, destination: str) -> None:
    if is_database(destination):
        from tillwise.data import sql

        sql.write_table(frame, destination)
        return
    check_destination(destination)
    write_bytes(WRITERS[_suffix(destination)](frame, destination), destination)


def write_bytes(data: bytes, destination: str) -> None:
    """Put any file on the disk or in S3."""
    filesystem, path = locate(destination)
    with reaching(destination):
        if scheme(destination) == "s3":
            filesystem.pipe_file(path, data)  # S3 shows an object only once all of it has arrived
        else:
            with replacing(Path(path).resolve()) as draft:
                draft.write_bytes(data)


def _suffix(path: str) -> str:
    return PurePosixPath(path).suffix.lower()


def _check_writable(file: Path, destination: str) -> None:
    folder = next(parent for parent in file.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)) or (
        file.exists() and not os.access(file, os.W_OK)
    ):
        raise InputError(f"{destination} cannot be written. Check {folder} and its permissions.")
