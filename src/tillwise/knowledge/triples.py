"""Makes triples that fit the schema."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from tillwise.data.schema import DTYPES
from tillwise.knowledge.schema import RELATIONS, TRIPLES

_DTYPES = {column.name: DTYPES[column.kind] for column in TRIPLES.columns}
_DECLARED = {(relation.subject_type, relation.predicate, relation.object_type) for relation in RELATIONS}


def relate(
    relation: str,
    subjects: pd.Series,
    objects: pd.Series,
    known_from: pd.Series | None,
    source: str | pd.Series,
    values: pd.Series | None = None,
) -> pd.DataFrame:
    """A triple for each row with both ends. `relation` reads like "store near store"."""
    subject_type, predicate, object_type = relation.split()
    if (subject_type, predicate, object_type) not in _DECLARED:
        raise ValueError(f"The schema does not declare '{relation}'.")
    made = _frame(subject_type, subjects, predicate, object_type, objects, values, known_from, source)
    return made.dropna(subset=["subject", "object"])


def describe(
    node_type: str,
    subjects: pd.Series,
    name: str,
    values: pd.Series,
    known_from: pd.Series | None,
    source: str,
) -> pd.DataFrame:
    """An attribute triple for each row with a value."""
    if values.dtype.kind in "biuf":
        made = _frame(node_type, subjects, name, "number", None, values, known_from, source)
    else:
        made = _frame(node_type, subjects, name, "text", values, None, known_from, source)
    return made[values.notna()]


def later(one: pd.Series, other: pd.Series) -> pd.Series:
    """When something that needs both facts is known. A blank date means always, so the other date wins."""
    return pd.Series(np.fmax(one.to_numpy(), other.reindex(one.index).to_numpy()), index=one.index)


def combine(parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """One sorted table, in which a fact that was found twice keeps its earlier date."""
    fact = ["subject", "subject_type", "predicate", "object_type", "object"]
    triples = pd.concat(parts, ignore_index=True).sort_values([*fact, "known_from"], na_position="first")
    repeated = np.logical_and.reduce(
        [(keys := triples[name].fillna("")).eq(keys.shift()).to_numpy() for name in fact]
    )
    return triples[~repeated].reset_index(drop=True)


def _frame(*columns: pd.Series | str | None) -> pd.DataFrame:
    return pd.DataFrame(
        {name: np.nan if values is None else values for name, values in zip(_DTYPES, columns, strict=True)}
    ).astype(_DTYPES)
