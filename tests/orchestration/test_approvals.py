"""An answer counts the first time, and a request that cannot count is withdrawn."""

import pytest
import requests

from tests.support import cli, status
from tillwise.pipeline.locks import local_lock
from tillwise.tracking.database import client
from tillwise.tracking.registry import CHAMPION

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("servers")]


@pytest.fixture(autouse=True)
def champion(stack):
    if not status("west")["champion"]:
        cli("run", "west")


def answer(stack, run, option):
    """Tells whether there was a request to answer."""
    try:
        return stack.airflow.call(
            "PATCH", f"{run}/taskInstances/approve/-1/hitlDetails", {"chosen_options": [option]}
        )
    except requests.HTTPError as error:
        assert error.response.status_code == 404
        return None


def waiting_version(stack, run):
    stack.reach(run, "approve", "awaiting_input")
    return stack.airflow.call("GET", f"{run}/taskInstances/register/xcomEntries/return_value")["value"][
        "version"
    ]


def test_an_approval_given_the_moment_it_is_asked_counts(stack):
    stack.reach(run := stack.airflow.trigger("west_train", {}), "register", "success")
    stack.until(lambda: answer(stack, run, "Approve"), pause=0.05)
    stack.until(lambda: (task := stack.tasks(run)["approve"])["state"] == "success" or task["try_number"] > 1)
    assert stack.tasks(run)["approve"]["try_number"] == 1
    stack.finish(run)
    assert status("west")["champion"] == status("west")["versions"][-1]


def test_requests_that_cannot_count_are_withdrawn_and_a_late_answer_fails_its_run(stack, page):
    started = [stack.airflow.trigger("west_train", {"seed": seed}) for seed in range(4)]
    waiting = dict(sorted((waiting_version(stack, run), run) for run in started))
    stale, crowned, deleted, rejected = waiting
    page.goto(f"{stack.airflow.url}/tillwise/")
    page.get_by_role("link", name="Earlier requests that also wait (3)").click()
    page.get_by_role("heading", name="Versions").wait_for()
    assert page.get_by_role("button", name="Approve").count() == 1

    answer(stack, waiting[rejected], "Reject")
    stack.finish(waiting[rejected])
    assert status("west")["challenger"] == deleted
    page.reload()
    page.get_by_role("region", name=f"Version {rejected}").get_by_text("Rejected", exact=True).wait_for()

    client().delete_model_version("west", str(deleted))
    with local_lock("west"):  # so that the answer is in before the request can be withdrawn
        client().set_registered_model_alias("west", CHAMPION, str(crowned))
        answer(stack, waiting[crowned], "Reject")
    stack.finish(waiting[crowned], "failed")
    assert "it has meanwhile become the champion, and still serves" in stack.logs(waiting[crowned], "approve")

    for version, why in ((stale, f"the champion is {crowned}"), (deleted, "it has been deleted")):
        stack.finish(run := waiting[version])
        tasks = stack.tasks(run)
        assert (tasks["approve"]["state"], tasks["withdraw"]["state"]) == ("skipped", "success")
        assert why in stack.logs(run, "withdraw")
    late = {(each["version"], each["who"]) for each in status("west")["history"] if each["action"] == "stale"}
    assert late == {(stale, "tillwise"), (deleted, "tillwise"), (crowned, "admin")}
    assert status("west")["champion"] == crowned

    page.goto(
        f"{stack.airflow.url}/{waiting[stale].replace('dagRuns', 'runs')}/tasks/approve/required_actions"
    )
    page.get_by_text(f"Promote version {stale} of west?").first.wait_for()
    assert not page.get_by_role("button", name="Approve", exact=True, disabled=False).count()
