"""Runs a container's command with the settings that a team shares with the embedded stack."""

import os
import sys
from pathlib import Path

from tillwise.orchestration.deploy.environment import common_environment, declare_mlflow_app

if __name__ == "__main__":
    environment = common_environment() | dict(os.environ)
    if sys.argv[1:3] == ["mlflow", "server"]:
        # Ours is found first, under the name of the app that it wraps: MLflow prepares logins only for that.
        app = declare_mlflow_app(Path.home() / "mlflow-app", "basic-auth", "tillwise.tracking.ui:with_login")
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(app), os.environ.get("PYTHONPATH")]))
    os.execvpe(sys.argv[1], sys.argv[1:], environment)
