"""MLflow's server, with a UI that opens on model training.

MLflow opens in its GenAI mode, which shows neither runs nor the registry, and its own links drop the mode
that an address asks for. Only the browser's storage lasts, so the first visit fills that in.
"""

from pathlib import Path

from flask import request
from mlflow.server import app as pages
from mlflow.server.fastapi_app import app

__all__ = ["app"]
_CHOOSE_MODE = """<script>localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"'</script>"""


@pages.before_request
def _front_page() -> str | None:
    if request.path != "/":
        return None
    page = Path(str(pages.static_folder), "index.html").read_text(encoding="utf-8")
    return page.replace("</head>", f"{_CHOOSE_MODE}</head>")
