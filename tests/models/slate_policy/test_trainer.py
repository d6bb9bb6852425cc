import numpy as np
import pandas as pd
import pytest
import torch

from tillwise.errors import NonFiniteError
from tillwise.models.contract import Callbacks, Trained
from tillwise.models.noise import margin, paired_margin, standing
from tillwise.models.slate_policy.dataset import SlateDataset
from tillwise.models.slate_policy.evaluation import baselines
from tillwise.models.slate_policy.q_learning import ReplayBuffer, Transition, train
from tillwise.models.slate_policy.settings import SlateSettings
from tillwise.models.slate_policy.simulation.simulator import RandomStream, Simulator, gather, rollout
from tillwise.models.slate_policy.slateq import Features, new_agent
from tillwise.models.slate_policy.spec import SPEC
from tillwise.models.slate_policy.study import by_seed
from tillwise.models.slate_policy.trainer import SlateTrainer

pytestmark = pytest.mark.xdist_group("slate_shop")
QUICK = {"steps": 3000, "test_episodes": 200, "study_steps": 1000, "study_episodes": 100}


def returns(world, policy, episodes=2000):
    return rollout(world, policy, episodes, RandomStream.TEST.rng(0))["episode_return"]


def first_slates(agent):
    seen = Simulator(agent.world, 500, np.random.default_rng(0)).observe()
    return seen, *agent.plan(agent.choice_model.features(seen))


def test_in_the_shop_it_beats_the_simple_rules_and_matches_the_myopic_one(policy):
    world = policy.world
    ours = returns(world, policy.agent)
    theirs = {name: returns(world, rule) for name, rule in baselines(world, 0).items()}
    for name in ("random", "most_interesting"):
        assert ours.mean() - margin(ours) > theirs[name].mean() + margin(theirs[name])
    assert ours.mean() > 0.997 * theirs["myopic"].mean()
    assert first_slates(policy.agent)[2].mean() == pytest.approx(ours.mean(), rel=0.05)


def test_it_beats_the_myopic_rule_where_satisfaction_prolongs_the_visit(fit):
    agent = fit(enjoyment=0.8, steps=40_000).agent
    lead = returns(agent.world, agent) - returns(agent.world, baselines(agent.world, 0)["myopic"])
    assert lead.mean() > 3 * margin(lead)


def test_it_finds_the_good_topics_from_rewards_alone(fit):
    agent = fit(world="interest_evolution", steps=80_000).agent
    assert returns(agent.world, agent, 300).mean() >= 240


def test_the_papers_variant_learns_bounded_values_and_ranks_by_interest_times_q(fit):
    agent = fit(variant="paper").agent
    seen, slates, values = first_slates(agent)
    with torch.no_grad():
        no_click, reward, future = agent.network(agent.choice_model.features(seen))
    q = (no_click[:, None] / 4 + reward + future).numpy()
    assert np.allclose(gather(seen.interest * q, slates), -np.sort(-seen.interest * q)[:, :4], atol=1e-5)
    assert np.allclose(values, gather(q, slates).sum(axis=1), atol=1e-4)
    earned = returns(agent.world, agent).mean()
    assert earned > returns(agent.world, baselines(agent.world, 0)["most_interesting"]).mean()
    assert values.mean() == pytest.approx(earned, rel=0.15)


def test_sarsa_values_the_policy_that_it_follows(fit):
    """Shown only random slates, SARSA learns what those earn, and Q-learning what the best would."""
    worth = {}
    for update in ("sarsa", "q_learning"):
        agent = fit(update=update, exploration=1, steps=20_000).agent
        features = agent.choice_model.features(first_slates(agent)[0])
        worth[update] = agent.plan(features, np.tile(np.arange(4), (500, 1)))[1].mean()
    random = returns(agent.world, baselines(agent.world, 0)["random"]).mean()
    assert worth["sarsa"] == pytest.approx(random, rel=0.15)
    assert worth["q_learning"] > 1.5 * random


def test_the_seed_decides_the_weights(fit):
    weights = [fit(steps=1000, seed=seed).weights["item.weight"] for seed in (1, 1, 2)]
    assert (weights[0] == weights[1]).all()
    assert (weights[0] != weights[2]).any()


def test_divergence_is_a_named_error(world_of):
    agent = new_agent(world_of(), SlateSettings())
    agent.network.item.weight.data.fill_(np.nan)
    with pytest.raises(NonFiniteError, match="learning_rate"):
        train(agent, 1000, np.random.default_rng(0), Callbacks())


def test_replay_pairs_each_transition_with_the_next_after_wrapping():
    def labelled(number):
        label = 100 * number + np.arange(3)
        return Transition(Features(*[label] * len(Features._fields)), *[label] * 4)

    replay, rng = ReplayBuffer(14, labelled(0)), np.random.default_rng(0)
    for number in range(1, 11):
        replay.add(labelled(number))
        batch, following = replay.sample(200, rng)
        assert (following.features.state == batch.slates + 100).all()
        assert set(batch.slates // 100) == set(range(max(0, number - 3), number))


def run(**chosen):
    settings, callbacks = SlateSettings(**QUICK | chosen), Callbacks()
    trainer = SlateTrainer(SlateDataset.from_tables({}, settings))
    policy = trainer.fit(settings, callbacks)
    tested = trainer.test(settings, policy, callbacks)
    cases = [trainer.study(settings, policy, case) for case in trainer.study_cases(settings)]
    study = pd.concat(cases) if cases else pd.DataFrame()
    evaluation = trainer.evaluate(Trained(settings, policy, policy, study), callbacks)
    assert (evaluation.metrics, evaluation.replicates["model"]) == tested
    for task, example in trainer.dataset.examples().items():
        assert policy.predict(task, example)["session_id"].nunique() == 6
    return evaluation, study


@pytest.fixture(scope="module")
def shop_run():
    return run(study_seeds=2)


def test_the_shop_run_reports_its_episodes_and_its_study(shop_run):
    evaluation, study = shop_run
    assert list(evaluation.baselines) == ["random", "most_interesting", "myopic"]
    by_policy = evaluation.predictions.groupby("policy")
    assert (by_policy.size() == 200).all()
    for name, metrics in {"model": evaluation.metrics, **evaluation.baselines}.items():
        episodes, metrics = by_policy.get_group(name), dict(metrics)
        assert metrics.pop("episode_return_margin") == pytest.approx(
            1.972 * episodes["episode_return"].sem(), 1e-3
        )
        assert metrics == pytest.approx(episodes[list(metrics)].mean().to_dict())
        assert np.mean(evaluation.replicates[name]["episode_return"]) == pytest.approx(
            metrics["episode_return"]
        )
    assert len(study) == 2 * 4 * 3
    assert (by_seed(study, "enjoyment", "episode_length").diff(axis=1).iloc[:, 1:] > 1).all(axis=None)
    assert (by_seed(study, "interest_threshold", "profit").diff(axis=1).iloc[:, 1:] < 0).all(axis=None)
    findings = {section.title: section for section in evaluation.sections}["The paper's findings"]
    assert [row[-1].count("%") for row in findings.blocks[1].rows[:3]] == [0, 0, 3]  # the third is of clicks


def test_a_short_training_beats_random_slates_and_does_not_trail_the_simple_baselines(shop_run):
    evaluation, (objective,) = shop_run[0], SPEC.objectives

    def stands(name):
        lead = evaluation.metrics[objective.metric] - evaluation.baselines[name][objective.metric]
        ours, theirs = evaluation.replicates["model"], evaluation.replicates[name]
        return standing(lead, paired_margin(ours, theirs, objective.metric))

    assert stands(objective.trivial_baseline) == "better"
    assert {stands(name) for name in objective.simple_baselines} in ({"better"}, {"level"})


def test_the_outside_check_has_no_study_and_no_profit():
    evaluation, study = run(world="interest_evolution")
    assert study.empty
    assert "profit" not in evaluation.metrics
    assert "watch time" in evaluation.headline


def test_the_report_gives_the_gain_for_each_profile_and_each_kind_of_the_study():
    population = [{"share": 3, "interest_threshold": 0.2}, {"share": 1, "patience": 2}]
    (grid,) = run(population=population, study_seeds=1)[0].sections[1].blocks
    keen, hasty, *studied = grid.rows
    assert (keen[:2], hasty[1], len(studied)) == (
        ["Your profile 1 (interest_threshold 0.2)", "75%"],
        "25%",
        12,
    )
    assert float(keen[2]) > 3 * float(hasty[2]) and float(keen[2]) > float(keen[3])
