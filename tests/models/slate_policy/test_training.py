import numpy as np
import pytest
import torch

from tillwise.errors import NonFiniteError
from tillwise.models.contract import Context
from tillwise.models.slate_policy.agent.replay import Replay, Turn
from tillwise.models.slate_policy.agent.slateq import new_agent
from tillwise.models.slate_policy.agent.training import train
from tillwise.models.slate_policy.agent.view import View
from tillwise.models.slate_policy.baselines import baselines
from tillwise.models.slate_policy.settings import SlateSettings
from tillwise.models.slate_policy.simulation.episodes import Stream, margin, play
from tillwise.models.slate_policy.simulation.simulator import Simulator, along


def returns(world, policy, episodes=2000):
    return play(world, policy, episodes, Stream.TEST.rng(0))["episode_return"]


def first_slates(agent):
    seen = Simulator(agent.world, 500, np.random.default_rng(0)).observe()
    return seen, *agent.plan(agent.beliefs.view(seen))


def test_in_the_shop_it_beats_the_simple_rules_and_matches_the_myopic_one(policy):
    world = policy.agent.world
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
        no_click, reward, later = agent.network(agent.beliefs.view(seen))
    q = (no_click[:, None] / 4 + reward + later).numpy()
    assert np.allclose(along(seen.interest * q, slates), -np.sort(-seen.interest * q)[:, :4], atol=1e-5)
    assert np.allclose(values, along(q, slates).sum(axis=1), atol=1e-4)
    earned = returns(agent.world, agent).mean()
    assert earned > returns(agent.world, baselines(agent.world, 0)["most_interesting"]).mean()
    assert values.mean() == pytest.approx(earned, rel=0.15)


def test_sarsa_values_the_policy_that_it_follows(fit):
    """Shown only random slates, SARSA learns what those earn, and Q-learning what the best would."""
    worth = {}
    for update in ("sarsa", "q_learning"):
        agent = fit(update=update, exploration=1, steps=20_000).agent
        view = agent.beliefs.view(first_slates(agent)[0])
        worth[update] = agent.plan(view, np.tile(np.arange(4), (500, 1)))[1].mean()
    random = returns(agent.world, baselines(agent.world, 0)["random"]).mean()
    assert worth["sarsa"] == pytest.approx(random, rel=0.15)
    assert worth["q_learning"] > 1.5 * random


def test_the_seed_decides_the_weights(fit):
    weights = [fit(steps=1000, seed=seed).to_parts().arrays["network.item.weight"] for seed in (1, 1, 2)]
    assert (weights[0] == weights[1]).all()
    assert (weights[0] != weights[2]).any()


def test_divergence_is_a_named_error(world_of):
    agent = new_agent(world_of(), SlateSettings())
    agent.network.item.weight.data.fill_(np.nan)
    with pytest.raises(NonFiniteError, match="learning_rate"):
        train(agent, 1000, np.random.default_rng(0), Context())


def test_replay_pairs_each_turn_with_its_successor_after_wrapping():
    replay, rng = Replay(capacity=14), np.random.default_rng(0)
    for number in range(11):
        label = 100 * number + np.arange(3)
        replay.add(Turn(View(*[label] * len(View._fields)), *[label] * 4))
        if number:
            turn, successor = replay.sample(200, rng)
            assert (successor.view.state == turn.slates + 100).all()
            assert set(turn.slates // 100) == set(range(max(0, number - 3), number))
