import numpy as np
import pandas as pd
import pytest

from tillwise.errors import InputError
from tillwise.models.stored import load_dataset, save_dataset


@pytest.mark.parametrize("topics", [1, 3, 200])
def test_any_number_of_topics_trains(dataset_of, fit, topics):
    number = np.arange(400)
    catalog = pd.DataFrame(
        {
            "product_id": number.astype(str),
            "topic": (number % topics).astype(str),
            "price": 1.0 + number % topics,
        }
    )
    policy = fit({"catalog": catalog}, steps=1000)
    interests = dict(zip(policy.world.topics, policy.assumptions.interests, strict=True))
    assert len(interests) == topics
    example = dataset_of({"catalog": catalog}).examples()["sessions"]["sessions"]
    assert {f"interest_{topic}" for topic in interests} <= set(example)
    assert interests["0"] == 1
    assert interests[str(topics - 1)] == (topics == 1)


def test_a_small_catalog_is_offered_whole(world_of, catalog):
    assert world_of({"catalog": catalog.head(7)}).rules.candidate_count == 7


def test_tables_that_cannot_be_simulated_are_refused(dataset_of, catalog, events):
    for tables, settings, message in [
        ({"catalog": catalog.head(4)}, {}, "only 4 to learn from"),
        ({"catalog": catalog.assign(price=0.0)}, {}, "price above 0"),
        ({"catalog": catalog.drop(columns="price")}, {}, "price above 0"),
        ({"events": events.assign(event="scroll")}, {}, "only scroll"),
        ({"events": events[events["event"] == "impression"]}, {}, "no click"),
        ({"catalog": catalog, "events": events.assign(product_id="other")}, {}, "such as 'other', is among"),
        ({"events": events[events["session_id"].isin(["1", "2"])]}, {}, "too few sessions"),
        ({"events": events}, {"population": [{"interest_hats": 1}]}, "names no topic"),
        ({"events": events}, {"world": "interest_evolution"}, "Leave out events"),
        ({"catalog": catalog}, {"world": "interest_evolution"}, "Leave out catalog"),
        ({}, {"population": [{"interest_coat": 1}]}, "Did you mean 'interest_coats'"),
    ]:
        with pytest.raises(InputError, match=message):
            dataset_of(tables, **settings)


def test_a_dataset_of_a_log_comes_back_as_it_was_saved(dataset_of, events, tmp_path):
    save_dataset("slate_policy", saved := dataset_of({"events": events}), tmp_path)
    loaded = load_dataset("slate_policy", tmp_path)
    assert (loaded.conventions, loaded.remarks) == (saved.conventions, saved.remarks)
    for name in ("events", "given", "catalog"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(saved, name), check_index_type=False)
