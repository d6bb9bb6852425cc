"""The real Airflow and MLflow, driven through the API and through a browser."""

import json
import re
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import psutil
import pytest
from playwright.sync_api import expect

import tillwise
from tests.models.store_forecast.helpers import questions
from tests.services import postgres
from tests.support import SEGMENTS, cli, runs, status, three_groups
from tillwise.data.sample.shop import Shop
from tillwise.data.write import write_table
from tillwise.models.kinds import dataset_class, kinds, spec_of

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("servers")]


def test_up_listens_on_loopback_alone_and_keeps_its_password_private(stack):
    addresses = set()
    for process in stack.family():
        with suppress(psutil.NoSuchProcess):
            addresses |= {c.laddr.ip for c in process.net_connections() if c.status == psutil.CONN_LISTEN}
    assert addresses == {"127.0.0.1"}
    passwords = Path(stack.environment["TILLWISE_HOME"], "airflow", "passwords.json")
    assert passwords.stat().st_mode & 0o077 == 0


def test_a_busy_port_is_named_with_its_option():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        port = busy.getsockname()[1]
        printed = cli("up", "--airflow-port", port, exits=2)
    assert f"Port {port}" in printed and "--airflow-port" in printed


def test_all_training_dags_at_once_and_one_of_them_twice(stack, tmp_path):
    models = [kind for kind in kinds() if not spec_of(kind).extra and kind != SEGMENTS]
    started = [stack.airflow.trigger(f"{model}_train", {}) for model in models]
    for rows in (140, 150):  # near in size, or the smaller would be held if it came second
        three_groups(rows).to_csv(tmp_path / f"{rows}.csv", index=False)
        conf = {"input_products": str(tmp_path / f"{rows}.csv"), "k": 3, "promotion": "auto"}
        started.append(stack.airflow.trigger(f"{SEGMENTS}_train", conf))
    for run in started:
        stack.finish(run)

    assert all(status(model)["champion"] for model in models)
    assert status()["versions"] == [1, 2]
    for run in runs(role="model"):
        source = json.loads(run.inputs.dataset_inputs[0].dataset.source)["uri"]
        assert len(pd.read_parquet(f"{run.info.artifact_uri}/predictions.parquet")) == int(Path(source).stem)


def submit(stack, page, dag):
    with page.expect_response(
        lambda reply: reply.request.method == "POST" and "dagRuns" in reply.url
    ) as reply:
        page.get_by_role("button", name="Trigger").last.click()
    run_id = quote(reply.value.json()["dag_run_id"], safe="")
    page.goto("about:blank")  # Airflow's pages keep the server busy while a run goes on
    stack.finish(f"dags/{dag}/dagRuns/{run_id}")
    return run_id


def test_the_form_trains_on_a_users_file_and_links_to_mlflow(stack, page, tmp_path):
    orders = dataset_class("return_risk").sample(Shop(seed=3, scale=0.3))["orders"]
    orders.rename(columns={"customer_id": "Buyer"}).to_csv(tmp_path / "orders.csv", index=False)
    page.goto(f"{stack.airflow.url}/dags/return_risk_train")
    page.get_by_role("button", name="Trigger").first.click()
    page.fill("[name=element_input_orders]", str(tmp_path / "orders.csv"))
    page.fill("[name=element_columns]", "orders.customer_id=Buyer")
    page.fill("input[name=element_trials]", "2")
    run_id = submit(stack, page, "return_risk_train")

    page.goto(f"{stack.airflow.url}/dags/return_risk_train/runs/{run_id}/tasks/register/details")
    links = {
        name: page.get_by_role("link", name=name, exact=True).get_attribute("href")
        for name in ("MLflow run", "Report")
    }
    page.goto(links["MLflow run"])
    page.get_by_text("data_fingerprint").first.wait_for()
    page.goto(links["Report"])
    report = page.frame_locator("iframe")
    (heading := report.get_by_role("heading", name="Against the baselines")).wait_for()
    expect(heading).not_to_be_in_viewport()
    report.get_by_role("link", name="Against the baselines").click()
    expect(heading).to_be_in_viewport()
    assert len(runs("return_risk", role="trial")) == 2

    fresh = (
        "import mlflow, pandas as pd, sys; mlflow.set_tracking_uri(sys.argv[1]);"
        "model = mlflow.pyfunc.load_model('models:/return_risk@champion');"
        "print(len(model.predict(pd.DataFrame({'Buyer': [17850]}), params={'task': 'lists'})))"
    )
    assert subprocess.check_output([sys.executable, "-c", fresh, stack.mlflow_url], text=True) == "15\n"


def test_the_scoring_form_takes_stock_and_the_settings_that_need_no_retrain(stack, page, tmp_path):
    kind = "store_forecast"
    if not status(kind)["champion"]:
        cli("run", kind, "--trials", 0, "--set", "method=regression")
    model = tillwise.load(f"{kind}@champion")
    for tables, settings in questions(dataset_class(kind).sample(Shop())["sales"]):
        page.goto(f"{stack.airflow.url}/dags/{kind}_score")
        page.get_by_role("button", name="Trigger").first.click()
        for name, frame in tables.items():
            frame.to_parquet(tmp_path / f"{name}.parquet")
            page.fill(f"[name=element_input_{name}]", str(tmp_path / f"{name}.parquet"))
        given = settings | {"out": tmp_path / "out.parquet", "version": status(kind)["champion"]}
        for name, value in given.items():
            page.locator(f"[name=element_{name}]:is(input, textarea)").fill(str(value))
        submit(stack, page, f"{kind}_score")
        answer = pd.read_parquet(tmp_path / "out.parquet").drop(columns="model_version")
        pd.testing.assert_frame_equal(answer, model.predict(**tables, **settings), rtol=1e-4, atol=1e-4)


def test_one_export_trains_three_models_and_the_summary_links_to_each_report(stack, page, tmp_path):
    dataset_class("return_risk").sample(Shop(seed=5, scale=0.3))["orders"].to_csv(
        tmp_path / "orders.csv", index=False
    )
    conf = {
        "input_orders": str(tmp_path / "orders.csv"),
        "trials": 0,
        "method": "seasonal",
        "promotion": "never",
    }
    stack.finish(run := stack.airflow.trigger("shop_train", conf))
    summary = stack.airflow.call("GET", f"{run}/taskInstances/summary/xcomEntries/return_value")["value"]
    for title in ("Return risk", "Store forecast", "Product segments"):
        page.goto(summary)
        page.goto(page.get_by_role("link", name=title, exact=True).get_attribute("href"))
        page.frame_locator("iframe").get_by_role("heading", name=title, exact=True).wait_for()


def test_a_shop_run_fails_with_each_models_reasons_and_still_writes_its_summary(stack, tmp_path):
    orders = dataset_class("return_risk").sample(Shop(seed=5, scale=0.3))["orders"]
    outcome = list(orders.filter(like="return"))
    orders[outcome] = orders[outcome].sample(frac=1, random_state=0).set_axis(orders.index)
    orders.drop(columns="returned_at", errors="ignore").to_csv(tmp_path / "orders.csv", index=False)
    conf = {"input_orders": str(tmp_path / "orders.csv"), "method": "seasonal", "promotion": "never"}
    stack.finish(run := stack.airflow.trigger("shop_train", conf | {"metrics": "visits"}), "failed")
    tasks = stack.tasks(run)
    assert tasks["summary"]["state"] == "success"
    assert [(tasks[t]["state"], tasks[t]["try_number"]) for t in ("return_risk", SEGMENTS)] == [
        ("failed", 1)
    ] * 2
    assert "This version failed the gate. Its " in stack.logs(run, "return_risk")
    assert "visits" in stack.logs(run, SEGMENTS)
    assert "2 of 3 models" in Path(runs("shop")[-1].info.artifact_uri[7:], "report.html").read_text()


def answer_approval(stack, page, run, answer):
    """Returns the version asked about."""
    page.goto(f"{stack.airflow.url}/{run.replace('dagRuns', 'runs')}/tasks/approve/required_actions")
    subject = page.get_by_text(re.compile(r"Promote version \d of north")).first.inner_text()
    page.get_by_text("This version is level with the champion, version 1").wait_for()
    page.get_by_role("cell", name="version 1 (champion)").wait_for()
    page.get_by_role("button", name=answer, exact=True).click()
    return int(re.search(r"version (\d)", subject)[1])


def test_one_version_is_rejected_and_another_approved(stack, page):
    cli("run", "north")
    waiting = [stack.airflow.trigger("north_train", {"seed": seed}) for seed in (1, 2)]
    for run in waiting:  # the first does not hold up the second
        stack.reach(run, "approve", "awaiting_input")
    assert status("north")["champion"] == 1

    decided = {}
    for run, answer in zip(waiting, ("Reject", "Approve"), strict=True):
        decided[answer] = answer_approval(stack, page, run, answer)
        stack.finish(run)

    history = [(event["action"], event["version"], event["who"]) for event in status("north")["history"]]
    assert history[1:] == [("reject", decided["Reject"], "admin"), ("promote", decided["Approve"], "admin")]
    page.goto(f"{stack.mlflow_url}/#/models/north")
    page.get_by_role("row").filter(has_text=f"Version {decided['Approve']}").get_by_text(
        "champion", exact=False
    ).first.wait_for()
    assert status("north")["champion"] == decided["Approve"]


def test_the_scoring_dag_reads_a_connection_and_retrains_on_drift(stack, tmp_path):
    if not status("north")["champion"]:
        cli("run", "north")
    with postgres() as server:
        write_table(three_groups(300).assign(dwell=500.0), f"{server.url()}#products")
        connection = {"conn_type": "postgres", "host": "127.0.0.1", "port": server.port, "schema": "postgres"}
        login = {"connection_id": "shop", "login": server.user, "password": server.password}
        stack.airflow.call("POST", "connections", connection | login)
        conf = {"input_products": "airflow://shop#SELECT * FROM products", "drift_retrain": True}
        run = stack.airflow.trigger("north_score", conf | {"out": f"{server.url()}#segments"})
        stack.finish(run)
        assert server.execute("SELECT count(*), min(model_version) FROM segments") == [
            (300, status("north")["champion"])
        ]
    assert stack.tasks(run)["retrain"]["state"] == "success"
    kept = (
        stack.logs(run)
        + str(runs("north_score"))
        + str(stack.airflow.call("GET", f"{run}/taskInstances/score/xcomEntries/return_value"))
    )
    assert "segments" in kept and server.password not in kept


def test_bad_input_fails_once_with_its_message_and_closes_the_run(stack, tmp_path):
    mistyped = stack.airflow.trigger("north_train", {"trails": 3})
    three_groups(2).to_csv(tmp_path / "two.csv", index=False)
    too_few = stack.airflow.trigger("north_train", {"input_products": str(tmp_path / "two.csv")})
    stack.finish(mistyped, "failed")
    assert "Did you mean 'trials'?" in stack.logs(mistyped)
    assert stack.tasks(mistyped)["extract"]["try_number"] == 1
    stack.finish(too_few, "failed")
    (failed,) = [run for run in runs("north", role="model") if run.info.status == "FAILED"]
    assert "The task train failed. k is 3, but products has only 2" in failed.data.tags["error"]
