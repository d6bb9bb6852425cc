"""How long work tells of its progress."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

Progress = Callable[[str, int, int], None]  # label, done, total


@dataclass
class ProgressLines:
    """For a log. Writes a line when a kind of work first appears, and then at most one every few seconds."""

    write: Callable[[str], object]
    quiet_seconds: float = 5.0
    _seen: set[str] = field(default_factory=set)
    _last: float = 0.0

    def __call__(self, label: str, done: int, total: int) -> None:
        if label not in self._seen or time.monotonic() - self._last > self.quiet_seconds:
            self._seen.add(label)
            self._last = time.monotonic()
            self.write(f"{label}: {done:,} of {total:,}" if total > 1 else label)
