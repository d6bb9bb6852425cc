"""Reviews drafts and exports scores in processes of their own.

Either may take gigabytes and import torch, and the API server also serves every task's heartbeat.
"""

import logging
import os
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tillwise.errors import InputError
from tillwise.startup import tune_process

PATIENCE_SECONDS = 900
_REFUSED = 2
_ADVICE = "It may be too large for this machine: try a shorter period. The API server's log has the details."

_pool = ThreadPoolExecutor(2, "tillwise-page")
_work: dict[tuple[str, ...], Future[str | None]] = {}
_lock = threading.Lock()


def submit(*words: str) -> Future[str | None]:
    """Start the work, unless it is under way. The result is why it failed, if it did."""
    with _lock:
        for finished in [key for key, future in _work.items() if future.done()]:
            del _work[finished]
        if words not in _work:
            _work[words] = _pool.submit(_run, words)
        return _work[words]


def _run(words: tuple[str, ...]) -> str | None:
    command = [sys.executable, "-P", "-m", __name__, *words]
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"This took more than {PATIENCE_SECONDS // 60} minutes, and was stopped. Try a shorter period."
    if done.returncode == _REFUSED:
        return done.stdout.strip()
    if done.returncode:
        logging.getLogger(__name__).error("%s ended with %s: %s", words, done.returncode, done.stderr[-5000:])
        return f"The work on this file stopped unexpectedly. {_ADVICE}"
    return None


def _main(work: str, key: str, *others: str) -> None:
    os.nice(5)
    with suppress(OSError):  # if memory runs out, Linux is to end this and not a server
        Path("/proc/self/oom_score_adj").write_text("1000")
    tune_process()
    if work == "review":
        from tillwise.pipeline.reviewing import review
        from tillwise.pipeline.uploads import Draft

        review(draft := Draft.load(key)).save(draft)
    else:
        from tillwise.pipeline.scoring.results import export

        export(key, *others)


if __name__ == "__main__":
    try:
        _main(*sys.argv[1:])
    except InputError as error:
        print(error)
        sys.exit(_REFUSED)
