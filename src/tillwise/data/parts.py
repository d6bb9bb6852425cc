"""Stored state as plain data: Parquet, npz and JSON. Nothing is pickled."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd


@dataclass
class Parts:
    """Names must be fit for file names, and frames lose their index."""

    frames: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)

    def __or__(self, other: "Parts") -> "Parts":
        return Parts(self.frames | other.frames, self.arrays | other.arrays, self.facts | other.facts)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, frame in self.frames.items():
            frame.to_parquet(folder / f"{name}.parquet", index=False)
        np.savez(folder / "arrays.npz", allow_pickle=False, **self.arrays)
        (folder / "facts.json").write_text(json.dumps(self.facts), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Self:
        with np.load(folder / "arrays.npz", allow_pickle=False) as arrays:
            return cls(
                {path.stem: pd.read_parquet(path) for path in sorted(folder.glob("*.parquet"))},
                dict(arrays),
                json.loads((folder / "facts.json").read_text(encoding="utf-8")),
            )
