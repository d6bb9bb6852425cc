"""Tunes a process of ours, which imports large libraries and makes many short-lived arrays."""

import atexit
import gc


def tune_process() -> None:
    # MLflow, Airflow and torch make a million lasting objects as they load, and Python rescans them.
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)  # and would scan again on its way out
    # glibc returns freed arrays to the system, and faults them in again, until it has once seen a larger
    # block freed (see M_MMAP_THRESHOLD in mallopt(3)). This is the largest that counts, and is never touched.
    bytes(31 * 2**20)
