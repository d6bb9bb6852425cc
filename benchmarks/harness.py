"""What benchmark cases share. A module in `cases/` has `run()`, which yields `Race`s and `Measure`s."""

import json
import os
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parent
PEER_PYTHON = ROOT.parent / "build" / "peers" / "bin" / "python"


@dataclass(frozen=True)
class Race:
    """Our time and a peer's for the same work, on the same data and threads."""

    case: str
    peer: str
    our_seconds: float
    peer_seconds: float
    workload: str
    first_call_seconds: float | None = None  # includes compiling

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.our_seconds


@dataclass(frozen=True)
class Measure:
    """A figure with no peer, such as peak memory."""

    case: str
    value: float
    unit: str
    workload: str


def timed(work: Callable[[], Any], repeats: int = 3) -> tuple[float, Any]:
    """The best time of `repeats`, and the last result."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


@contextmanager
def one_core() -> Iterator[None]:
    """Hold this thread to one core, with the threads and the peers that it starts."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def run_peer(script: str, *arguments: object) -> dict[str, Any]:
    """Run a script of `peers/` in the peers' environment. Its last line of output is JSON."""
    command = [PEER_PYTHON, ROOT / "peers" / script, *map(str, arguments)]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def run_case(name: str) -> list[Race | Measure]:
    return list(import_module(f"benchmarks.cases.{name}").run())


def peak_gigabytes() -> float:
    """Of this process, on Linux. Not getrusage, whose peak a new process inherits from its parent."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e9
