"""Runs code in a process of its own, under a cap on memory."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

# The cap counts memory that is only reserved, as threads and allocators do, so it is a backstop.
_SPARE = 2 * 2**30
_CHILD = """
import json, resource, runpy, sys
module, name, arguments, cap = json.loads(sys.argv[1])
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
answer = runpy.run_module(module)[name](*arguments)
peak = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([answer, peak * 1024]))
"""


def capped(megabytes, function, *arguments):
    """Give the answer of a test module's function, and fail if it held more memory than that."""
    if sys.platform != "linux":
        pytest.skip("memory is capped and measured as on Linux")
    root = Path(__file__).parents[1]
    module = ".".join(Path(function.__code__.co_filename).relative_to(root).with_suffix("").parts)
    call = json.dumps([module, function.__name__, arguments, megabytes * 10**6 + _SPARE])
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system"}
    done = subprocess.run(
        [sys.executable, "-c", _CHILD, call], cwd=root, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-3000:]
    answer, peak = json.loads(done.stdout.splitlines()[-1])
    assert peak < megabytes * 10**6
    return answer
