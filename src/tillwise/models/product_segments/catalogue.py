"""The products to cluster: chooses the metrics, screens the rows and fits the space."""

from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from tillwise.errors import InputError, suggest
from tillwise.models.contract import Features
from tillwise.models.product_segments.screen import Screen, values_of
from tillwise.models.product_segments.settings import SpaceSettings
from tillwise.models.product_segments.space import Space
from tillwise.models.product_segments.spec import OUTPUTS

MOST_METRICS = 500
_EXTREME = 6  # standard deviations


@dataclass(frozen=True)
class Catalogue:
    products: pd.DataFrame  # every row, the left-out ones too
    screen: Screen
    space: Space
    name_column: str | None  # shown beside the ids of typical products

    @classmethod
    def of(cls, features: Features) -> Self:
        frames, facts = features.frames, features.facts
        screen, space = Screen.from_facts(facts["screen"]), Space.from_frame(frames["space"])
        return cls(frames["products"], screen, space, facts["name_column"])

    @cached_property
    def kept(self) -> pd.DataFrame:
        return self.products[self.screen.reasons(self.products).isna()]

    @cached_property
    def values(self) -> np.ndarray:
        return values_of(self.kept, self.space.metrics)

    @cached_property
    def points(self) -> np.ndarray:
        return self.space.points(self.values)

    def spaces(self) -> dict[str, np.ndarray]:
        """The kept products in each space that methods are compared in."""
        unweighted, raw = self.space.scaled(self.values), self.space.filled(self.values)
        return {
            "weighted": self.points,
            "unweighted": np.ascontiguousarray(unweighted),
            "raw": np.ascontiguousarray(raw),
        }


def prepare(products: pd.DataFrame, settings: SpaceSettings) -> Features:
    metrics, ignored = _choose_metrics(products, settings)
    screen = Screen.fit(products, metrics, settings)
    reasons = screen.reasons(products)
    left_out = {str(reason): int(rows) for reason, rows in reasons.value_counts().items()}
    values = values_of(products[reasons.isna()], metrics)
    if len(values) < 2:
        causes = "".join(f" {rows:,} left out because {reason}." for reason, rows in left_out.items())
        raise InputError(f"Segments need at least 2 products, and products has {len(values)}.{causes}")
    space = Space.fit(metrics, values, settings)
    name_column = _name_column(products)
    columns = ["product_id", *filter(None, [name_column]), *screen.columns]
    return Features(
        frames={"products": products[columns], "space": space.to_frame()},
        facts={"screen": asdict(screen), "name_column": name_column},
        notes=[f"Column '{name}' of products is not a metric: {why}." for name, why in ignored.items()]
        + _notes(space, values)
        + ([] if screen.fences else _extremes(space, values)),
        left_out={"products": left_out} if left_out else {},
    )


def _choose_metrics(products: pd.DataFrame, settings: SpaceSettings) -> tuple[list[str], dict[str, str]]:
    """The metrics, and why each other column is not one."""
    unfit = {name: _why_unfit(products[name]) for name in products.columns.drop("product_id")}
    named = [("metrics", name) for name in settings.metrics or []]
    named += [("leave_out_zero", settings.leave_out_zero)] if settings.leave_out_zero else []
    for setting, name in named:
        if name not in unfit:
            raise InputError(f"{setting} names '{name}', which products lacks. {suggest(name, unfit)}")
        if unfit[name]:
            raise InputError(f"{setting} names '{name}' of products, but {unfit[name]}. Choose another.")
    ignored = {
        name: why or "the metrics setting does not list it"
        for name, why in unfit.items()
        if why or name not in (settings.metrics or unfit)
    }
    metrics = [name for name in unfit if name not in ignored]
    if not metrics:
        causes = "".join(f" '{name}': {why}." for name, why in ignored.items())
        raise InputError(f"products has no numeric metric to group by. Add one, such as visitors.{causes}")
    if len(metrics) > MOST_METRICS:
        raise InputError(
            f"products has {len(metrics):,} numeric columns, and the limit is {MOST_METRICS}. "
            "List the ones to use in the metrics setting."
        )
    return metrics, ignored


def _why_unfit(values: pd.Series) -> str | None:
    if values.name in {column.name for column in OUTPUTS}:
        return "it comes from an earlier scoring"
    if values.isna().all():
        return "it is empty"
    return None if values.dtype.kind in "biuf" else "it does not hold numbers"


def _name_column(products: pd.DataFrame) -> str | None:
    """The first text column that tells most products apart."""
    text = products.head(1000).drop(columns="product_id").select_dtypes("str")
    return next((name for name in text if text[name].nunique() > len(text) / 2), None)


def _notes(space: Space, values: np.ndarray) -> list[str]:
    notes = []
    for j, name in enumerate(space.metrics):
        if missing := np.isnan(values[:, j]).sum():
            notes.append(
                f"'{name}' is missing for {missing:,} of {len(values):,} products, "
                f"and taken as its median, {space.median[j]:.6g}."
            )
        if space.span[j] == 0:
            notes.append(f"'{name}' is the same for every product, so its weight is 0.")
    return notes


def _extremes(space: Space, values: np.ndarray) -> list[str]:
    scaled = space.scaled(values)
    extreme = np.abs(scaled - scaled.mean(axis=0)) > _EXTREME * scaled.std(axis=0)
    if not extreme.any():
        return []
    names = ", ".join(f"'{space.metrics[j]}'" for j in np.flatnonzero(extreme.any(axis=0)))
    return [
        f"{names}: extreme values in {extreme.any(axis=1).sum():,} of {len(values):,} products stretch the "
        f"scale, so that the rest look more alike. To leave those out, set outlier_limit to {_EXTREME}."
    ]
