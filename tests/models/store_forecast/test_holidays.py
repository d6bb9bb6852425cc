from datetime import date

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

from tests.models.store_forecast.helpers import (
    at_column,
    dataset_of,
    fit,
    forecast,
    small_tables,
    typed,
    weeks,
)
from tests.models.store_forecast.panels import FITTING, KINDS, forecast_of
from tillwise.data.sample.shop import Shop
from tillwise.data.sample.stores import store_sales
from tillwise.data.state import State
from tillwise.errors import InputError
from tillwise.models.store_forecast.countries import country_code
from tillwise.models.store_forecast.events import event_days
from tillwise.models.store_forecast.members.kinds import member_class
from tillwise.models.store_forecast.members.member import Fitting
from tillwise.models.store_forecast.model import ForecastModel
from tillwise.models.store_forecast.settings import ForecastSettings

EASTERS = pd.to_datetime(["2022-04-17", "2023-04-09", "2024-03-31"])


def planted(dates, lift, stores=6, products=2, level=60):
    """Poisson sales whose mean `lift(rows)` multiplies."""
    tables = small_tables(dates, stores, products)
    sales = tables["sales"]
    sales["units"] = np.random.default_rng(0).poisson(level * lift(sales)).astype(float)
    return tables


def days_from(dates, events):
    """Count the days since the nearest event."""
    gaps = (dates.to_numpy()[:, None] - pd.DatetimeIndex(events).to_numpy()) // np.timedelta64(1, "D")
    return gaps[np.arange(len(gaps)), np.abs(gaps).argmin(axis=1)]


def ahead(tables, kind="seasonal", **settings):
    dataset = dataset_of(tables, **settings)
    return forecast_of(KINDS[kind], dataset.panel, dataset.encoding)


@pytest.mark.parametrize(
    ("code", "spellings"),
    [
        ("DE", ["de", "DEU", "Germany", " deutschland "]),
        ("US", ["U.S.A.", "the United States", "United States of America"]),
        ("GB", ["UK", "United Kingdom"]),
        ("DE-BY", ["de_by", "Germany, Bayern"]),
        ("US-CA", ["US-California"]),
        ("GB-SCT", ["Scotland"]),
        ("TR", ["Turkiye", "Turkey"]),
        ("CN", ["中国"]),
        ("GW", ["Guinea-Bissau"]),
        ("", ["", "XX", "DE-XX", "EMEA", "__class__"]),
    ],
)
def test_countries_are_read_as_people_type_them(code, spellings):
    assert {country_code(text) for text in spellings} == {code}


def test_a_wrong_country_is_refused_where_it_was_asked_for():
    tables = small_tables(weeks(20))
    with pytest.raises(InputError, match=r"'Germny', which is no column of stores and no country.*mean DE"):
        dataset_of(tables, country="Germny")
    with pytest.raises(InputError, match=r"no region of DE\. Its regions are .*BY"):
        dataset_of(tables, country="DE-XX")
    with pytest.raises(ValidationError, match="Write Norway"):
        ForecastSettings(country=False)
    tables["stores"]["Country"] = ["France", "Atlantis", None]
    with pytest.raises(InputError, match="Column 'Country' of stores has 'Atlantis'"):
        dataset_of(tables, country="Country")
    dataset = dataset_of(tables)
    assert dataset.encoding.countries.of(dataset.encoding.stores.table).tolist() == ["FR", "", "FR"]
    assert any("'Atlantis'" in note for note in dataset.remarks.notes)
    assert not dataset_of(tables, country="none").encoding.countries.usual


@pytest.mark.parametrize(
    ("code", "event", "day"),
    [
        *((code, "Easter", date(2024, 3, 31)) for code in ("DE", "US", "GB", "FR")),
        ("GR", "Easter", date(2024, 5, 5)),
        *((code, "Lunar New Year", date(2024, 2, 10)) for code in ("CN", "KR", "VN", "SG")),
        *((code, "Ramadan", date(2024, 4, 10)) for code in ("EG", "TR", "ID", "AE")),
        ("US", "Black Friday", date(2024, 11, 29)),
        ("US", "Cyber Monday", date(2024, 12, 2)),
        ("DE-BY", "Corpus Christi", date(2024, 5, 30)),
    ],
)
def test_moving_events_fall_on_their_days(code, event, day):
    assert event_days(code, range(2024, 2025))[event] == [day]


def test_names_do_not_follow_the_locale(monkeypatch):
    found = []
    for language in ("de", "uk"):
        monkeypatch.setenv("LANGUAGE", language)
        found.append(event_days("DE", range(2024, 2025)))
    assert found[0] == found[1] and "German Unity Day" in found[0]


@pytest.mark.parametrize("kind", [*KINDS, "gcn_lstm"])
def test_the_sample_shops_planted_easter_is_recovered_from_one_occurrence(kind):
    shop, settings = Shop(scale=0.25), ForecastSettings(epochs=2)
    found = []
    for events, country in (({"2024-03-31": 1.8, "2025-04-20": 1.8}, "DE"), ({}, None)):
        sales = store_sales(shop, events)
        sales.loc[sales["date"] > "2025-04-06", "units"] = np.nan
        dataset = dataset_of(typed({"sales": sales, "stores": shop.stores}), country=country)
        panel, encoding = dataset.panel, dataset.encoding
        member = member_class(kind).fit(panel, encoding, panel.length, Fitting(settings))
        found.append(member.forecast(panel, encoding, panel.length - 1).sum(axis=0))
    np.testing.assert_allclose(found[0] / found[1], [1, 1.8, 1, 1], rtol=0.12)


@pytest.mark.parametrize("kind", KINDS)
def test_the_lunar_new_year_has_a_run_up_and_a_closure(kind):
    def lift(sales):
        days = days_from(sales["date"], ["2022-02-01", "2023-01-22", "2024-02-10"])
        return np.select([(days >= -7) & (days < 0), days == 0, (days > 0) & (days <= 3)], [2, 0, 0.5], 1)

    found = ahead(planted(pd.date_range("2021-06-01", "2024-01-31"), lift), kind, country="CN", horizon=16)
    np.testing.assert_allclose(
        found.mean(axis=0) / 60, [1] * 2 + [2] * 7 + [0] + [0.5] * 3 + [1] * 3, rtol=0.1
    )


def test_ramadan_is_followed_as_it_moves():
    def lift(sales):
        days = days_from(sales["date"], ["2022-05-02", "2023-04-21", "2024-04-10"])
        return np.where((days >= -30) & (days < 0), 1.5, 1)

    found = ahead(planted(pd.date_range("2022-01-01", "2024-03-06"), lift), country="TR", horizon=8)
    np.testing.assert_allclose(found.mean(axis=0) / 60, [1] * 4 + [1.5] * 4, rtol=0.07)


def test_easter_moves_between_months():
    def lift(sales):
        easters = ["2018-04", "2019-04", "2020-04", "2021-04", "2022-04", "2023-04", "2016-03", "2017-04"]
        return np.where(sales["date"].isin(pd.to_datetime(easters)), 1.4, 1)

    tables = planted(pd.date_range("2015-06-01", "2024-01-01", freq="MS"), lift, level=500)
    march, april = ahead(tables, country="US", horizon=3).mean(axis=0)[1:] / 500
    assert march == pytest.approx(1.4, rel=0.1) and april == pytest.approx(1, rel=0.1)


def test_only_the_products_that_had_a_lift_get_it():
    def lift(sales):
        return np.where((days_from(sales["date"], EASTERS) == -1) & (sales["product_id"] == "p0"), 4, 1)

    tables = planted(pd.date_range("2022-01-01", "2024-03-28"), lift, stores=4, products=5)
    saturday = ahead(tables, country="DE", horizon=2)[:, 1].reshape(5, 4).mean(axis=1)
    np.testing.assert_allclose(saturday / 60, [4, 1, 1, 1, 1], rtol=0.15)


def test_a_promotion_on_a_shopping_day_is_not_counted_twice():
    tables = small_tables(pd.date_range("2022-01-03", "2024-11-25", freq="7D"), 8, 2)
    sales, rng = tables["sales"], np.random.default_rng(0)
    black_friday = sales["date"].isin(pd.to_datetime(["2022-11-21", "2023-11-20", "2024-11-25"]))
    sales["promotion"] = (black_friday | (rng.random(len(sales)) < 0.2)) * 1.0
    sales["units"] = rng.poisson(60 * 2 ** sales["promotion"] * 1.5**black_friday).astype(float)
    sales.loc[sales["date"] == "2024-11-25", "units"] = np.nan
    assert ahead(tables, "regression", country="US", horizon=1).mean() == pytest.approx(180, rel=0.1)


def test_on_noise_holidays_change_next_to_nothing():
    tables = planted(pd.date_range("2022-01-01", "2023-11-15"), lambda sales: np.ones(len(sales)))
    np.testing.assert_allclose(ahead(tables, country="US", horizon=60), ahead(tables, horizon=60), rtol=0.03)


def test_scoring_gives_each_store_its_own_holidays_and_a_new_store_too():
    def lift(sales):
        corpus_christi = days_from(sales["date"], ["2022-06-16", "2023-06-08"]) == 0
        return ~(corpus_christi & sales["store_id"].isin(["s0", "s1"]))

    tables = planted(pd.date_range("2022-01-01", "2024-05-28"), lift, stores=4)
    tables["stores"]["country"] = ["DE-BY", "Germany, Bayern", "DE-HH", "Deutschland"]
    (trainer, held_out), sales = fit(tables, method="seasonal", horizon=2), tables["sales"]
    model = State.of(trainer.fit_all(held_out.settings, FITTING.callbacks)).build(ForecastModel)
    latest = sales[sales["date"] > "2024-05-20"]
    np.testing.assert_allclose(
        forecast(model, latest, chunk_rows=1)["forecast"],
        at_column(trainer, model, trainer.dataset.panel.length - 1),
        rtol=1e-5,
    )
    opening = pd.DataFrame({"store_id": ["t0", "t1"], "product_id": "p0", "date": pd.Timestamp("2024-05-29")})
    stores = pd.DataFrame({"store_id": ["t0", "t1"], "country": ["DE-NW", "DE-BE"]})
    rows = forecast(model, pd.concat([latest, opening]), stores=stores)
    thursday = rows[rows["horizon"] == 2].groupby("store_id")["forecast"].mean()
    np.testing.assert_allclose(thursday, [0, 0, 60, 60, 0, 60], rtol=0.1)
    with pytest.raises(InputError, match="'Narnia'"):
        forecast(model, latest, stores=stores.assign(country="Narnia"))
