"""A DAG run is green only when it did what was asked, and one that is stopped does nothing more."""

from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pytest

from tests.support import cli, runs, status
from tillwise.pipeline.locks import local_lock

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("servers")]


def mark_failed(stack, run):
    stack.airflow.call("PATCH", run, {"state": "failed"})


def clear(stack, run, task, downstream):
    _, dag, _, run_id = map(unquote, run.split("/"))
    body = {"dag_run_id": run_id, "task_ids": [task], "include_downstream": downstream}
    stack.airflow.call(
        "POST", f"dags/{dag}/clearTaskInstances", body | {"dry_run": False, "only_failed": False}
    )


def test_a_run_that_is_marked_failed_stays_failed_until_it_is_carried_on(stack):
    def statuses():
        return [run.info.status for run in runs("east", role="model")]

    # The model's lock keeps a task just short of opening its run, or of creating its version.
    with local_lock("east"):
        stack.reach(run := stack.airflow.trigger("east_train", {}), "extract", "running")
        mark_failed(stack, run)
    stack.finish(run, "failed")

    clear(stack, run, "extract", downstream=False)
    stack.finish(run, "failed")
    assert stack.tasks(run)["extract"]["state"] == "success" and statuses() == ["FAILED"]

    with local_lock("east"):
        clear(stack, run, "features", downstream=True)
        stack.until(lambda: "Registering" in stack.logs(run, "register"))
        mark_failed(stack, run)
    stack.finish(run, "failed")
    assert status("east")["versions"] == [] and statuses() == ["FAILED"]
    # The stopped task and close_run each name it, and either may be first.
    assert "task register" in runs("east", role="model")[0].data.tags["mlflow.note.content"]

    clear(stack, run, "register", downstream=True)
    stack.finish(run)
    assert status("east")["champion"] == 1 and statuses() == ["FINISHED"]
    assert "failed" not in str(runs("east", role="model")[0].data.tags)


def test_a_shop_run_that_is_marked_failed_before_it_starts_is_failed(stack):
    mark_failed(stack, run := stack.airflow.trigger("shop_train", {}))
    stack.finish(run, "failed")


def test_a_version_that_fails_the_gate_fails_its_run_once_with_the_reasons(stack, tmp_path):
    if not status("east")["champion"]:
        cli("run", "east")
    noise = pd.DataFrame(
        np.random.default_rng(0).normal(40, 9, (240, 3)), columns=["visitors", "dwell", "order_value"]
    )
    noise.rename_axis("product_id").to_csv(tmp_path / "noise.csv")
    stack.finish(
        run := stack.airflow.trigger("east_train", {"input_products": str(tmp_path / "noise.csv")}), "failed"
    )
    register, version = stack.tasks(run)["register"], list(status("east")["details"].values())[-1]
    assert (register["state"], register["try_number"], version["gate"]) == ("failed", 1, "failed")
    assert version["reasons"] in stack.logs(run, "register")
    assert runs("east", role="model")[-1].info.run_name.endswith(", failed the gate")


def test_triggers_that_meet_other_writes_all_start_a_run(stack):
    with ThreadPoolExecutor(3) as pool:
        started = list(pool.map(lambda _: stack.airflow.trigger("east_train", {"trails": 1}), range(6)))
    for run in started:
        stack.finish(run, "failed")
        assert "Did you mean 'trials'?" in stack.logs(run)


def test_dags_are_listed_past_the_first_page(stack):
    assert len(stack.airflow.dag_ids(page_size=3)) == stack.airflow.call("GET", "dags")["total_entries"] > 3
