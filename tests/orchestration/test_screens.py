"""What Airflow's form and MLflow's pages show and accept."""

import pytest

from tests.orchestration.test_servers import submit
from tests.support import runs, three_groups
from tillwise.orchestration.airflow.advice import for_the_form
from tillwise.tracking.runs import Run

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("servers")]


def test_the_form_takes_its_own_advice_and_a_list_as_typed(stack, page, tmp_path):
    table = three_groups().rename(columns={"product_id": "Our products", "dwell": "dwell, s"})
    table.to_csv(tmp_path / "p.csv", index=False)
    line = "products.product_id=Our products"
    unmapped = stack.airflow.trigger("east_train", {"input_products": str(tmp_path / "p.csv")})
    no_path = stack.airflow.trigger("listing_sales_train", {"columns": ["listings.sales=Sold"]})
    no_export = stack.airflow.trigger("shop_train", {"columns": ["orders.product_id=SKU"]})

    page.goto(f"{stack.airflow.url}/dags/east_train")
    page.get_by_role("button", name="Trigger").first.click()
    page.fill("[name=element_input_products]", str(tmp_path / "p.csv"))
    page.fill("[name=element_columns]", line)
    page.get_by_role("button", name="Model settings").click()
    page.get_by_text("At least 2 and at most 50.").first.wait_for()
    assert "Empty means none" not in page.get_by_text("Metrics more skewed than this").inner_text()
    page.fill("[name=element_metrics]", "visitors\ndwell, s\norder_value\n")
    page.get_by_role("button", name="Reading files").click()
    page.fill("[name=element_text_columns]", "Our products, note")
    submit(stack, page, "east_train")
    assert runs("east", role="model")[-1].data.params["metrics"] == '["visitors", "dwell, s", "order_value"]'

    for run in (unmapped, no_path, no_export):
        stack.finish(run, "failed")
        assert "--column" not in stack.logs(run) and "--input" not in stack.logs(run)
    assert f"add the line `{line}` in the box `columns`" in stack.logs(unmapped)
    assert "Give its source, in the box `listings`" in stack.logs(no_path)
    assert "Give its source, in the box `orders`" in stack.logs(no_export)


def test_advice_for_several_columns_loses_the_shells_quotes():
    advice = """To take the first, add --column a.b=Qty --column 'a.c=Buyer'"'"'s no.'. Or use --column."""
    assert for_the_form(advice) == (
        "To take the first, add the lines `a.b=Qty` and `a.c=Buyer's no.` in the box `columns`. "
        "Or use the box `columns`."
    )


def test_mlflows_printed_address_leads_to_runs_whose_descriptions_are_plain_text(stack, page):
    text = r"1. 51% (a_b, _c_ *d* `e`) [f](g) <b>h</b> &amp; ~~i~~ @j :smile: $5... C:\k | 中文 #1 http://l.m"
    (run := Run.create("screens", {})).close("FAILED", text)
    page.goto(stack.printed(r"MLflow +(http\S+)")[1])
    page.get_by_role("link", name="screens", exact=True).click()
    page.get_by_role("link", name=run.tags["mlflow.runName"]).click()
    page.get_by_text(f"This run failed. {text}", exact=True).wait_for()
