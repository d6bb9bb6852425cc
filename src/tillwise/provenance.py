"""Digests that say which code, data and settings made a result."""

import hashlib
import json
from functools import cache
from pathlib import Path
from typing import Any

__version__ = "0.1.0"  # here, and not only in a package's metadata, so that a bare checkout knows it


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:24]


@cache
def code_version() -> str:
    """Return the release and a hash of the source, which also tells edited checkouts apart."""
    source = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        if "_shipped" not in path.parts:  # so that a wheel agrees with the checkout that it was built from
            source.update(path.read_bytes())
    return f"{__version__}+{source.hexdigest()[:12]}"
