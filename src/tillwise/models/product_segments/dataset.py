"""The products to cluster: chooses the metrics, leaves out outliers and fits the preprocessing."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pandas as pd

from tillwise.data.frames import IN_PERCENT, Remarks, limit_columns, require_columns
from tillwise.data.sample.catalog import product_metrics
from tillwise.data.sample.shop import Shop
from tillwise.data.state import State, Stored
from tillwise.errors import InputError
from tillwise.models.contract import Dataset, Tables
from tillwise.models.product_segments.preprocessing import Outliers, Preprocessor, values_of
from tillwise.models.product_segments.settings import DataSettings
from tillwise.models.product_segments.spec import OUTPUTS

MOST_METRICS = 500
_EXTREME = 6  # standard deviations


@dataclass(frozen=True)
class SegmentsDataset(Dataset):
    """The products and their metrics. There are no outcomes to hold out, so there is no split."""

    products: pd.DataFrame  # every row, the left-out ones too
    outliers: Annotated[Outliers, Stored("screen")]
    preprocessor: Annotated[Preprocessor, Stored("space", as_frame=True)]
    name_column: str | None  # shown beside the ids of typical products
    in_percent: list[str] = field(default_factory=list)  # the columns that were written with %

    @classmethod
    def migrate(cls, state: State) -> State:
        return Preprocessor.migrate(state)

    @classmethod
    def from_tables(cls, tables: Tables, settings: DataSettings) -> Self:
        products, remarks = tables["products"].reset_index(drop=True), Remarks()
        metrics = _choose_metrics(products, settings, remarks)
        outliers = Outliers.fit(products, metrics, settings)
        reasons = outliers.reasons(products)
        causes = ""
        for reason, rows in reasons.value_counts().items():
            remarks.leave_out("products", str(reason), rows)
            causes += f" {rows:,} left out because {reason}."
        values = values_of(products[reasons.isna()], metrics)
        if len(values) < 2:
            raise InputError(f"Segments need at least 2 products, and products has {len(values)}.{causes}")
        preprocessor = Preprocessor.fit(metrics, values, settings)
        _note_blanks_and_constants(preprocessor, values, remarks)
        if not outliers.fences:
            _note_extremes(preprocessor, values, remarks)
        name_column = _name_column(products)
        columns = ["product_id", *filter(None, [name_column]), *outliers.columns]
        in_percent = tables["products"].attrs.get(IN_PERCENT, [])
        return cls(products[columns], outliers, preprocessor, name_column, in_percent, remarks=remarks)

    @classmethod
    def sample(cls, shop: Shop) -> Tables:
        return {"products": product_metrics(shop)}

    def in_space(self, preprocessor: Preprocessor) -> Self:
        """Give the same products under a version's scales, weights and, if it has any, donors."""
        return replace(
            self, preprocessor=preprocessor.with_donors(values_of(self.kept, preprocessor.metrics))
        )

    def examples(self) -> dict[str, Tables]:
        return {"segment": {"products": self.kept[["product_id", *self.outliers.columns]].head(5)}}

    @cached_property
    def kept(self) -> pd.DataFrame:
        """The products that are clustered. `values` and `points` have a row for each."""
        return self.products[self.outliers.reasons(self.products).isna()]

    @cached_property
    def values(self) -> np.ndarray:
        return values_of(self.kept, self.preprocessor.metrics)

    @cached_property
    def points(self) -> np.ndarray:
        return self.preprocessor.transform(self.values)


def _choose_metrics(products: pd.DataFrame, settings: DataSettings, remarks: Remarks) -> list[str]:
    """List the columns to group by, and note why each other column is not one."""
    unfit = {name: _why_unfit(products[name]) for name in products.columns.drop("product_id")}
    named = [("metrics", name) for name in settings.metrics or []]
    named += [("leave_out_zero", settings.leave_out_zero)] if settings.leave_out_zero else []
    for setting, name in named:
        require_columns(setting, [name], "products", unfit)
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
    fix = "List the ones to use in the metrics setting."
    limit_columns("products", len(metrics), MOST_METRICS, "numeric columns", fix)
    remarks.note(*(f"Column '{name}' of products is not a metric: {why}." for name, why in ignored.items()))
    return metrics


def _why_unfit(values: pd.Series) -> str | None:
    if values.name in {column.name for column in OUTPUTS}:
        return "it comes from an earlier scoring"
    if values.isna().all():
        return "it is empty"
    return None if values.dtype.kind in "biuf" else "it does not hold numbers"


def _name_column(products: pd.DataFrame) -> str | None:
    """Find the first text column that tells most products apart."""
    text = products.head(1000).drop(columns="product_id").select_dtypes("str")
    return next((name for name in text if text[name].nunique() > len(text) / 2), None)


def _note_blanks_and_constants(preprocessor: Preprocessor, values: np.ndarray, remarks: Remarks) -> None:
    for j, name in enumerate(preprocessor.metrics):
        if missing := np.isnan(values[:, j]).sum():
            remarks.note(
                f"'{name}' is missing for {missing:,} of {len(values):,} products, "
                "and is taken from the products most like each."
            )
        if preprocessor.span[j] == 0:
            remarks.note(f"'{name}' is the same for every product, so its weight is 0.")


def _note_extremes(preprocessor: Preprocessor, values: np.ndarray, remarks: Remarks) -> None:
    scaled = preprocessor.scale(values)
    extreme = np.abs(scaled - scaled.mean(axis=0)) > _EXTREME * scaled.std(axis=0)
    if count := extreme.any(axis=1).sum():
        names = ", ".join(f"'{preprocessor.metrics[j]}'" for j in np.flatnonzero(extreme.any(axis=0)))
        remarks.note(
            f"{names}: extreme values in {count:,} of {len(values):,} products stretch the scale, "
            f"so that the rest look more alike. To leave those out, set outlier_limit to {_EXTREME}."
        )


DATASET = SegmentsDataset
