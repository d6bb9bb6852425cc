import random

import pytest

from tests.support import SEGMENTS, cli, status, train_segments
from tillwise.pipeline.artifacts import ArtifactStore
from tillwise.pipeline.job import Job
from tillwise.pipeline.promotion import aliases
from tillwise.pipeline.promotion.register import register
from tillwise.tracking.database import client
from tillwise.tracking.registry import Registry
from tillwise.tracking.runs import Run


@pytest.fixture
def add(champion):
    """Adds a version as `register` would, without the training."""

    def add(promotion="approve", synthetic=False, passed=True, model=SEGMENTS):
        registry = Registry(model)
        run = Run.create(model, {})
        with Run.get(Registry(SEGMENTS).version(1).run_id).open("model") as files:
            client().log_artifacts(run.id, str(files), "model")
        number = registry.create_version(run, synthetic, passed, "", registry.champion_number(), {}).number
        aliases.admit(model, number, promotion)
        return number

    return add


def held(model=SEGMENTS):
    return Registry(model).aliases()


def test_a_later_run_leaves_a_challenger_and_promote_crowns_it(champion, products):
    assert f"tillwise promote {SEGMENTS} 2" in train_segments(products)
    assert held() == {"champion": 1, "challenger": 2}
    cli("promote", SEGMENTS, 2, "--why", "fresher data")
    assert held() == {"champion": 2}
    assert (
        status()["history"][-1].items() >= {"action": "promote", "version": 2, "why": "fresher data"}.items()
    )
    assert "fresher data" in cli("status", SEGMENTS)


@pytest.mark.parametrize(
    ("promotion", "expected"),
    [("auto", {"champion": 2}), ("never", {"champion": 1, "challenger": 2})],
)
def test_promotion_modes(add, promotion, expected):
    add(promotion)
    assert held() == expected


def test_a_failed_version_gets_no_alias_and_an_override_is_recorded(add):
    add("auto", passed=False)
    assert held() == {"champion": 1}
    assert "overriding the gate" in cli("promote", SEGMENTS, 2)
    assert status()["history"][-1]["action"] == "override"


def test_rollback_walks_back_through_champions_and_then_refuses(add):
    add("auto"), add("never"), add("auto")
    for expected in (2, 1):
        cli("rollback", SEGMENTS)
        assert held()["champion"] == expected
    assert "no earlier champion" in cli("rollback", SEGMENTS, exits=2)
    assert held()["champion"] == 1


def test_rollback_passes_over_a_deleted_version(add):
    add("auto"), add("auto")
    client().delete_model_version(SEGMENTS, "2")
    cli("rollback", SEGMENTS)
    assert held() == {"champion": 1}


def test_rollback_passes_over_a_version_that_failed_the_gate(add):
    cli("promote", SEGMENTS, add(passed=False))
    add("auto")
    cli("rollback", SEGMENTS)
    assert held() == {"champion": 1}


def clear_register(number):
    run_id = Registry(SEGMENTS).version(number).run_id
    return register(Job.load(f"{ArtifactStore().uri}/jobs/{run_id}"), lambda *_: None)


def test_clearing_an_old_register_step_does_not_undo_a_rollback(champion, products):
    train_segments(products, promotion="auto")
    cli("rollback", SEGMENTS)
    again = clear_register(2)
    assert "after the promote" in again.standing and not again.awaits_approval
    assert held() == {"champion": 1}


def test_clearing_an_old_register_step_does_not_undo_a_rejection(champion, products):
    train_segments(products)
    aliases.decide(SEGMENTS, 2, False, "admin")
    assert not clear_register(2).awaits_approval
    assert held() == {"champion": 1}


def test_an_alias_moved_in_mlflow_joins_the_history(add):
    add("never"), add("never")
    client().set_registered_model_alias(SEGMENTS, "champion", "2")
    status()
    client().set_registered_model_alias(SEGMENTS, "champion", "3")
    cli("rollback", SEGMENTS)
    assert [(event["action"], event["version"]) for event in status()["history"]] == [
        ("promote", 1),
        ("move", 2),
        ("move", 3),
        ("rollback", 2),
    ]


def test_a_stale_approval_does_not_displace_a_newer_champion(add):
    add(), add()
    assert aliases.decide(SEGMENTS, 3, True, "admin")[1]
    assert not aliases.decide(SEGMENTS, 2, True, "admin")[1]
    assert held() == {"champion": 3}


def test_a_rejection_drops_only_its_own_alias(add):
    add(), add()
    aliases.decide(SEGMENTS, 2, False, "admin")
    assert held() == {"champion": 1, "challenger": 3}
    aliases.decide(SEGMENTS, 3, False, "admin")
    assert held() == {"champion": 1}


def test_rejecting_the_challenger_passes_its_alias_to_the_newest_that_waits(add):
    add(), add(), add(passed=False), add(synthetic=True), add()
    for rejected, challenger in ((6, 3), (3, 2), (2, None)):
        aliases.decide(SEGMENTS, rejected, False, "admin")
        assert held().get("challenger") == challenger


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda: aliases.promote(SEGMENTS, 2), "already the champion"),
        (lambda: aliases.promote(SEGMENTS, 3), "the champion is 3"),
        (lambda: client().set_registered_model_alias(SEGMENTS, "champion", "3"), "the champion is 3"),
        (lambda: client().delete_registered_model_alias(SEGMENTS, "champion"), "there is no champion"),
        (lambda: aliases.decide(SEGMENTS, 2, False, "ann"), "by ann"),
        (lambda: client().delete_model_version(SEGMENTS, "2"), "deleted"),
        (lambda: client().delete_registered_model(SEGMENTS), "deleted"),
    ],
)
def test_a_request_that_cannot_count_is_withdrawn_and_an_answer_changes_nothing(add, change, why):
    add(), add()
    assert aliases.withdraw(SEGMENTS, 2) is None
    change()
    champion = held().get("champion")
    assert why in aliases.withdraw(SEGMENTS, 2)
    assert aliases.decide(SEGMENTS, 2, True, "admin")[1] == (champion == 2)
    assert held().get("champion") == champion


def test_a_synthetic_version_never_displaces_or_blocks_a_real_one(add):
    model = "return_risk"
    add(synthetic=True, model=model)
    assert held(model) == {"champion": 1}
    add("never", model=model)
    add("auto", synthetic=True, model=model)
    assert held(model) == {"champion": 2}
    assert "synthetic" in cli("promote", model, 3, exits=2)
    cli("rollback", model, exits=2)
    assert held(model) == {"champion": 2}


def test_any_promotions_and_rollbacks_behave_as_a_stack(add):
    numbers, stack, rng = [1, add("never"), add("never"), add("never")], [1], random.Random(0)
    for _ in range(30):
        if len(stack) > 1 and rng.random() < 0.45:
            aliases.rollback(SEGMENTS)
            stack.pop()
        else:
            stack.append(rng.choice([number for number in numbers if number != stack[-1]]))
            aliases.promote(SEGMENTS, stack[-1])
        assert held()["champion"] == stack[-1]


def test_an_unknown_version_lists_the_known_ones(champion):
    assert "Its versions are 1." in cli("promote", SEGMENTS, 7, exits=2)
