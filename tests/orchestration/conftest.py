import json
import signal

import pytest

from tests.orchestration.stack import running
from tests.page.suite import CONFIG, MODEL
from tests.support import TILLWISE, chromium, cli, quick
from tillwise.models.kinds import kinds


@pytest.fixture(scope="session")
def up(tmp_path_factory, products):
    """`tillwise up`, with every model set to train quickly, and copies of one for the lifecycle."""
    folder = tmp_path_factory.mktemp("up")
    cli("init", folder / "models")
    for kind in kinds():
        config = {"kind": kind, "trials": 0, "settings": quick(kind) | {"sample_scale": 0.2}}
        (folder / "models" / kind / "config.yaml").write_text(json.dumps(config))
    copy = {"kind": "product_segments", "trials": 0, "inputs": {"products": str(products)}}
    for name, promotion in (("north", "approve"), ("west", "approve"), ("east", "never")):
        copy["settings"] = quick("product_segments") | {"k": 3, "promotion": promotion}
        (folder / "models" / name).mkdir()
        (folder / "models" / name / "config.yaml").write_text(json.dumps(copy))
    (folder / "models" / MODEL).mkdir()
    (folder / "models" / MODEL / "config.yaml").write_text(json.dumps(CONFIG))
    users = {"AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,viewer:viewer"}
    with running([*TILLWISE, "up"], folder, signal.SIGINT, users) as stack:
        yield stack


@pytest.fixture
def stack(up, monkeypatch):
    for name in ("TILLWISE_HOME", "TILLWISE_MODELS"):
        monkeypatch.setenv(name, up.environment[name])
    return up


@pytest.fixture
def page(stack, request):
    """A browser that is logged in to Airflow. Its last view is kept in build/screenshots."""
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        page.set_default_timeout(60_000)
        page.goto(stack.airflow.url)
        page.fill("input[name=username]", stack.airflow.user)
        page.fill("input[name=password]", stack.airflow.password)
        page.click("button[type=submit]")
        page.wait_for_url(f"{stack.airflow.url}/")
        yield page
        page.screenshot(path=request.config.rootpath / "build" / "screenshots" / f"{request.node.name}.png")
