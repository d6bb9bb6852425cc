"""Chronos-2 (Ansari and others, 2025, arXiv:2510.15821), a pretrained forecaster of quantiles.

It is slow, so it is not backtested like a member. It is mixed with the blend quantile by quantile, by one
weight that a sample of the backtest decides.
"""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from tillwise.errors import InputError
from tillwise.models.store_forecast.members.history import History, known_mean

CONTEXT = 768  # periods that it reads: two years of days, and then some
MOST_INPUTS = 1000  # series × (1 + planned columns), beyond which it would take minutes to forecast
SAMPLED_INPUTS = 200
PULL_SERIES = 0.5  # a weight of 0 or 1 must save this many of the sampled series' losses, against a half


@dataclass(frozen=True)
class Pretrained:
    """Names the weights, which are too large to store with each version."""

    source: str = ""  # a model's name or a folder
    revision: str | None = None
    weight: float = 0.0

    @classmethod
    def of(cls, setting: str) -> Self:
        """Open `NAME`, `NAME@REVISION` or a folder, and pin what was found."""
        if (folder := Path(setting).expanduser()).is_dir():
            return cls(str(folder.resolve()), None, 1.0)
        name, _, revision = setting.partition("@")
        return cls(name, _snapshot(name, revision or None).name, 1.0)

    def weighed(self, ours: np.ndarray, theirs: np.ndarray, misses: "Misses") -> Self:
        """Choose its share of the blend, from both sides' quantiles [series, horizon, level]."""
        weights = np.linspace(0, 1, 21)
        losses = np.array([misses.loss(ours + weight * (theirs - ours)) for weight in weights])
        pull = PULL_SERIES / len(ours) * (2 * weights - 1) ** 2
        return replace(self, weight=float(weights[np.argmin(losses / (losses.min() or 1) + pull)]))

    def forecast(
        self, history: History, series: np.ndarray, levels: list[float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Give some series' means [series, horizon] and quantiles [series, horizon, level]."""
        pipeline, panel = _pipeline(self.source, self.revision), history.panel
        stop, horizon = history.length, history.encoding.horizon
        start = max(0, stop - CONTEXT)
        plan = np.concatenate([panel.numbers[series], panel.labels[series]], -1, dtype=np.float32)
        inputs = [
            {
                "target": history.units[row, start:],
                "past_covariates": {str(i): x[start:stop] for i, x in enumerate(planned.T)},
                "future_covariates": {str(i): x[stop : stop + horizon] for i, x in enumerate(planned.T)},
            }
            for row, planned in zip(series, plan, strict=True)
        ]
        found = np.stack([each[0].numpy().T for each in pipeline.predict(inputs, horizon, batch_size=64)])
        found = np.sort(np.nan_to_num(found).clip(0)) * (history.lift * history.selling)[series][..., None]
        # Each row interpolates one level from those that the model gives.
        wanted = [*levels, *(np.arange(100) + 0.5) / 100]
        mixing = np.array([np.interp(wanted, pipeline.quantiles, row) for row in np.eye(found.shape[-1])])
        quantiles, grid = np.split(found @ mixing, [len(levels)], -1)
        return grid.mean(-1), quantiles


@dataclass(frozen=True)
class Misses:
    """Outcomes, against which quantiles are scored."""

    actual: np.ndarray  # [series, horizon]
    scale: np.ndarray  # [series]: how much it usually moves
    levels: list[float]

    def loss(self, quantiles: np.ndarray) -> float:
        miss = (self.actual[..., None] - quantiles) / np.where(self.scale > 0, self.scale, np.nan)[
            :, None, None
        ]
        return float(
            np.nan_to_num(known_mean(np.maximum(miss * self.levels, miss * self.levels - miss).ravel()))
        )


def _snapshot(name: str, revision: str | None) -> Path:
    _chronos()
    from huggingface_hub import snapshot_download

    try:
        return Path(
            snapshot_download(name, revision=revision, allow_patterns=["config.json", "*.safetensors"])
        )
    except (OSError, ValueError) as error:
        raise InputError(
            f"pretrained names '{name}', which is no folder, and could not be downloaded "
            f"({type(error).__name__}). Give amazon/chronos-2, or a folder that holds its files."
        ) from None


@cache
def _pipeline(source: str, revision: str | None) -> Any:
    folder = _snapshot(source, revision) if revision else Path(source)
    if not (folder / "config.json").is_file():
        raise InputError(f"{folder} holds no Chronos-2 model. Put its config.json and weights there.")
    return _chronos().Chronos2Pipeline.from_pretrained(str(folder), use_safetensors=True)


def _chronos() -> Any:
    try:
        import chronos
    except ModuleNotFoundError:
        raise InputError(
            "Chronos-2 needs an extra. Install it from the Tillwise checkout: pip install '.[pretrained]'"
        ) from None
    return chronos
