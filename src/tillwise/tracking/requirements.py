"""What rebuilds a version's environment: a wheel of the running code, and the versions of all that it needs.

Tillwise is on no index, and the checkout or wheel that it came from may have changed or gone.
"""

import base64
import hashlib
import io
import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution, metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tillwise import workspace
from tillwise.models.kinds import BUILT_IN, plugins, spec_of
from tillwise.provenance import __version__

_STEM = f"tillwise-{__version__}"
WHEEL = f"wheels/{_STEM}-py3-none-any.whl"  # from the version's folder, where MLflow runs pip


@contextmanager
def requirements(kind: str) -> Iterator[list[str]]:
    """Give the lines for MLflow, which copies in the file of constraints that the last one names."""
    extra = f"[{name}]" if (name := spec_of(kind).extra) else ""
    package = plugin.dist.name if (plugin := plugins().get(kind)) and plugin.dist else "tillwise"
    lines = [WHEEL + extra] if package == "tillwise" else [WHEEL, package + extra + _origin(package)]
    found, own = installed_versions("tillwise", package + extra), {"tillwise", canonicalize_name(package)}
    pins = [f"{name}=={found[name]}\n" for name in sorted(found.keys() - own)]
    with tempfile.TemporaryDirectory() as scratch:
        (constraints := Path(scratch, "constraints.txt")).write_text("".join(pins), encoding="utf-8")
        yield [*lines, f"-c {constraints}"]


def add_wheel(folder: Path) -> None:
    (folder / WHEEL).parent.mkdir()
    (folder / WHEEL).write_bytes(_wheel())


def _origin(package: str) -> str:
    """Point at where a plugin came from, so that pip never takes a stranger's package of that name."""
    installed = distribution(package)
    if not (recorded := installed.read_text("direct_url.json")):
        return f"=={installed.version}"
    origin = json.loads(recorded)
    if vcs := origin.get("vcs_info"):
        return f" @ {vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f" @ {origin['url']}"


@cache
def installed_versions(*roots: str) -> dict[str, str]:
    """Find the versions of these packages and of all that they need. A label such as +cpu is left out."""
    waiting = [Requirement(root) for root in roots]
    seen: set[tuple[str, str]] = set()
    found: dict[str, str] = {}
    while waiting:
        wanted = waiting.pop()
        name = canonicalize_name(wanted.name)
        if not (extras := {extra for extra in ("", *wanted.extras) if (name, extra) not in seen}):
            continue
        seen |= {(name, extra) for extra in extras}
        try:
            described = metadata(name)
        except PackageNotFoundError:  # left out of this install, and so of no use to the model
            continue
        found[name] = Version(described["Version"]).public
        needs = map(Requirement, described.get_all("Requires-Dist", []))
        waiting += [n for n in needs if not n.marker or any(n.marker.evaluate({"extra": e}) for e in extras)]
    return found


@cache
def _wheel() -> bytes:
    """Pack the running code with the installed package's metadata."""
    package, installed, info = Path(__file__).parents[1], distribution("tillwise"), f"{_STEM}.dist-info"
    files = {
        f"tillwise/{path.relative_to(package).as_posix()}": path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and not {"__pycache__", "_shipped"} & set(path.relative_to(package).parts)
    }
    for path in sorted(workspace.shipped("dags").glob("*.py")):
        files[f"tillwise/_shipped/dags/{path.name}"] = path.read_bytes()
    for kind in BUILT_IN:  # not the folders themselves, into which a password may have been written
        files[f"tillwise/_shipped/models/{kind}/config.yaml"] = f"kind: {kind}\n".encode()
    for name in ("METADATA", "entry_points.txt"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = (
        b"Wheel-Version: 1.0\nGenerator: tillwise\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    )
    record = [f"{name},sha256={_checksum(data)},{len(data)}\n" for name, data in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as wheel:
        for name, data in files.items():
            wheel.writestr(name, data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _checksum(data: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
