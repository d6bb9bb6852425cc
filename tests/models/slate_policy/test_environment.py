import re

import numpy as np
import pandas as pd
import pytest
from gymnasium.utils.env_checker import check_env

from tillwise import workspace
from tillwise.errors import InputError
from tillwise.models.slate_policy.simulation.environment import SlateEnvironment


@pytest.mark.parametrize(
    "settings", [{}, {"choice_model": "logit"}, {"choice_model": "cascade"}, {"world": "interest_evolution"}]
)
@pytest.mark.filterwarnings("error")
def test_the_environment_passes_gymnasiums_checker(settings):
    environment = SlateEnvironment(**settings)
    check_env(environment, skip_render_check=True)
    environment.reset(seed=0)
    left = False
    while not left:
        seen, reward, left, _, by_position = environment.step(environment.action_space.sample())
        assert seen in environment.observation_space
        assert reward == by_position["reward"].sum()


def test_the_environment_shows_a_product_once_and_refuses_one_not_offered():
    environment, rewards = SlateEnvironment(interest_threshold=0, persistence=1), []
    for action in ([5, 5, 0, 5], [5, 0, 1, 2]):
        environment.reset(seed=1)
        rewards.append(environment.step(np.array(action))[4]["reward"].tolist())
    assert rewards[0] == rewards[1]
    with pytest.raises(ValueError, match="from 0 to 19"):
        environment.step(np.array([0, 1, 2, 20]))


def test_its_settings_shape_the_world():
    environment = SlateEnvironment(choice_model="logit", slate_size=2, candidate_count=5)
    assert environment.world.rules.choice_model == "logit"
    assert environment.action_space.nvec.tolist() == [5, 5]


@pytest.mark.filterwarnings("error")
def test_raw_frames_give_the_world_that_training_would(catalog, events):
    raw = catalog.astype(str).rename(columns={"product_id": "Product ID", "price": "Price"})
    environment = SlateEnvironment(catalog=raw, events=events, consumer_kinds=1)
    check_env(environment, skip_render_check=True)
    products = environment.world.catalog
    pd.testing.assert_frame_equal(products.sort_values("product_id", ignore_index=True), catalog)
    seen = [environment.reset(seed=seed)[0] for seed in range(20)]
    topic, interest = (np.concatenate([each[name] for each in seen]) for name in ("topic", "interest"))
    coats = topic == environment.world.topics.index("coats")
    assert interest[coats].mean() / interest[~coats].mean() == pytest.approx(3, rel=0.2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"choice_modle": "logit"}, "no setting 'choice_modle'. Did you mean 'choice_model'"),
        ({"choice_model": "probit"}, "Setting choice_model: .*'logit'"),
        ({"slate_size": 20}, "less than candidate_count"),
        ({"learning_rate": 0.1}, "no setting 'learning_rate'"),
        ({"catalog": "products.csv"}, "catalog must be a pandas DataFrame"),
        ({"events": pd.DataFrame()}, "at least one row"),
        ({"catalog": pd.DataFrame({"product_id": ["a"], "topic": ["b"]})}, "price"),
    ],
)
def test_bad_settings_and_tables_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        SlateEnvironment(**given)


def test_the_cards_example_runs():
    card = (workspace.shipped("models") / "slate_policy" / "README.md").read_text()
    (example,) = re.findall(r"```python\n(.*?)```", card, re.DOTALL)
    exec(example, names := {})
    assert names["environment"].world.rules.choice_model == "logit"
    assert names["reward"] == names["info"]["reward"].sum()
