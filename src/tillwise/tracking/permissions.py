"""Explains a team's MLflow refusing a colleague, who begins as a reader."""

from collections.abc import Iterator
from contextlib import contextmanager

from mlflow.exceptions import MlflowException

from tillwise.errors import InputError


@contextmanager
def refusal_explained(experiment: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code != "PERMISSION_DENIED":
            raise
        raise InputError(
            f"Your MLflow login may not add runs to the experiment {experiment}. "
            "Ask an admin for the permission EDIT on it."
        ) from None
