"""Puts a run's workbook in a user's folder, and never over one that the user made or has edited.

Its name is a common one, and people work in it. So a hidden file keeps the checksum of what we last wrote.
"""

import hashlib
import json
import shutil
from itertools import chain, count
from pathlib import Path

from tillwise.files import keep_private, replacing

WORKBOOK = "results.xlsx"  # which not every model makes
_CHECKSUM = ".results.json"


def place_workbook(source: Path, out: Path) -> None:
    """Replace our earlier workbook in `out` with the one in the folder `source`, or with none."""
    earlier, target = own_workbook(out), None
    if (source / WORKBOOK).exists():
        paths = (out / name for name in chain([WORKBOOK], (f"results-{n}.xlsx" for n in count(2))))
        target = next(path for path in paths if path == earlier or not path.exists())
        with replacing(target) as draft:
            shutil.copy(source / WORKBOOK, draft)
        with replacing(out / _CHECKSUM) as draft:
            draft.write_text(json.dumps({"name": target.name, "sha256": _checksum(target)}), encoding="utf-8")
            keep_private(draft)
    else:
        (out / _CHECKSUM).unlink(missing_ok=True)
    if earlier and earlier != target:
        earlier.unlink()


def own_workbook(out: Path) -> Path | None:
    """Find the workbook that we last wrote in `out`, if it is still as we left it."""
    if not (out / _CHECKSUM).exists():
        return None
    written = json.loads((out / _CHECKSUM).read_bytes())
    path = out / Path(written["name"]).name
    return path if path.is_file() and _checksum(path) == written["sha256"] else None


def workbook_notes(out: Path | None) -> list[str]:
    """Say where the workbook went, if that is not its usual name."""
    if not (out and (own := own_workbook(out))) or own.name == WORKBOOK:
        return []
    return [f"{out / WORKBOOK} is yours, or has been edited, and is left alone. This run's is {own}."]


def _checksum(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
