"""The Tillwise page, which Airflow's API server serves at /tillwise/."""

from pathlib import Path

PLUGINS_FOLDER = Path(__file__).parent / "plugins"
