"""Links the spellings of one name, and keeps a list of every merge."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping

import pandas as pd

from tillwise.errors import InputError, suggest
from tillwise.knowledge.schema import NAMED_TYPES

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


def tidy(values: pd.Series) -> pd.Series:
    """Plain forms of characters, single spaces, and NaN for what is then empty."""
    codes, spellings = pd.factorize(values)
    plain = [" ".join(unicodedata.normalize("NFKC", spelling).split()) or None for spelling in spellings]
    return pd.Series(pd.array(plain, dtype="str").take(codes, allow_fill=True), index=values.index)


def spelling_key(spelling: str, company: bool = False) -> str:
    """What is left when case, accents, spacing and idle punctuation are set aside."""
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
        """The name for each spelling in use: the commonest of those that it is linked with.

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
