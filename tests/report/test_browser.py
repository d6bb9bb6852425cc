"""The report as a browser lays it out."""

import pandas as pd
import pytest

from tests.support import chromium
from tillwise.report.blocks import Grid, Section
from tillwise.report.charts import bars, chart
from tillwise.report.page import render

NAME = "男装休闲夹克"
SENTENCE = "A reason that takes a whole sentence to give, and so cannot fit on one line of a phone."


@pytest.fixture(scope="module")
def phone():
    wide = pd.DataFrame({"商品名称": [NAME], **{f"metric_{n}": [1234.5] for n in range(12)}})
    blocks = [
        Grid.of("Wide", wide),
        Grid.of("Wordy", pd.DataFrame({"check": ["finite"], "result": ["passed"], "reason": [SENTENCE]})),
        bars("Usual", {"a": 1.0}, "units"),
        chart("Large", lambda axes: axes.set(xlabel="units"), size=(9, 3)),
    ]
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 800})
        page.set_content(render("Title", "", "Headline", [], [Section("Only", blocks)]))
        yield page


def test_only_wide_tables_and_charts_scroll_sideways(phone):
    assert phone.evaluate("document.documentElement.scrollWidth") == 390
    scrolls = phone.locator(".scroll").evaluate_all("all => all.map(e => e.scrollWidth > e.clientWidth)")
    assert scrolls == [True, False, False, True]


@pytest.mark.parametrize("text", [NAME, "商品名称"])
def test_chinese_names_stay_on_one_line(phone, text):
    assert phone.get_by_text(text).bounding_box()["height"] < 40


def test_chart_text_stays_large_enough_to_read(phone):
    measure = "all => all.map(e => parseFloat(getComputedStyle(e).fontSize) * e.getScreenCTM().a)"
    assert min(phone.locator("svg text").evaluate_all(measure)) >= 9
