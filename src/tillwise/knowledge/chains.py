"""Reads a store's chain from its name. Branches get a merchant in common, and stay separate stores."""

import re

import pandas as pd

from tillwise.knowledge.linking import spelling_key
from tillwise.knowledge.triples import later, relate

# What follows one of these names the branch: "KUM & GO #23 / NEOLA", "全家(南京路店)".
_BRANCH_MARK = re.compile(r"[#(\[|@–—]|(?<!\d)/|/(?!\d)| -|- |\b(?:no|nr)\.? ?\d", re.IGNORECASE)
_BRANCH_NUMBER = re.compile(r"\s+(?:[a-z]-)?\d+$|\s+(?:ii|iii|iv)$|第?\d+号?分?店$", re.IGNORECASE)
_GENERIC = {"store", "shop", "branch", "outlet", "site", "location", "unit", "门店", "店铺", "分店"}
_LARGE_CHAIN = 5


def name_stems(stores: pd.DataFrame, towns: pd.DataFrame) -> pd.Series:
    """The name, without its branch number or town, of each store that states no merchant.

    `towns` has the columns of text, any of which may hold the town.
    """
    rows = pd.concat([stores["name"][stores["merchant"].isna()].dropna(), towns], axis=1, join="inner")
    stems = [_stem(name, towns) for name, *towns in rows.itertuples(index=False)]
    return pd.Series(stems, index=rows.index, dtype="str").reindex(stores.index)


def _stem(name: str, towns: list[object]) -> str | None:
    stem = _BRANCH_MARK.split(name, maxsplit=1)[0].strip(" ,")
    for town in towns:
        if isinstance(town, str) and stem.casefold().endswith(f" {town.casefold()}"):
            stem = stem[: -len(town)].strip(" ,")
    stem = _BRANCH_NUMBER.sub("", stem)
    return stem if re.search(r"[^\W\d]", stem) and stem.casefold() not in _GENERIC else None


def chain_formats(stems: pd.Series, stated: pd.Series) -> dict[str, str]:
    """The key of each name that starts with a chain's, such as HY-VEE GAS, and that chain's key.

    One shop that starts with a small chain's name is more often a coincidence, so it is left alone. So is
    any name that the user stated as a merchant.
    """
    spellings = pd.concat([stems, stated]).dropna()
    keys = {spelling: spelling_key(spelling, company=True) for spelling in sorted(set(spellings))}
    sizes = spellings.map(keys).value_counts().to_dict()
    fixed = {keys[spelling] for spelling in stated.dropna()}
    written = {spelling_key(spelling): key for spelling, key in keys.items()}
    parents: dict[str, str] = {}
    for spelling, key in keys.items():
        words = spelling.split()
        least = 2 if sizes[key] > 1 else _LARGE_CHAIN
        starts = (written.get(spelling_key(" ".join(words[:count]))) for count in range(1, len(words)))
        parent = next((start for start in starts if start != key and sizes.get(start, 0) >= least), None)
        if parent and key not in fixed:
            parents[key] = parent
    return {key: parents.get(parent, parent) for key, parent in parents.items()}


def branches(stores: pd.DataFrame) -> pd.DataFrame:
    """A stated merchant is taken as it is. An inferred one is known once its second branch is."""
    stated = stores["merchant"].notna()
    ranked = stores.assign(chain=stores["merchant"].fillna(stores["stem"]))
    ranked = ranked.sort_values("known_from", na_position="first")
    # A store that was given a new id at the same spot is not a second branch.
    again = ranked.duplicated(["chain", "latitude", "longitude"]) & ranked["latitude"].notna()
    second = ranked[~again].groupby("chain").nth(1).set_index("chain")["known_from"]
    founded = second.reindex(ranked["chain"]).set_axis(ranked.index)
    known_from = stores["known_from"].where(stated, later(stores["known_from"], founded))
    chain = ranked["chain"].where(stated | ranked["chain"].isin(second.index))
    source = stated.map({True: "stores", False: "rule:chain"})
    return relate("store branch_of merchant", stores["store_id"], chain, known_from, source)
