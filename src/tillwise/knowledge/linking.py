"""Links the spellings of one name, and a chain's branches to their merchant. Every merge is listed."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

import pandas as pd

from tillwise.errors import InputError, suggest
from tillwise.knowledge.schema import NAMED_TYPES
from tillwise.knowledge.triples import later, relate

MERGE_COLUMNS = {"type": "str", "spelling": "str", "name": "str", "rule": "str", "rows": "int64"}
_COMPANIES = ("merchant", "brand")
_LEGAL_FORM = re.compile(
    r"^the\s+|(?:[\s,]+(?:the|inc|llc|l\.l\.c|ltd|limited|corp|corporation|co|company|gmbh|plc)\.?)+$"
    r"|(?:股份)?有限(?:责任)?公司$"
)
_ACCENT = re.compile("(?<=[a-z])[\u0300-\u036f]+")
# Marks that change the meaning stay: 1.5 is not 15, and A+, A- and A are three grades.
_IDLE_MARK = re.compile(r"(?<!\d)[.,/:]|[.,/:](?!\d)|(?<!\d)(?<=.)-(?=.)|(?<=\d)-(?=\D)|[\s'’‘`\"_·()!]")
_TYPO_LETTERS, _TYPO_RARITY = 7, 5
# What follows one of these names the branch: "KUM & GO #23 / NEOLA", "全家(南京路店)".
_BRANCH_MARK = re.compile(r"[#(\[|@–—]|(?<!\d)/|/(?!\d)| -|- |\b(?:no|nr)\.? ?\d", re.IGNORECASE)
_BRANCH_NUMBER = re.compile(r"\s+(?:[a-z]-)?\d+$|\s+(?:ii|iii|iv)$|第?\d+号?分?店$", re.IGNORECASE)
_CHINESE_BRANCH = re.compile(r"[一-龥]{2,4}(路|街|大道|广场|中心|机场|车站|万达|商场)分?店")
_GENERIC = {"store", "shop", "branch", "outlet", "site", "location", "unit", "门店", "店铺", "分店"}
# Shops with no tie to each other share such a name, which says only where and what they are.
_COMMONPLACE = re.compile(
    r"(the )?((main|high) st(reet|\.)?|corner|village|town|city|central|downtown"
    r"|(north|south|east|west) ?side)"
    r"( (liquors?|wines?|spirits|foods?|grocery|market|mart|shop|store|pharmacy|bakery|caf[eé]|deli|and|&))+",
    re.IGNORECASE,
)
_LARGE_CHAIN = 5


def tidy(values: pd.Series) -> pd.Series:
    """Plain forms of characters, single spaces, and NaN for what is then empty."""
    codes, spellings = pd.factorize(values)
    plain = [" ".join(unicodedata.normalize("NFKC", spelling).split()) or None for spelling in spellings]
    return pd.Series(pd.array(plain, dtype="str").take(codes, allow_fill=True), index=values.index)


def spelling_key(spelling: str, company: bool = False) -> str:
    """Return what is left when case, accents, spacing and idle punctuation are set aside."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", spelling).casefold())
    plain = _LEGAL_FORM.sub("", plain) if company else plain
    return _IDLE_MARK.sub("", re.sub(r"(?<=\d) (?=\d)", "-", plain).replace("&", "and")) or spelling


class Linker:
    def __init__(self, aliases: pd.DataFrame) -> None:
        for node_type in set(aliases["type"]) - set(NAMED_TYPES):
            raise InputError(f"aliases has the type '{node_type}'. {suggest(node_type, NAMED_TYPES)}")
        self._aliases = aliases.assign(spelling=tidy(aliases["spelling"]), name=tidy(aliases["name"]))
        self._merges: list[tuple[str, str, str, str, int]] = []

    @property
    def merges(self) -> pd.DataFrame:
        merges = pd.DataFrame(self._merges, columns=list(MERGE_COLUMNS)).astype(MERGE_COLUMNS)
        return merges.sort_values(["type", "name", "spelling"], ignore_index=True)

    def link(
        self, node_type: str, spellings: pd.Series, parents: Mapping[str, str] | None = None
    ) -> pd.Series:
        """Return the name for each spelling in use: the commonest of those that it is linked with.

        `parents` gives the keys that belong under other keys, such as a chain's formats under the chain.
        """
        company = node_type in _COMPANIES
        counts = spellings.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        given = self._aliases[self._aliases["type"] == node_type].set_index("spelling")["name"].to_dict()
        keys = {spelling: spelling_key(spelling, company) for spelling in counts.index}
        names: dict[str, str] = {}
        for spelling, key in keys.items():
            if spelling not in given:
                names.setdefault(key, spelling)
        # An alias carries the other spellings of its key with it, unless it is there to part from them.
        moved = {
            spelling_key(spelling, company): name for spelling, name in given.items() if spelling != name
        }
        names |= {spelling_key(name, company): name for name in moved.values()} | moved
        sizes = counts.groupby(keys).sum().to_dict()
        typos = _typos({key: sizes[key] for key in sizes if key in names}) if company else {}
        parents = {key: parent for key, parent in (parents or {}).items() if parent in names}

        linked = {}
        for spelling, key in keys.items():
            if spelling in given or key in moved:
                name, rule = given.get(spelling) or moved[key], "alias"
            else:
                meant = typos.get(key, key)
                name = names[parents.get(meant, meant)]
                rule = "chain format" if meant in parents else "typo" if key in typos else "spelling"
            linked[spelling] = name
            if name != spelling:
                self._merges.append((node_type, spelling, name, rule, counts[spelling]))
        return pd.Series(linked, dtype="str")


def _typos(sizes: Mapping[str, int]) -> dict[str, str]:
    """Rare keys that are one slip from just one common key.

    A slip is a letter dropped, added or swapped with the next. A changed letter is not one, because
    Kwik Shop and Kwik Stop are different chains.
    """
    words = {key: size for key, size in sizes.items() if key.isascii() and key.isalpha()}
    common = {key for key, size in words.items() if size >= _TYPO_RARITY and len(key) >= _TYPO_LETTERS - 1}
    slipped = defaultdict(set)
    for key in common:
        for slip in (*_dropped(key), *_swapped(key)):
            slipped[slip].add(key)
    typos = {}
    for key, size in words.items():
        close = slipped.get(key, set()) | common.intersection(_dropped(key))
        meant = [other for other in close if words[other] >= _TYPO_RARITY * size]
        if len(meant) == 1 and max(len(key), len(meant[0])) >= _TYPO_LETTERS:
            typos[key] = meant[0]
    return {key: meant for key, meant in typos.items() if meant not in typos}


def _dropped(key: str) -> Iterator[str]:
    return (key[:at] + key[at + 1 :] for at in range(1, len(key)))


def _swapped(key: str) -> Iterator[str]:
    return (key[:at] + key[at + 1] + key[at] + key[at + 2 :] for at in range(1, len(key) - 1))


def name_stems(stores: pd.DataFrame, towns: pd.DataFrame) -> pd.Series:
    """Return the name, without its branch number or town, of each store that states no merchant.

    `towns` has the columns of text, any of which may hold the town.
    """
    rows = pd.concat([stores["name"][stores["merchant"].isna()].dropna(), towns], axis=1, join="inner")
    stems = [_stem(name, towns) for name, *towns in rows.itertuples(index=False)]
    places = set(towns.to_numpy().ravel())
    shared = _shared_starts({*filter(None, stems), *stores["merchant"].dropna()}, places)
    return pd.Series([shared.get(stem) for stem in stems], rows.index, dtype="str").reindex(stores.index)


def _shared_starts(stems: set[str], places: set[object]) -> dict[str | None, str]:
    """Cut names that have no separator, such as 星巴克南京路店, where most others can be cut too."""
    cuts = {
        stem: [stem[:at] for at in range(2, len(stem)) if _CHINESE_BRANCH.fullmatch(stem, at)]
        for stem in stems
    }
    counts = Counter(start for stem, starts in cuts.items() for start in starts or [stem])
    found: dict[str | None, str] = {}
    for stem, starts in cuts.items():
        best = max(reversed(starts), key=lambda start: (start in stems, counts[start]), default=stem)
        found[stem] = best if counts[best] > 1 and not {best, f"{best}市"} & places else stem
    return found


def _stem(name: str, towns: list[object]) -> str | None:
    stem = _BRANCH_MARK.split(name, maxsplit=1)[0].strip(" ,")
    for town in towns:
        if isinstance(town, str) and stem.casefold().endswith(f" {town.casefold()}"):
            stem = stem[: -len(town)].strip(" ,")
    stem = _BRANCH_NUMBER.sub("", stem)
    if _COMMONPLACE.fullmatch(stem) and not re.search(r"\d", name):
        return None
    return stem if re.search(r"[^\W\d]", stem) and stem.casefold() not in _GENERIC else None


def chain_formats(stems: pd.Series, stated: pd.Series) -> dict[str, str]:
    """Return the key of each name that starts with a chain's, such as HY-VEE GAS, and that chain's key.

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
    """Relate each store to its merchant.

    A stated merchant is taken as it is. An inferred one is known once its second branch is.
    """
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
