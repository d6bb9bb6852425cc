"""Turns a text file's bytes into UTF-8."""

import codecs
import re
from itertools import cycle, islice

import numpy as np
import pyarrow as pa

from tillwise.errors import InputError

# Offered every encoding, the detector takes a table's few accents for Mac Cyrillic or HP Roman.
_USUAL = ["utf_8", "utf_16", "gb18030", "cp1252"]
_BLOCK = 2**16
_WORD = re.compile(rb"[A-Za-z]{0,20}+[\x80-\xff][0-9@-\xff]*")


def decode(data: memoryview, place: str, encoding: str) -> tuple[memoryview, list[str]]:
    """Decode text to UTF-8 with no byte-order mark, with a note if its encoding was a guess."""
    name = _guess(_sample(data)) if encoding == "auto" else encoding
    try:
        if codecs.lookup(name).name == "utf-8":  # checked where it lies, since a copy would double the time
            ends = pa.array([0, len(data)]).buffers()[1]
            pa.LargeStringArray.from_buffers(1, ends, pa.py_buffer(data)).validate(full=True)
        else:
            data = memoryview(str(data, name).encode())
    except (UnicodeError, pa.ArrowInvalid):
        raise InputError(
            f"{place} is not {name.replace('_', '-')} text throughout. It may be cut short. Otherwise name "
            "its encoding with the setting encoding, or save it as UTF-8."
        ) from None
    guessed = encoding == "auto" and not name.startswith("utf")
    note = f"{place} is read as {name}. If its letters look wrong, use the setting encoding."
    return data[3:] if data[:3] == codecs.BOM_UTF8 else data, [note] if guessed else []


def _guess(sample: bytes) -> str:
    from charset_normalizer import from_bytes  # Parquet needs no reader of text

    readings = from_bytes(sample, cp_isolation=_USUAL, threshold=100, preemptive_behaviour=False)
    ranked = [name for reading in readings for name in reading.could_be_from_charset]
    # Other text is almost never valid UTF-8, however odd its symbols look.
    return "utf_8" if "utf_8" in ranked or not ranked else ranked[0]


def _sample(data: memoryview) -> bytes:
    """Return the first words that are not ASCII. Among a table's digits, the detector would overlook them."""
    if data[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return bytes(data[:4])
    codes = np.frombuffer(data, np.uint8)
    for start in range(0, len(codes), _BLOCK):
        if codes[start : start + _BLOCK].max() > 127:
            words = _WORD.findall(data[max(start - 20, 0) : start + 2 * _BLOCK])
            whole = words[:-1] if len(words) > 1 and start + 2 * _BLOCK < len(data) else words
            return b" ".join(islice(cycle(whole), 500))
    return b""
