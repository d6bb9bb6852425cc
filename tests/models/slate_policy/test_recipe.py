import pandas as pd
import pytest

from tillwise.models.contract import Context, Trained
from tillwise.models.slate_policy.figures import headline
from tillwise.models.slate_policy.findings import FINDINGS, by_seed, verdict
from tillwise.models.slate_policy.recipe import RECIPE
from tillwise.models.slate_policy.settings import SlateSettings

QUICK = {"steps": 3000, "test_episodes": 200, "study_steps": 1000, "study_episodes": 100}


def run(tables, **chosen):
    settings, context = SlateSettings(**QUICK | chosen), Context()
    features = RECIPE.features(tables, settings)
    policy = RECIPE.fit(features, settings, context)
    tested = RECIPE.test(features, settings, policy, context)
    cases = [RECIPE.study(features, settings, policy, case) for case in RECIPE.study_cases(settings)]
    study = pd.concat(cases) if cases else pd.DataFrame()
    evaluation = RECIPE.evaluate(features, Trained(settings, policy, policy, pd.DataFrame(), study), context)
    assert evaluation.metrics == tested
    for task, example in RECIPE.examples(features).items():
        assert policy.predict(task, example)["session_id"].nunique() == 6
    return evaluation, study


def test_the_shop_run_reports_its_episodes_and_its_study():
    evaluation, study = run({}, study_seeds=2)
    assert list(evaluation.baselines) == ["random", "most_interesting", "myopic"]
    by_policy = evaluation.predictions.groupby("policy")
    assert (by_policy.size() == 200).all()
    for name, metrics in {"model": evaluation.metrics, **evaluation.baselines}.items():
        episodes = by_policy.get_group(name)
        assert metrics.pop("episode_return_margin") == pytest.approx(
            1.972 * episodes["episode_return"].sem(), 1e-3
        )
        assert metrics == pytest.approx(episodes[list(metrics)].mean().to_dict())
    assert len(study) == 2 * 4 * 3
    assert (by_seed(study, "enjoyment", "episode_length").diff(axis=1).iloc[:, 1:] > 1).all(axis=None)
    assert (by_seed(study, "interest_threshold", "profit").diff(axis=1).iloc[:, 1:] < 0).all(axis=None)
    assert "The paper's findings" in [section.title for section in evaluation.sections]


def test_the_outside_check_has_no_study_and_no_profit():
    evaluation, study = run({}, world="interest_evolution")
    assert study.empty
    assert "profit" not in evaluation.metrics
    assert "watch time" in evaluation.headline


@pytest.mark.usefixtures("rough_calibration")
def test_a_run_on_a_log_shows_its_calibration_and_says_it_is_simulated(catalog, events):
    evaluation, study = run({"catalog": catalog, "events": events}, study_seeds=0)
    assert study.empty
    assert evaluation.headline.startswith("In simulation")
    assert evaluation.sections[-1].blocks[-1].header == ["Rate", "Logged", "Simulated"]
    assert evaluation.metrics["episode_return"] > 1.5 * evaluation.baselines["random"]["episode_return"]


@pytest.mark.parametrize(
    ("seeds", "expected"),
    [
        ([[5, 5, 3], [6, 6, 4.1], [4, 4, 2]], "holds"),
        ([[5, 5, 3]], "holds"),
        ([[2, 5, 3], [2, 5, 3.1], [2, 5, 3]], "does not hold"),
        ([[3, 3, 3], [3, 3, 3]], "does not hold"),
        ([[5, 5, 3], [5, 5, 6], [5, 5, 4]], "too close to call"),
    ],
)
def test_a_finding_holds_only_beyond_the_noise(seeds, expected):
    finding = FINDINGS[0]  # the most rational bring the least profit
    study = pd.DataFrame(seeds, columns=[0.2, 0.5, 0.8]).reset_index(names="seed")
    study = study.melt("seed", var_name="value", value_name="amount").rename(columns={"amount": "profit"})
    assert verdict(finding, study.assign(trait="rationality")) == expected


def test_the_headline_tells_a_win_from_a_tie_and_a_loss(world_of):
    leads = pd.DataFrame({"mean": [5, -0.01, -1], "margin": 0.1}, ["random", "most_interesting", "myopic"])
    text = headline(10, leads, world_of())
    assert "100% more than random slates, level with the most interesting products, and 9.1% less" in text
