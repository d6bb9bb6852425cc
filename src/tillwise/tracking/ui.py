"""MLflow's server, with a UI that opens on model training.

MLflow opens in its GenAI mode, which shows neither runs nor the registry, and its own links drop the mode
that an address asks for. Only the browser's storage lasts, so the first visit fills that in.
"""

from pathlib import Path

from mlflow.server import app as pages
from mlflow.server.fastapi_app import app

__all__ = ["app", "with_login"]
_CHOOSE_MODE = """<script>localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"'</script>"""


def with_login() -> object:
    """Make a team's server, which needs MLflow's extra `auth`."""
    from mlflow.server.auth import create_app

    return create_app()


def _front_page() -> str:
    page = Path(str(pages.static_folder), "index.html").read_text(encoding="utf-8")
    return page.replace("</head>", f"{_CHOOSE_MODE}</head>")


pages.view_functions["serve"] = _front_page  # the view itself, so that a login is still asked for first
