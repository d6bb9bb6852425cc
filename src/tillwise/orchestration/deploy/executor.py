"""The embedded stack's executor."""

import time
from collections import Counter
from typing import Any

from airflow.executors.local_executor import LocalExecutor

_IDLE_SECONDS = 0.5


class Executor(LocalExecutor):
    """A LocalExecutor that knows which tasks it is running, and wakes the scheduler when one ends.

    An approval is launched twice in one try: to ask, and to act on the answer. After a quick answer, the
    scheduler hears of the first launch's end when the second is under way. It takes that for a crash, and
    asks again, unless the executor says that it has the task. Celery's does, and LocalExecutor does not.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._launches: Counter[Any] = Counter()  # those that have not ended, by task and try

    def sync(self) -> None:
        """Idle here, in place of the scheduler's own sleep, which would delay each step of a run."""
        deadline = time.monotonic() + _IDLE_SECONDS
        while self.result_queue.empty() and time.monotonic() < deadline:
            time.sleep(0.02)
        super().sync()

    def queue_workload(self, workload: Any, session: Any) -> None:
        super().queue_workload(workload, session)
        self._launches[workload.key] += 1

    def change_state(self, key: Any, state: Any, info: Any = None, remove_running: bool = True) -> None:
        super().change_state(key, state, info, remove_running)
        if state in ("success", "failed"):
            self._launches -= Counter([key])

    def has_task(self, task_instance: Any) -> bool:
        return task_instance.key in self._launches or super().has_task(task_instance)
