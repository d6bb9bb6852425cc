"""What the registry holds for each model, as plain data."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from tillwise.pipeline.lifecycle import note_moves
from tillwise.pipeline.runs import close_abandoned
from tillwise.tracking.registry import CHALLENGER, CHAMPION, Registry, Version


def status(models: list[str]) -> dict[str, dict[str, Any]]:
    close_abandoned()
    return {name: _model_status(Registry(name)) for name in models}


def _model_status(registry: Registry) -> dict[str, Any]:
    note_moves(registry)
    aliases, versions = registry.aliases(), registry.versions()
    return {
        "champion": aliases.get(CHAMPION),
        "challenger": aliases.get(CHALLENGER),
        "versions": [version.number for version in versions],
        "details": {str(version.number): _details(version) for version in versions},
        "history": [asdict(event) for event in registry.events()],
    }


def _details(version: Version) -> dict[str, Any]:
    return {
        "created": datetime.fromtimestamp(version.created, UTC).isoformat(timespec="seconds"),
        "synthetic": version.synthetic,
        "gate": "passed" if version.passed else "failed",
        "reasons": version.reasons,
        "metrics": version.metrics,
        "run_id": version.run_id,
    }
