"""Makes a process that imports large libraries start and end sooner."""

import atexit
import gc


def collect_less_often() -> None:
    """MLflow, Airflow and torch make a million lasting objects as they load, and Python rescans them."""
    gc.set_threshold(200_000, 20, 20)
    atexit.register(gc.freeze)  # and would scan again on its way out
