"""The `airflow` command, made quicker to start and to run tasks.

A process that forks tasks first imports what they all use, which spares each of them seconds.
Importing is all that may happen here: a fork after OpenMP or CUDA has started can hang.
"""

import gc
import sys
from collections.abc import Iterable
from importlib import import_module

from tillwise.startup import tune_process

LIBRARIES = (
    "airflow.providers.standard.operators.hitl",
    "airflow.providers.standard.operators.trigger_dagrun",
    "matplotlib.backends.backend_svg",
    "matplotlib.figure",
    "mlflow.pyfunc",
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_workspace_store",
    "mlflow.tracing.processor.base_mlflow",
    "numba",
    "optuna.storages._rdb.models",
    "pyarrow.parquet",
    "sklearn.cluster",
    "sklearn.ensemble",
    "tillwise.orchestration.airflow.dags",
    "tillwise.pipeline.runner",
    "tillwise.pipeline.scoring.score",
    "torch",
    "torch._dynamo",  # every optimiser imports it
)


def preload(libraries: Iterable[str]) -> None:
    """Import what can be imported. Some of these are other projects' private modules, which may move."""
    for library in libraries:
        try:
            import_module(library)
        except Exception as error:  # it only saves time, and a task that needs the library will say so
            print(f"{library} is not preloaded, so tasks may start more slowly: {error!r}", file=sys.stderr)
    gc.freeze()


if __name__ == "__main__":
    tune_process()
    from airflow.__main__ import main

    if sys.argv[1] in ("scheduler", "celery"):
        preload(LIBRARIES)
    main()
