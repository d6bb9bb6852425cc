"""The team's stack at work: real PostgreSQL, Redis, S3, MLflow, Airflow and two Celery workers."""

import io
import json
import time
import zipfile
from collections import Counter
from dataclasses import dataclass
from functools import partial
from secrets import token_hex

import pandas as pd
import psycopg
import pytest
import redis
from cryptography.fernet import Fernet

from tests.page import suite
from tests.page.browser import Client, Site
from tests.services import HOST
from tests.support import chromium, quick
from tests.team.sockets import listening_hosts
from tests.team.topology import topology
from tillwise.data.sample.shop import Shop
from tillwise.models.kinds import dataset_class
from tillwise.orchestration.deploy.api import direct_session

pytestmark = pytest.mark.team
MODEL, GPU_MODEL = "listing_sales", "store_forecast"
MODELS = {kind: {"kind": kind, "settings": quick(kind)} for kind in (MODEL, GPU_MODEL)} | {
    suite.MODEL: suite.CONFIG
}
LISTINGS = "s3://tillwise/exports/listings.csv"
TRIALS = 40
WAREHOUSE = {"connection_id": "warehouse", "conn_type": "generic", "password": "kept-by-airflow"}


@dataclass
class Trained:
    run: str
    killed: str
    killed_share: int
    seconds_to_retry: float


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    with topology(tmp_path_factory.mktemp("team"), MODELS, TILLWISE_GPU_QUEUE="gpu") as team:
        team.up("worker", "scheduler", "dag-processor")
        team.until(lambda: {f"{MODEL}_train", f"{GPU_MODEL}_train"} <= team.airflow.dag_ids(), "the DAGs")
        yield team


@pytest.fixture(scope="module")
def trained(team):
    return train_through_a_kill(team)


def train_through_a_kill(team):
    listings = dataset_class(MODEL).sample(Shop(scale=0.2))["listings"].to_csv(index=False)
    team.s3.client().put_object(Bucket="tillwise", Key="exports/listings.csv", Body=listings.encode())
    run = team.airflow.trigger(f"{MODEL}_train", {"input_listings": LISTINGS, "trials": TRIALS})
    caught = []

    def catch_a_worker_mid_share():
        for worker, share in unfinished_shares(team):
            frozen = team.freeze(worker)
            if (worker, share) in unfinished_shares(team):
                caught.append((worker, share))
                return True
            for process in frozen:
                process.resume()
        return False

    team.until(lambda: catch_a_worker_mid_share() or run_is_over(team), "the sweep", pause=0.1)
    assert caught, logs(team, run)
    (worker, share), killed_at = caught[0], time.monotonic()
    team.kill(worker)
    task = f"{run}/taskInstances/sweep/{share}"
    team.until(lambda: team.airflow.call("GET", task)["try_number"] > 1, "the retry", pause=1)
    seconds_to_retry = time.monotonic() - killed_at
    finish(team, run)
    return Trained(run, worker, share, seconds_to_retry)


def finished_trials(team):
    """Each as its worker and its share, read from the study in PostgreSQL."""
    query = """
        SELECT result.value_json::json ->> 'worker', share.value_json::int
        FROM trial_user_attributes result JOIN trial_user_attributes share USING (trial_id)
        WHERE result.key = 'result' AND share.key = 'share'
    """
    try:
        return team.postgres.execute(query, "optuna")
    except psycopg.errors.UndefinedTable:
        return []


def unfinished_shares(team):
    size = TRIALS // int(team.environment("worker", "worker-1")["TILLWISE_SWEEP_SHARES"])
    return [place for place, done in Counter(finished_trials(team)).items() if done < size - 1]


def run_is_over(team):
    states = team.postgres.execute(f"SELECT state FROM dag_run WHERE dag_id = '{MODEL}_train'", "airflow")
    return states[0][0] in ("success", "failed")


def finish(team, run):
    team.until(lambda: team.airflow.state(run) in ("success", "failed"), run, pause=1)
    assert team.airflow.state(run) == "success", logs(team, run)


def logs(team, run):
    files = sorted(team.folder.glob(f"worker-*/airflow/logs/dag_id={run.split('/')[1]}/**/*.log"))
    return "".join(f"\n{file}\n{file.read_text()[-2500:]}" for file in files)


def tillwise(team, *arguments, exits=0):
    done = team.run("tillwise", *arguments)
    assert done.returncode == exits, done.stdout + done.stderr
    return done.stdout + done.stderr


def test_a_sweep_runs_on_both_workers_and_outlives_one(team, trained, site):
    trials = finished_trials(team)
    assert len(trials) == TRIALS
    assert {worker for worker, _ in trials} == {"worker-1", "worker-2"}
    assert {worker for worker, share in trials if share == trained.killed_share} == {"worker-1", "worker-2"}
    assert team.postgres.execute("SELECT count(*) FROM studies", "optuna") == [(1,)]
    assert team.postgres.execute("SELECT count(*) FROM trials WHERE state = 'RUNNING'", "optuna") == [(0,)]
    assert trained.seconds_to_retry < 120

    state = json.loads(tillwise(team, "status", MODEL, "--json"))[MODEL]
    assert (state["versions"], state["champion"]) == ([1], 1)
    experiments = [
        each["experiment_id"] for each in site.mlflow("experiments/search", max_results=9)["experiments"]
    ]
    runs = site.mlflow("runs/search", experiment_ids=experiments)["runs"]
    assert {run["info"]["status"] for run in runs} == {"FINISHED"}
    assert sum({"key": "role", "value": "trial"} in run["data"]["tags"] for run in runs) == TRIALS


def test_airflow_shows_the_logs_of_a_worker_that_shares_no_disk_with_it(team, trained):
    shown = team.airflow.call("GET", f"{trained.run}/taskInstances/register/logs/1")
    assert "Version 1 is the champion." in json.dumps(shown)
    assert not list(team.home("airflow").glob("**/dag_id=*"))


def test_without_a_login_nothing_is_let_through(team, trained):
    session, airflow, mlflow_url = direct_session(), team.airflow.url, team.mlflow_url
    requests = [
        ("GET", f"{airflow}/api/v2/dags"),
        ("GET", f"{airflow}/api/v2/connections"),
        ("POST", f"{airflow}/api/v2/dags/{MODEL}_train/dagRuns"),
        ("GET", f"{mlflow_url}/"),
        ("GET", f"{mlflow_url}/api/2.0/mlflow/registered-models/search"),
        ("GET", f"{mlflow_url}/api/2.0/mlflow-artifacts/artifacts"),
        ("POST", f"{mlflow_url}/api/2.0/mlflow/experiments/create"),
    ]
    for method, url in requests:
        body = {"logical_date": None} if method == "POST" else None
        assert session.request(method, url, json=body, timeout=120).status_code == 401, url
    wrong = {"username": "admin", "password": "admin"}
    assert session.post(f"{airflow}/auth/token", json=wrong, timeout=120).status_code == 401
    assert session.get(requests[4][1], auth=tuple(wrong.values()), timeout=120).status_code == 401
    assert session.get(requests[4][1], auth=("admin", team.admin_password), timeout=120).ok

    assert session.get(f"{team.s3.endpoint}/tillwise/exports/listings.csv", timeout=120).status_code == 403
    with pytest.raises(redis.AuthenticationError):
        redis.Redis(HOST, team.ports["6379"]).ping()


def test_mlflow_opens_on_model_training(team):
    front_page = direct_session().get(team.mlflow_url, auth=("admin", team.admin_password), timeout=120)
    assert "machine_learning" in front_page.text


def test_every_server_listens_on_loopback_only(team):
    processes = [process for container in team.processes.running for process in team.family(container)]
    assert listening_hosts(processes) == {HOST}


def test_health_checks_tell_the_living_from_the_dead(team, trained):
    for service in ("postgres", "redis", "s3", "mlflow", "airflow", "scheduler", "dag-processor", "worker"):
        for container in team.containers(service):
            if container == trained.killed:
                assert not team.healthy(service, container)
            else:
                team.until(lambda: team.healthy(service, container), container)  # noqa: B023


def test_gpu_work_goes_to_the_gpu_workers_queue(team):
    def queues(model):
        tasks = team.airflow.call("GET", f"dags/{model}_train/tasks")["tasks"]
        return {task["task_id"]: task["queue"] for task in tasks}

    command = team.project["services"]["gpu-worker"]["command"]
    on_gpu = {
        task for task, queue in queues(GPU_MODEL).items() if queue == command[command.index("--queues") + 1]
    }
    assert {"sweep", "train"} <= on_gpu and not {"extract", "features", "approve"} & on_gpu
    assert "gpu" not in queues(MODEL).values()


def test_a_colleague_who_may_only_read_is_refused_before_spark_starts(team, trained, site, tmp_path):
    tillwise(team, "score", MODEL, "--input", f"listings={LISTINGS}", "--out", tmp_path / "scores.csv")
    site.mlflow("users/create", username="colleague", password="a long enough password")
    login = ["MLFLOW_TRACKING_USERNAME=colleague", "MLFLOW_TRACKING_PASSWORD=a long enough password"]
    options = ["--engine", "spark", "--input", "listings=absent.parquet", "--out", "scores.parquet"]
    done = team.run("env", *login, "tillwise", "score", MODEL, *options, cwd=tmp_path)
    assert done.returncode == 2 and f"may not add runs to the experiment {MODEL}_score" in done.stderr


def test_a_backup_restored_into_an_empty_stack_gives_the_same_predictions(team, trained, tmp_path):
    team.airflow.call("POST", "connections", WAREHOUSE)
    scoring = team.airflow.trigger(f"{MODEL}_score", {"input_listings": LISTINGS})
    finish(team, scoring)
    scored = team.airflow.call("GET", f"{scoring}/taskInstances/score/xcomEntries/return_value")["value"]
    key = scored["out"].removeprefix("s3://tillwise/")
    before = pd.read_parquet(
        io.BytesIO(team.s3.client().get_object(Bucket="tillwise", Key=key)["Body"].read())
    )

    backup = tmp_path / "team.zip"
    tillwise(team, "backup", backup)
    names = zipfile.ZipFile(backup).namelist()
    assert f"bucket/{key}" in names and not [name for name in names if "store/features/" in name]
    assert "The stack is running" in tillwise(team, "restore", backup, exits=2)

    with topology(tmp_path, MODELS) as new:
        assert not set(new.secrets.values()) & {team.admin_password, team.secrets["TILLWISE_FERNET_KEY"]}
        new.up("s3")
        new.until(lambda: new.healthy("s3"), "S3")
        tillwise(new, "restore", backup)
        assert "already holds work" in tillwise(new, "restore", backup, exits=2)
        new.up("mlflow", "airflow")
        new.until(lambda: new.healthy("mlflow") and new.healthy("airflow"), "the servers")

        tillwise(new, "score", MODEL, "--input", f"listings={LISTINGS}", "--out", tmp_path / "after.parquet")
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "after.parquet"), before, check_exact=True)
        assert set(before["model_version"]) == {1} and before["prediction"].nunique() > 10
        assert new.airflow.state(trained.run) == "success"
        assert len(finished_trials(new)) == TRIALS
        ((password,),) = new.postgres.execute("SELECT password FROM connection", "airflow")
        assert Fernet(new.secrets["TILLWISE_FERNET_KEY"]).decrypt(password).decode() == WAREHOUSE["password"]


def add_user(team, name, role, permissions=()):
    """Returns the login. With `permissions`, the role is made too."""
    session, url = Client(team.airflow.url, ("admin", team.admin_password)).session, team.airflow.url
    actions = [{"action": {"name": action}, "resource": {"name": what}} for action, what in permissions]
    user = {"username": name, "first_name": name, "last_name": name, "email": f"{name}@example.com"}
    user |= {"password": (password := token_hex(8)), "roles": [{"name": role}]}
    for kind, body in [*[("roles", {"name": role, "actions": actions})] * bool(actions), ("users", user)]:
        reply = session.post(f"{url}/auth/fab/v1/{kind}", json=body, timeout=120)
        assert reply.ok, reply.text
    return name, password


@pytest.fixture(scope="module")
def site(team):
    def stored(shelf):
        listed = team.s3.client().list_objects_v2(Bucket="tillwise", Prefix=f"store/{shelf}/")
        return [each["Key"] for each in listed.get("Contents", []) if not each["Key"].endswith("/")]

    def succeed(*command):
        done = team.run(*command)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    viewer = add_user(team, "viewer", "Viewer")
    code = "import sys; from tillwise.tracking.runs import Run; Run.get(sys.argv[1]).log_folder(sys.argv[2])"
    command, log_folder = partial(succeed, "tillwise"), partial(succeed, "python", "-c", code)
    return Site(
        team.airflow, team.mlflow_url, viewer, command, log_folder, stored, lambda: team.family("airflow")
    )


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


class TestPage(suite.PageTests):
    def test_a_role_for_one_dag_reaches_that_dag_alone(self, team, site, served):
        dag, reads = f"DAG:{suite.MODEL}_score", ("DAG Runs", "Task Instances", "XComs", "Website")
        granted = [("can_read", what) for what in (dag, *reads)] + [
            ("can_edit", dag),
            ("can_create", "DAG Runs"),
        ]
        scorer = Client(site.airflow.url, add_user(team, "scorer", "Scoring", granted))
        overview = scorer.get("").text
        assert f"/new/{suite.MODEL}/score" in overview
        assert MODEL not in overview and "/train" not in overview

        form = {
            "token": scorer.token(f"new/{suite.MODEL}/score"),
            "why": "x",
            "champion": 1,
            "answer": "Approve",
        }
        for path in (f"models/{MODEL}", f"models/{suite.MODEL}/1/report", f"runs/{MODEL}_score/x/scores.csv"):
            assert scorer.get(path).status_code == 403, path
        for path in (f"new/{MODEL}/score", f"new/{suite.MODEL}/train", f"models/{suite.MODEL}/champion"):
            assert scorer.post(path, form).status_code == 403, path
        assert "Train:" not in scorer.get("runs").text

        draft = scorer.upload(suite.MODEL, "score", suite.products(30))
        assert Client(site.airflow.url, site.admin).get(draft).status_code == 403
        run = scorer.post(draft, scorer.fields(draft) | {"start": ""}).url.partition("/tillwise/")[2]
        assert "by scorer" in scorer.settled(run)
        assert len(scorer.get(f"{run}/scores.csv").text.splitlines()) == 31


def test_no_secret_is_in_any_log(team, trained):
    secrets = [value for name, value in team.secrets.items() if name.endswith(("_KEY", "_PASSWORD"))]
    files = [*team.folder.glob("logs/*.log"), *team.folder.glob("*/airflow/logs/**/*.log")]
    assert len(secrets) == 9 and len(files) > 10
    assert [file for file in files if any(secret in file.read_text() for secret in secrets)] == []
