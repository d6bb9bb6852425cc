import pandas as pd
import pytest

from tillwise.errors import InputError
from tillwise.knowledge.linking import Linker


def link(node_type, counts, aliases=()):
    linker = Linker(pd.DataFrame(aliases, columns=["type", "spelling", "name"], dtype="str"))
    names = linker.link(node_type, pd.Series([name for name, count in counts.items() for _ in range(count)]))
    changed = {spelling: name for spelling, name in names.items() if spelling != name}
    assert dict(zip(linker.merges["spelling"], linker.merges["name"], strict=True)) == changed
    return changed


@pytest.mark.parametrize(
    ("usual", "other"),
    [
        ("Wal-Mart", "WALMART"),
        ("Kum & Go", "kum and go, LLC."),
        ("L'Oréal", "Loreal"),
        ("7-Eleven", "7 Eleven"),
        ("The Body Shop", "Body Shop, The"),
        ("三只松鼠", "三只松鼠股份有限公司"),
        ("Walgreens", "Walgreen"),
        ("Walgreens", "Walgerens"),
        ("Adidas", "Addidas"),
    ],
)
def test_spellings_of_one_company_take_the_commonest(usual, other):
    assert link("brand", {other: 1, usual: 9}) == {other: usual}


@pytest.mark.parametrize(
    ("node_type", "one", "other"),
    [
        ("merchant", "Kwik Shop", "Kwik Stop"),
        ("brand", "Alder", "Adler"),
        ("brand", "Studio 54", "Studio 5"),
        ("category", "Desserts", "Deserts"),
        ("category", "1.5 L", "15 L"),
        ("tag", "ages 1-2", "ages 12"),
        ("tag", "A-", "A"),
        ("tag", "-5", "5"),
        ("tag", "C++", "C"),
        ("tag", "パン", "ハン"),
        ("tag", "...", "!"),
    ],
)
def test_different_things_stay_apart(node_type, one, other):
    assert link(node_type, {one: 9, other: 1}) == {}


def test_two_common_names_are_not_typos_of_each_other():
    assert link("brand", {"Marshall": 9, "Marshalls": 6}) == {}


def test_aliases_join_and_part():
    aliases = [("brand", "P&G", "Procter & Gamble"), ("brand", "Marshalls", "Marshalls")]
    counts = {"P&G": 2, "p & g": 1, "PROCTER AND GAMBLE": 4, "Marshall": 9, "Marshalls": 1}
    assert link("brand", counts, aliases) == dict.fromkeys(
        ["P&G", "p & g", "PROCTER AND GAMBLE"], "Procter & Gamble"
    )


def test_an_unknown_alias_type_is_refused():
    with pytest.raises(InputError, match="Did you mean 'brand'"):
        link("brand", {"a": 1}, [("brands", "a", "b")])
