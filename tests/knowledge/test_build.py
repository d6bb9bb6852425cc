import numpy as np
import pandas as pd
import pytest

from tillwise.data.read import read_table
from tillwise.data.sample.shop import BRANDS
from tillwise.data.sample.stores import CHAINS, merchant_tables, speciality
from tillwise.errors import InputError
from tillwise.knowledge.build import build_graph
from tillwise.knowledge.linking import spelling_key
from tillwise.knowledge.schema import TABLES, GraphSettings


def objects(built, predicate):
    rows = built.triples[built.triples["predicate"] == predicate]
    return dict(zip(rows["subject"], rows["object"], strict=True))


def values(built, predicate):
    rows = built.triples[built.triples["predicate"] == predicate]
    return rows.set_index(["subject", "object"])["value"].to_dict()


def test_the_sample_s_planted_chains_towns_and_brands_are_recovered(shop, shop_graph):
    chains = {store: spelling_key(name, True) for store, name in objects(shop_graph, "branch_of").items()}
    planted = {store: n % 3 for n, store in enumerate(shop.stores["store_id"]) if n % 3 < 2}
    assert chains == {store: spelling_key(CHAINS[chain][0]) for store, chain in planted.items()}
    assert len(set(objects(shop_graph, "branch_of").values())) == 2
    areas = shop.stores["store_id"].map(objects(shop_graph, "in_trade_area"))
    assert pd.factorize(areas)[0].tolist() == pd.factorize(shop.stores["town"])[0].tolist()
    assert set(objects(shop_graph, "made_by").values()) == set(BRANDS)


def test_a_customer_s_main_interest_is_their_home_store_s_speciality(shop, shop_graph):
    interests = shop_graph.triples.query("predicate == 'interested_in'").sort_values("value")
    found = shop.customers["customer_id"].map(interests.groupby("subject")["object"].last())
    planted = speciality(shop.customers["home_store_id"].str[1:].astype(int).to_numpy())
    assert (found == np.strings.add("buy ", planted)).mean() > 0.9


def test_the_order_of_rows_changes_nothing(build, shop, shop_graph):
    shuffled = {name: rows.sample(frac=1, random_state=0) for name, rows in merchant_tables(shop).items()}
    pd.testing.assert_frame_equal(build(**shuffled).triples, shop_graph.triples)


def test_branches_share_a_merchant_and_are_never_merged(build):
    names = [
        "Hy-Vee #1 / Ames",
        "HY VEE 2",
        "Hy-Vee Gas #3",
        "Hy-Vee Gas Ames",
        "全家(南京路店)",
        "全家（静安店）",
    ]
    names += ["Corner Shop", "Corner Shop", "Store 1", "Store 2"]
    stores = {"store_id": list("abcdefghij"), "name": names, "city": "Ames", "latitude": 42, "longitude": -93}
    stores["latitude"] = [42.0, 42.1, 42.2, 42.3, 42.4, 42.5, 42.6, 42.6, 42.7, 42.8]
    built = build(stores=stores)
    assert objects(built, "branch_of") == dict.fromkeys("abcd", "HY VEE") | dict.fromkeys("ef", "全家")
    assert objects(built, "possibly_same_as") == {"g": "h", "h": "g"}
    assert list(objects(built, "name")) == stores["store_id"]
    assert set(built.merges["spelling"]) == {"Hy-Vee", "Hy-Vee Gas"}


def test_chinese_names_are_cut_where_they_have_no_separator(build):
    chains = {
        "星巴克南京路店": "星巴克",
        "星巴克淮海中路店": "星巴克",
        "全家人民广场店": "全家",
        "全家(静安店)": "全家",
    }
    names = [*chains, "上海南京路店", "上海淮海路店", "罗森中山路店", "新华书店"]
    assert objects(build(stores={"store_id": names, "name": names, "city": "上海市"}), "branch_of") == chains


def test_a_commonplace_name_makes_a_chain_only_if_its_branches_are_numbered(build):
    names = ["Main Street Liquors / Ames", "Main Street Liquors / Perry", "City Market #1", "City Market #2"]
    built = build(stores={"store_id": list("abcd"), "name": names})
    assert objects(built, "branch_of") == {"c": "City Market", "d": "City Market"}


def test_what_the_user_states_wins_over_the_rules(build):
    stores = {
        "store_id": ["1", "2", "3", "4"],
        "name": ["Acme #1", "Acme #2", "Acme #3", "Solo"],
        "merchant": ["Acme Express", None, None, None],
        "trade_area": ["Harbour", None, None, None],
        "latitude": [50, 50.01, 51, None],
        "longitude": [8, 8, 8, None],
    }
    built = build(stores=stores)
    assert objects(built, "branch_of") == {"1": "Acme Express", "2": "Acme", "3": "Acme"}
    assert objects(built, "in_trade_area") == {"1": "Harbour", "2": "Harbour", "3": "Around 3"}
    assert values(built, "near") == pytest.approx({("1", "2"): 1.112, ("2", "1"): 1.112}, abs=1e-3)


def test_purchases_are_counted_by_time_and_place_and_give_interests(build):
    orders = [
        ("c", "s", "o1", "boot", "2025-01-04 09:00", "delivery"),
        ("c", "s", "o1", "hat", "2025-01-04 09:00", "delivery"),
        ("c", "s", "o2", "boot", "2025-01-06 19:00", None),
        ("c", "t", "o3", "ski", "2025-01-07 10:00", None),
        (None, "s", "o4", "boot", "2025-01-09 10:00", None),
    ]
    built = build(
        stores={"store_id": ["s", "t"], "trade_area": "Centre"},
        products={
            "product_id": ["boot", "hat", "ski"],
            "category": ["shoes", "hats", "skis"],
            "action": [None, None, "Rent"],
        },
        orders=pd.DataFrame(
            orders, columns=["customer_id", "store_id", "order_id", "product_id", "ordered_at", "place"]
        ),
    )
    times = {label: count for (event, label), count in values(built, "at_time").items() if event == "c@s"}
    assert times == {"weekend": 1, "weekday": 1, "morning": 1, "evening": 1}
    assert values(built, "at_place") == {("c@s", "delivery"): 1, ("c@s", "Centre"): 1, ("c@t", "Centre"): 1}
    expected = {
        ("c", "buy shoes"): 2 / 3 * 3 / 4,
        ("c", "buy hats"): 2 / 3 * 1 / 4,
        ("c", "rent skis"): 1 / 3,
    }
    assert values(built, "interested_in") == pytest.approx(expected)
    dates = built.triples.query("predicate == 'interested_in'")["known_from"]
    assert (dates == "2025-01-09 10:00").all()  # the store's mix includes that day's anonymous order


@pytest.mark.parametrize("seed", range(3))
def test_facts_dated_by_a_cut_are_those_built_from_the_data_up_to_it(build, seed):
    rng, count = np.random.default_rng(seed), 60
    ids = [f"s{number:02d}" for number in range(count)]
    stores = {
        "store_id": ids,
        "name": [f"{rng.choice(list('ABCDEFGHIJKLMNOPQRST'))} Mart #{store[1:]}" for store in ids],
        "latitude": rng.uniform(50, 50.2, count),
        "longitude": rng.uniform(8, 8.3, count),
    }
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(20, size=120), "D")
    sales = {
        "store_id": rng.choice(ids, 120),
        "product_id": rng.choice(["p", "q"], 120),
        "date": days,
        "units": 1,
    }
    whole = build(stores=stores, sales=sales).triples
    early = build({"as_of": "2025-01-08"}, stores=stores, sales=sales).triples
    assert 0 < len(early) < len(whole)
    pd.testing.assert_frame_equal(whole[whole["known_from"] <= "2025-01-08"].reset_index(drop=True), early)


def test_as_of_leaves_out_later_entities_and_only_those(build):
    tables = {
        "stores": {"store_id": ["s", "idle"]},
        "customers": {"customer_id": ["early", "late"]},
        "orders": {
            "customer_id": ["early", "late"],
            "store_id": "s",
            "ordered_at": ["2025-01-01", "2025-02-01"],
        },
    }
    assert set(objects(build({"as_of": "2025-01-31"}, **tables), "name")) == {"s", "early"}
    pd.testing.assert_frame_equal(build({"as_of": "2025-02-01"}, **tables).triples, build(**tables).triples)
    with pytest.raises(InputError, match="No store was open"):
        build({"as_of": "2024-12-31"}, **tables)


def test_attributes_are_tidied_and_cannot_collide_with_the_build_s_own_columns(build):
    cities = ["Le  Claire", "LECLAIRE", "Le Claire", "Ames", "Ames", "Ames"]
    built = build(
        stores={"store_id": list("abcdef"), "city": cities, "known_from": 7, "listed": "x", "near": "pier"}
    )
    assert set(objects(built, "city").values()) == {"Le Claire", "Ames"}
    assert built.merges[["type", "spelling"]].to_numpy().tolist() == [["stores.city", "LECLAIRE"]]
    assert set(built.triples["predicate"]) == {"name", "city", "known_from", "listed", "near"}
    assert built.triples["known_from"].isna().all()


def test_the_tagger_s_spans_link_to_the_catalogue_s_brands(build):
    mentions = {
        "text_id": ["2", "2", "2", "9"],
        "text": ["ALDER", "navy", "Birch", "Alder"],
        "label": ["Brand", "colour", "brand", "brand"],
        "confidence": [0.9, 0.9, 0.2, 0.9],
    }
    products = {"product_id": ["1", "2", "3"], "brand": ["Alder", None, "Alder"]}
    built = build(stores={"store_id": ["s"]}, products=products, mentions=mentions)
    rows = built.triples.query("predicate == 'mentions'")
    assert rows[["subject", "object_type", "object"]].to_numpy().tolist() == [
        ["2", "brand", "Alder"],
        ["2", "tag", "navy"],
    ]
    assert built.remarks.left_out == {"mentions": {"low confidence": 1, "text_id is not a known product": 1}}
    with pytest.raises(InputError, match="Set mentions_of"):
        build(stores={"store_id": ["2"]}, products=products, mentions=mentions)


@pytest.mark.parametrize(
    "names", ["", "products", "customers", "orders", "products customers", "products orders"]
)
def test_any_mix_of_tables_builds(build, shop, names):
    tables = merchant_tables(shop)
    tables["orders"] = tables["orders"].head(50).drop(columns="product_id")
    stores = tables["stores"][["store_id"]].assign(category="Outlet")
    built = build(stores=stores, **{name: tables[name] for name in names.split()})
    assert set(objects(built, "serves").values()) == {"visit Outlet"}
    assert bool(objects(built, "interested_in")) == ("orders" in names)


def test_real_stores_fall_into_their_chains(real_data):
    stores = read_table(str(real_data / "iowa_liquor" / "stores.csv"), TABLES[0]).frame
    built = build_graph({"stores": stores}, GraphSettings())
    assert len(values(built, "near")) == 2 * 738
    chain = stores["store_id"].map(objects(built, "branch_of"))
    for start in ("HY-VEE", "FAREWAY", "WAL-MART", "KUM & GO"):
        branches = stores["name"].str.startswith(start)
        assert branches.equals(chain == chain[branches].iloc[0])
