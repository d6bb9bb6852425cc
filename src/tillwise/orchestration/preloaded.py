"""The `airflow` command, with the libraries that tasks use already imported.

Tasks are forked from this process, so each is spared seconds of imports. Importing is all that may happen
here: a fork after OpenMP or CUDA has started can hang.
"""

from importlib import import_module

LIBRARIES = (
    "airflow.providers.standard.operators.hitl",
    "airflow.providers.standard.operators.trigger_dagrun",
    "matplotlib.backends.backend_svg",
    "matplotlib.figure",
    "mlflow.pyfunc",
    "mlflow.store.model_registry.sqlalchemy_store",
    "mlflow.store.tracking.sqlalchemy_workspace_store",
    "numba",
    "optuna.storages._rdb.models",
    "pyarrow.parquet",
    "sklearn.cluster",
    "sklearn.ensemble",
    "torch",
    "torch._dynamo",  # every optimiser imports it
)

if __name__ == "__main__":
    from airflow.__main__ import main

    for library in LIBRARIES:
        import_module(library)
    main()
