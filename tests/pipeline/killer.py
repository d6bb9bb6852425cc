"""Runs the CLI in a process of its own, which dies of SIGKILL at a chosen point."""

import multiprocessing
import os
import pkgutil
import signal

from tillwise.cli import tillwise

# Each process is a fork of one that has done the imports, and nothing else.
_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(
    [
        "matplotlib.figure",
        "mlflow.store.model_registry.sqlalchemy_store",
        "mlflow.store.tracking.sqlalchemy_store",
        "tillwise.models.product_segments.trainer",
        "tillwise.pipeline.promotion.register",
        "tillwise.pipeline.training.sweep",
    ]
)


def killed(point, command):
    """`point` is a place, the name of a function there, and the call on whose return the process dies."""
    process = _forks.Process(target=_run, args=(*point, list(map(str, command)), dict(os.environ)))
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL


def _run(place, name, calls, command, environment):
    os.environ.update(environment)
    real, left = getattr(holder := pkgutil.resolve_name(place), name), iter(range(calls - 1))

    def fatal(*arguments, **keywords):
        result = real(*arguments, **keywords)
        if next(left, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(holder, name, fatal)
    tillwise(command)
