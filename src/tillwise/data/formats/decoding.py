"""Turns a text file's bytes into UTF-8."""

import codecs

from charset_normalizer import from_bytes

from tillwise.errors import InputError

# Offered every encoding, the detector takes a table's few accents for Mac Cyrillic or HP Roman.
_USUAL = ["utf_8", "utf_16", "gb18030", "cp1252"]


def decode(data: bytes, place: str, encoding: str) -> tuple[bytes, list[str]]:
    """The text as UTF-8 with no byte-order mark, and a note if its encoding was a guess."""
    allowed = _USUAL if encoding == "auto" else [codecs.lookup(encoding).name.removesuffix("-sig")]
    readings = from_bytes(data, cp_isolation=allowed, threshold=100, preemptive_behaviour=False)
    # Other text is almost never valid UTF-8, however odd its symbols look.
    best = min(readings, key=lambda reading: "utf_8" not in reading.could_be_from_charset, default=None)
    if (
        best is None
        or b"\0\0\0" in data[:64]
        or data.startswith((b"PK\3\4", b"%PDF", b"\x1f\x8b", b"\xd0\xcf\x11"))
    ):
        known = "UTF-8, UTF-16, GBK or Windows-1252" if encoding == "auto" else encoding
        raise InputError(
            f"{place} is not text in {known}. Name its encoding with the setting encoding, or give it the "
            "ending of its real format, such as .xlsx or .csv.gz."
        )
    if "utf_8" in best.could_be_from_charset:
        return data.removeprefix(codecs.BOM_UTF8), []
    note = f"{place} is read as {best.encoding}. If its letters look wrong, use the setting encoding."
    return str(best).removeprefix("\ufeff").encode(), [note] if encoding == "auto" and not best.bom else []
