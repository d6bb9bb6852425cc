"""What any release stored must open in this one. Never replace a file in bundles/: add to them."""

import json
import shutil
from pathlib import Path

import pytest

from tests.release.keep_bundles import KEPT, current, small_settings
from tests.support import as_options, cli, runs, status
from tillwise.models.kinds import BUILT_IN, spec_of
from tillwise.models.stored import StoredModel, difference, load_dataset, load_example
from tillwise.pipeline.training.bundle import Record

OTHER_SETTINGS = {
    "entity_tagger": {"epochs": 3},
    "listing_sales": {"window": 20},
    "product_segments": {"k": 2},
    "return_risk": {"trees": 2},
    "slate_policy": {"steps": 1000},
    "store_forecast": {"epochs": 1},
}


@pytest.mark.parametrize("kind", BUILT_IN)
def test_the_current_format_is_kept(kind):
    assert current(kind).exists(), "Run python -m tests.release.keep_bundles"


@pytest.mark.parametrize("archive", sorted(KEPT.iterdir()), ids=lambda path: path.name)
def test_a_kept_bundle_gives_the_answers_that_it_gave_and_registers(archive, tmp_path):
    shutil.unpack_archive(archive, bundle := tmp_path / "bundle", filter="data")
    model = StoredModel.load(bundle / "model")
    for task in model.spec.tasks:
        tables, answer = load_example(bundle / "model", task)
        assert len(answer)
        assert difference(model.score(tables).filter(answer.columns), answer, 1e-4) is None
    assert load_dataset(model.manifest.kind, bundle / "features").examples()
    cli("register", bundle)
    assert len(status(model.manifest.kind)["versions"]) == 1


@pytest.mark.parametrize("archive", sorted(KEPT.iterdir()), ids=lambda path: path.name)
def test_a_kept_bundle_meets_a_champion_with_other_settings(archive, tmp_path, monkeypatch):
    """The gate then fits the champion's settings on the dataset that the release stored."""
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(archive, "bundle", filter="data")
    kind = Record.load(tmp_path / "bundle").job.kind
    settings = small_settings(kind) | OTHER_SETTINGS[kind]
    cli("run", kind, "--trials", 0, *as_options(settings), "--out", "champion")
    cli("promote", kind, 1)
    cli("register", "bundle")
    (refitted,) = runs(kind, **{"mlflow.runName": "champion_settings"})
    kept, champion = (
        json.loads(Path(name, "metrics.json").read_text())["model"] for name in ("bundle", "champion")
    )
    metrics = [objective.metric for objective in spec_of(kind).objectives]
    # The tagger's dataset holds another random encoder, and the forecaster's at format 1 another split.
    tolerance = 0.05 if kind in ("entity_tagger", "store_forecast") else 1e-3
    # Both are of the same sample shop, so the stored dataset must teach what a new one does.
    assert [refitted.data.metrics[name] for name in metrics] == pytest.approx(
        [champion[name] for name in metrics], rel=tolerance
    )
    assert [kept[name] for name in metrics] != [champion[name] for name in metrics]
