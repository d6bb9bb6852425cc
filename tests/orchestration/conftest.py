import json
import signal

import pytest

from tests.orchestration.stack import running
from tests.page.browser import Client, new_context
from tests.page.suite import CONFIG, MODEL
from tests.support import TILLWISE, chromium, cli, quick
from tillwise.models.kinds import kinds


@pytest.fixture(scope="package")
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


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def admins_context(up, browser):
    """It has Airflow's cookie, and keeps its cache from test to test. The page's tests use the login form."""
    context = new_context(browser, 1400)
    token = Client(up.airflow.url, (up.airflow.user, up.airflow.password)).session.cookies["_token"]
    context.add_cookies([{"name": "_token", "value": token, "url": up.airflow.url}])
    return context


@pytest.fixture
def page(stack, admins_context, request):
    """A tab that is logged in to Airflow. Its last view is kept in build/screenshots."""
    with admins_context.new_page() as page:
        page.set_default_timeout(60_000)
        yield page
        page.screenshot(path=request.config.rootpath / "build" / "screenshots" / f"{request.node.name}.png")
