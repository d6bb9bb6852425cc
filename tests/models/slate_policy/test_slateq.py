import numpy as np
import pytest

from tillwise.models.slate_policy.simulation.simulator import Simulator
from tillwise.models.slate_policy.slateq import AssumedChoice
from tillwise.models.slate_policy.slates import Items, slate_advantage


@pytest.mark.parametrize("choice_model", ["dbn", "cascade", "logit"])
def test_the_choice_model_predicts_what_the_simulator_does(world_of, choice_model):
    world = world_of(choice_model=choice_model, satisfaction_noise=0.3)
    simulator, choices = Simulator(world, 40_000, np.random.default_rng(0)), AssumedChoice(world)
    seen, slates = simulator.observe(), np.tile(np.arange(4), (40_000, 1))
    features, (cart, satisfaction) = choices.features(seen), choices.after_click(seen)
    response = simulator.step(slates)
    last = np.zeros_like(cart) + (np.arange(20) == 3)
    for gain, actual in (
        (cart, response.carts),
        (satisfaction, response.satisfaction),
        (last, response.clicks[:, 3:]),
    ):
        expected = slate_advantage(
            Items(gain, features.attraction, features.continuation).take(slates), choices.top_down
        )
        assert expected.mean() == pytest.approx(actual.sum(axis=1).mean(), abs=0.008)
