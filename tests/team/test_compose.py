"""What can be checked of the containers without a Docker engine."""

import re
import stat

import pytest

from tests.team.compose import DOCKER, compose, make_secrets, project

pytestmark = pytest.mark.team
ONE_OFF = {"prepare", "cli"}


@pytest.fixture
def env_file(tmp_path):
    make_secrets(tmp_path / ".env")
    return tmp_path / ".env"


def test_the_compose_file_validates_and_publishes_on_loopback_only(env_file):
    services = project(env_file)["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", [])} == {
        "127.0.0.1"
    }
    assert {name for name, service in services.items() if "healthcheck" not in service} == ONE_OFF
    for name in ("postgres", "redis", "s3"):
        assert [volume["source"] for volume in services[name]["volumes"]] == [name]


def test_workers_share_no_disk_and_only_the_gpu_profile_needs_a_gpu(env_file):
    services = project(env_file)["services"]
    for name in ("worker", "gpu-worker"):
        assert [(v["target"], v["read_only"]) for v in services[name]["volumes"]] == [("/models", True)]
    assert services["gpu-worker"]["profiles"] == ["gpu"]
    assert services["gpu-worker"]["build"]["args"] == {"VARIANT": "cuda"}
    assert services["scheduler"]["environment"]["TILLWISE_GPU_QUEUE"] == ""


def test_a_remote_worker_tunnels_to_every_host_that_its_settings_name(env_file):
    services = project(env_file, ("compose.yaml", "remote.yaml"))["services"]
    for name in ("worker", "gpu-worker"):
        named = set(re.findall(r"[/@]([a-z]\w+):\d{4}\b", " ".join(services[name]["environment"].values())))
        assert {f"{host}=127.0.0.1" for host in named} == set(services[name]["extra_hosts"])
        assert "depends_on" not in services[name]


def test_no_secret_has_a_default(env_file):
    lines = env_file.read_text().splitlines()
    for line in lines:
        env_file.write_text("\n".join(other for other in lines if other != line))
        refused = compose(env_file, "config", "--quiet")
        assert refused.returncode and line.partition("=")[0] in refused.stderr


def test_secrets_are_private_random_and_made_once(env_file, tmp_path):
    first, other = make_secrets(env_file), make_secrets(tmp_path / "other.env")
    assert stat.S_IMODE(env_file.stat().st_mode) == 0o600
    assert len({*first.values(), *other.values()}) == 2 * len(first)
    assert min(map(len, first.values())) >= 32
    # One is removed, and an editor leaves the last line open.
    env_file.write_text(re.sub(r"TILLWISE_ADMIN_PASSWORD=.*\n", "", env_file.read_text()).rstrip())
    again = make_secrets(env_file)
    assert {name for name in first if again[name] != first[name]} == {"TILLWISE_ADMIN_PASSWORD"}


def test_the_image_is_not_root_and_can_dump_its_own_postgresql(env_file):
    last_stage = (DOCKER / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    assert int(re.findall(r"^USER (\d+)$", last_stage, re.MULTILINE)[-1]) > 0
    release = project(env_file)["services"]["postgres"]["image"].removeprefix("postgres:")
    assert f"postgresql-client-{release} " in last_stage


def test_a_changed_secret_recreates_every_service_whose_config_file_holds_it(env_file):
    def hashes():
        return dict(line.split() for line in compose(env_file, "config", "--hash", "*").stdout.splitlines())

    before, described = hashes(), project(env_file)
    holders = [
        (name, line)
        for name, service in described["services"].items()
        for config in service.get("configs", [])
        for line in env_file.read_text().splitlines()
        if line.partition("=")[2] in described["configs"][config["source"]]["content"]
    ]
    assert {name for name, _ in holders} == {"mlflow", "redis", "s3"}
    secrets = env_file.read_text()
    for name, line in holders:
        env_file.write_text(secrets.replace(line, line + "0"))
        assert hashes()[name] != before[name], name
