import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from tillwise.provenance import code_version
from tillwise.tracking.requirements import WHEEL, requirements


def test_a_version_holds_the_code_that_made_it_and_pins_its_libraries(champion, home, tmp_path):
    folder = next(home.rglob("MLmodel")).parent
    assert (folder / "requirements.txt").read_text().splitlines()[1:] == [WHEEL, "-c constraints.txt"]
    pins = dict(line.split("==") for line in (folder / "constraints.txt").read_text().splitlines())
    assert pins["torch"] == version("torch").removesuffix("+cpu")
    assert pins["psycopg-binary"] == version("psycopg-binary")  # which only an extra brings
    assert not {"tillwise", "pytest", "transformers"} & pins.keys()

    site = tmp_path / "site"
    install = [sys.executable, "-m", "uv", "pip", "install", "--offline", "--no-deps", "--target", site]
    subprocess.run([*install, "--python", sys.executable, WHEEL], cwd=folder, check=True)
    code = "import tillwise.provenance as p, tillwise.pipeline.config.folders as f; "
    code += "print(p.__file__, p.code_version(), f.load_config('return_risk').kind)"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=site, text=True)
    assert printed.split() == [str(site / "tillwise" / "provenance.py"), code_version(), "return_risk"]


def test_a_taggers_requirements_ask_for_its_extra():
    with requirements("entity_tagger") as (wheel, constraints):
        assert wheel == f"{WHEEL}[tagger]"
        assert (
            f"transformers=={version('transformers')}"
            in Path(constraints.removeprefix("-c ")).read_text().split()
        )
