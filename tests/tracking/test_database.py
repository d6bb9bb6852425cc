import json
import shutil

from tests.support import SEGMENTS, cli, status, train_segments


def test_a_moved_workspace_keeps_its_champion(products, home, tmp_path, monkeypatch):
    train_segments(products)
    shutil.move(home, tmp_path / "moved here")
    monkeypatch.setenv("TILLWISE_HOME", str(tmp_path / "moved here"))
    assert "from version 1" in cli(
        "score", SEGMENTS, "--input", f"products={products}", "--out", tmp_path / "s.csv"
    )
    assert not home.exists()


def test_a_database_from_another_mlflow_is_copied_before_its_upgrade(champion, home):
    stamp = home / "mlflow" / "stamp.json"
    stamp.write_text(json.dumps(json.loads(stamp.read_text()) | {"mlflow": "3.0.0"}))
    assert status()["champion"] == 1
    assert (home / "mlflow" / "mlflow-3.0.0.db").stat().st_size
