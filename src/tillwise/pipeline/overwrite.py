"""Keeps results from landing on users' inputs, or on a file that Tillwise did not write."""

import glob
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

import pandas as pd
import pyarrow.parquet as pq
from fsspec.utils import glob_translate

from tillwise.data.sources import is_database, redact, scheme, split_sheet
from tillwise.data.storage import find_files, is_hidden, locate, reaching
from tillwise.errors import InputError
from tillwise.pipeline.config.folders import load_config, model_names

VERSION_COLUMN = "model_version"  # which all scores have


def protect_inputs(outs: Iterable[str], sources: Iterable[str], whose: str = "") -> None:
    """Refuse a destination that one of `sources` reads, or would read once it is written."""
    sources = list(sources)
    for out in outs:
        if any(_overlap(out, source) for source in sources):
            raise InputError(f"{redact(out)} is also an input{whose}. Write the results somewhere else.")


def protect_all_inputs(outs: Iterable[str], sources: Iterable[str]) -> None:
    """Protect these sources, and those from which any model is set to learn or has learned."""
    outs = list(outs)
    protect_inputs(outs, sources)
    for whose, theirs in _training_sources():
        protect_inputs(outs, theirs, f" of {whose}")


def protect_others_file(out: str) -> None:
    """Refuse to replace a file that holds anything but scores. A database makes this check itself."""
    if is_database(out):
        return
    files, path = locate(out)
    with reaching(out):
        data = files.cat_file(path) if files.isfile(path) else b""
    if data and VERSION_COLUMN not in _headers(io.BytesIO(data), PurePosixPath(path).suffix.lower()):
        raise InputError(
            f"{out} holds something other than scores, which would be lost. Choose another name."
        )


def _training_sources() -> Iterator[tuple[str, Iterable[str]]]:
    from tillwise.tracking.runs import training_sources  # `fit` runs without MLflow

    for whose, sources in training_sources().items():
        # An upload or a DataFrame is logged by a name, which is no path from the working folder.
        yield whose, [source for source in sources if scheme(source) or Path(source).is_absolute()]
    for model in model_names():
        with suppress(InputError):  # a broken folder trains on nothing
            yield f"{model}/config.yaml", load_config(model).inputs.values()


def _overlap(out: str, source: str) -> bool:
    if is_database(out) or is_database(source):
        return redact(out) == redact(source)
    source = split_sheet(source)[0]
    target, root = _real(out), _real(source)
    if root.is_relative_to(target):  # Spark replaces a whole folder
        return True
    if target.is_relative_to(root):
        return not is_hidden(str(target.relative_to(root)))
    if glob.has_magic(source) and re.match(glob_translate(str(root)), str(target)):
        return True
    return not (scheme(out) == "s3" or scheme(source) == "s3") and _is_linked(str(target), source)


def _real(address: str) -> PurePosixPath:
    path = address.partition("://")[2] if scheme(address) else address
    return PurePosixPath(f"s3:/{path}" if scheme(address) == "s3" else os.path.realpath(path))


def _is_linked(path: str, source: str) -> bool:
    """Tell whether `source` reads this file under another name: by a link, or in another case."""
    with suppress(InputError, OSError):  # either may not exist
        return Path(path).exists() and any(
            Path(path).samefile(f.path) for f in find_files(source, limited=False)
        )
    return False


def _headers(file: io.BytesIO, suffix: str) -> list[str]:
    from python_calamine import CalamineError

    try:
        if suffix == ".parquet":
            return pq.read_schema(file).names
        if suffix == ".xlsx":
            return list(pd.read_excel(file, nrows=0, engine="calamine").columns)
        return list(pd.read_csv(file, nrows=0, sep="\t" if suffix == ".tsv" else ",").columns)
    except (ValueError, OSError, CalamineError):
        return []
