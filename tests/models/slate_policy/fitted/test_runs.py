import shutil
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from benchmarks.click_logs import google_merch, leads, replayed, shuffle_clicks
from tests.support import as_options, cli, status
from tillwise import SlatePolicy
from tillwise.data.sample.events import HIDDEN
from tillwise.models.contract import Callbacks, Trained
from tillwise.models.slate_policy.spec import SPEC
from tillwise.models.stored import StoredModel, difference, load_dataset, load_example
from tillwise.tracking.request_rows import nest

pytestmark = pytest.mark.xdist_group("slate_log")
HERE = Path(__file__).parent
QUICK = {"steps": 1000, "test_episodes": 50, "consumer_kinds": 1}


def test_the_report_puts_held_out_evidence_first_and_describes_the_kinds(trainer, model):
    evaluation = trainer.evaluate(Trained(model.settings, model, model), Callbacks())
    assert (
        evaluation.headline.startswith("On the latest sessions") and "try it in a live" in evaluation.headline
    )
    assert all(check.passed for check in evaluation.checks)
    assert trainer.test(model.settings, model, Callbacks()).metrics.items() <= evaluation.metrics.items()
    assert evaluation.metrics["log_loss"] < evaluation.baselines["click_rate"]["log_loss"]
    for name, metrics in {"model": evaluation.metrics, **evaluation.baselines}.items():
        means = evaluation.predictions[evaluation.predictions["policy"] == name].mean(numeric_only=True)
        for metric in metrics.keys() & {"hit_rate", "replayed_value", "episode_return"}:
            assert metrics[metric] == pytest.approx(means[metric])

    sections = {section.title: section.blocks for section in evaluation.sections}
    assert list(sections)[-1] == "In simulation"
    browsers, buyers = sections["The kinds of consumer"][1:3]
    assert "shirts" in browsers and "coats" in buyers and "shirts" not in buyers
    gains = {row[0]: float(row[2]) for row in sections["In simulation"][1].rows}
    assert list(gains) == ["Kind 1", "Kind 2", "Your profile 1", "Your profile 2 (interest_threshold 0.8)"]
    assert gains["Kind 1"] < gains["Your profile 1"] < gains["Kind 2"]
    assert gains["Your profile 2 (interest_threshold 0.8)"] < gains["Your profile 1"] / 2


def test_a_live_test_of_the_stated_size_has_the_stated_power(planted):
    evidence = replayed(planted[planted["session_id"] < "V000600"], **QUICK)[1]
    size = evidence.live_sessions(0.2)
    control, treated = np.random.default_rng(0).choice(evidence.session_rewards, (2, 3000, size))
    lead = (treated - control).mean(axis=1) + 0.2 * evidence.session_rewards.mean()
    error = np.sqrt((treated.var(axis=1) + control.var(axis=1)) / size)
    assert np.mean(lead > 1.96 * error) == pytest.approx(0.8, abs=0.04)


def test_a_log_makes_a_champion_that_is_served_and_its_shuffled_twin_fails(planted, tmp_path):
    events = planted[planted["session_id"] < "V000800"].drop(columns=HIDDEN)

    def run(rows, trials):
        rows.to_csv(path := tmp_path / "events.csv", index=False)
        return cli("run", "slate_policy", "--input", f"events={path}", "--trials", trials, *as_options(QUICK))

    printed = run(shuffle_clicks(events, 0), 0)
    assert "shown no lead" in printed and "failed the gate" in printed
    assert "Version 2 is the champion." in run(events, 1)
    assert list(status("slate_policy")["details"]["2"]["metrics"]) == ["hit_rate"]
    served = mlflow.pyfunc.load_model("models:/slate_policy@champion")
    request = {"events": events[:40], "candidates": events[["product_id"]][:20]}
    answer = served.predict(pd.DataFrame(nest(SPEC.tasks[1], request)), params={"task": "events"})
    assert answer["session_id"].nunique() == events["session_id"][:40].nunique()


@pytest.mark.parametrize("seed", range(1, 4))
def test_shuffled_clicks_show_no_lead(planted, seed):
    evidence = replayed(shuffle_clicks(planted[planted["session_id"] < "V000800"], seed), **QUICK)[1]
    assert not evidence.has_lead


def test_a_log_of_views_with_no_prices_trains_and_claims_nothing_from_noise():
    columns = {"events": {"session_id": "visitorid", "product_id": "itemid"}}
    result = SlatePolicy(**QUICK, columns=columns).evaluate(events=HERE / "events_no_price.csv")
    assert "shown no lead" in result.headline and "In simulation" not in result.report
    hits = result.predictions.query("policy == 'model' and hit_rate == 1")
    assert set(hits["replayed_value"].round(9)) in ({0.4}, {0.4, 1})
    candidates = pd.DataFrame({"product_id": range(10)})
    assert len(result.model.predict(events=HERE / "events_no_price.csv", candidates=candidates)) == 4 * 286


def test_random_views_of_a_vast_catalog_show_no_lead():
    """Most held-out views are of products that training never saw, which must not mark them out."""
    products = np.random.default_rng(0).integers(20_000, size=6000)
    events = pd.DataFrame({"session_id": np.arange(6000) // 3, "product_id": products, "event": "view"})
    ours, random = replayed(events.astype("str"), **QUICK)[1].pair("hit_rate", "random")
    assert ours.against(random) == "level"


def test_the_order_of_views_is_learned():
    """Each view is followed by the next product's, more often than not."""
    rng = np.random.default_rng(0)
    steps = np.where(rng.random((500, 4)) < 0.6, 1, rng.integers(50, size=(500, 4)))
    products = (rng.integers(50, size=(500, 1)) + steps.cumsum(axis=1)) % 50
    events = pd.DataFrame({"session_id": np.arange(500).repeat(4), "product_id": products.ravel()})
    model, evidence = replayed(events.astype("str").assign(event="view"), **QUICK)
    ours, popular = evidence.pair("hit_rate", "click_rate")
    assert evidence.has_lead and ours.value > 2 * popular.value
    visit = pd.DataFrame({"session_id": "s", "product_id": ["30", "7"], "event": "view"})
    assert (
        model.predict("events", {"events": visit, "candidates": model.world.catalog})["product_id"][0] == "8"
    )


def test_on_a_real_log_it_beats_the_click_rates(real_data):
    evidence = replayed(google_merch(real_data))[1]
    assert evidence.has_lead
    ahead = leads(evidence, "click_rate")
    assert ahead["hit_rate"] >= 0 and ahead["replayed_value"] > 0 and ahead["log_loss"] < 0


@pytest.mark.parametrize("archive", sorted(HERE.glob("*.tar.xz")), ids=lambda path: path.name)
def test_a_kept_bundle_of_a_log_gives_the_answers_that_it_gave(archive, tmp_path):
    shutil.unpack_archive(archive, bundle := tmp_path / "bundle", filter="data")
    model = StoredModel.load(bundle / "model")
    for task in model.spec.tasks:
        tables, answer = load_example(bundle / "model", task)
        assert len(answer) and difference(model.score(tables), answer, 1e-4) is None
    assert load_dataset("slate_policy", bundle / "features").examples()
    assert "Version 1 is the champion." in cli("register", bundle)
