import pandas as pd

from tillwise.models.slate_policy.report import headline


def test_the_headline_tells_a_win_from_a_tie_and_a_loss(world_of):
    leads = pd.DataFrame({"mean": [5, -0.01, -1], "margin": 0.1}, ["random", "most_interesting", "myopic"])
    text = headline(10, leads, world_of())
    assert "100% more than random slates, level with the most interesting products, and 9.1% less" in text


def test_the_headline_calls_scores_that_print_alike_level_as_the_rest_of_the_report_does(world_of):
    leads = pd.DataFrame({"mean": [5, 4, -0.008], "margin": 0.001}, ["random", "most_interesting", "myopic"])
    assert headline(10.526, leads, world_of()).endswith("level with the best immediate reward.")
