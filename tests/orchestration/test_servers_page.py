"""The page on the embedded stack. It follows test_servers.py, which counts versions from the first."""

import json
from pathlib import Path

import pandas as pd
import psutil
import pytest

import tillwise
from tests.page.browser import Site
from tests.page.suite import CHAMPION, MODEL, SCORE, TRAIN, PageTests, products
from tests.support import cli, three_groups
from tillwise.data.sample.shop import Shop
from tillwise.models.kinds import dataset_class
from tillwise.models.stored import MANIFEST
from tillwise.tracking.registry import Registry
from tillwise.tracking.runs import Run

pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("servers")]


@pytest.fixture(scope="module")
def site(up):
    home = Path(up.environment["TILLWISE_HOME"])

    def log_folder(run_id, folder):
        Run.get(run_id).log_folder(folder)

    def stored(shelf):
        return sorted(str(path) for path in (home / "store" / shelf).rglob("*") if path.is_file())

    def api_server():
        port = int(up.environment["TILLWISE_AIRFLOW_PORT"])
        return [
            psutil.Process(c.pid)
            for c in psutil.net_connections()
            if c.status == "LISTEN" and c.laddr.port == port
        ]

    viewer = "viewer", json.loads((home / "airflow" / "passwords.json").read_text())["viewer"]
    return Site(up.airflow, up.mlflow_url, viewer, cli, log_folder, stored, api_server)


@pytest.mark.usefixtures("stack")
class TestPage(PageTests):
    def test_uploads_are_private_on_disk(self, site, admin):
        admin.settled(admin.upload(MODEL, "train", products(9)))
        files = [Path(name) for name in site.stored("uploads") if not name.endswith("/sealed")]
        assert {"products.csv", "content.json"} <= {path.name for path in files}
        assert not [path for file in files for path in (file, file.parent) if path.stat().st_mode & 0o077]

    def test_a_failed_run_says_why(self, site, admin, tmp_path):
        three_groups(9).drop(columns="product_id").to_csv(tmp_path / "bare.csv", index=False)
        run = site.airflow.trigger(f"{MODEL}_train", {"input_products": str(tmp_path / "bare.csv")})
        shown = admin.settled(f"runs/{MODEL}_train/{run.rpartition('/')[2]}")
        assert "did not do all" in shown and "bare.csv has no column" in shown and TRAIN in shown

    def test_promoting_a_waiting_version_withdraws_its_approval(self, site, admin, served):
        draft = admin.upload(MODEL, "train", products(240))
        started = admin.post(draft, admin.fields(draft) | {"start": ""})
        run = started.url.partition("/tillwise/")[2]
        asked = admin.wait_for(run, r"(?s)Promote version (\d+) of.*the champion, version (\d+)")
        form = {"token": admin.token(run), "version": asked[1], "champion": asked[2], "why": "in a hurry"}
        assert "in a hurry" in admin.post(CHAMPION, form).text
        assert "is withdrawn: it is already the champion" in admin.settled(run)
        assert (
            admin.post(f"{run}/approval", form | {"task": "approve", "answer": "Reject"}).status_code == 409
        )

    def test_a_damaged_version_is_marked_and_cannot_be_promoted(self, site, admin, served, tmp_path):
        three_groups(seed=7).to_csv(table := tmp_path / "new.csv", index=False)
        site.tillwise("run", MODEL, "--input", f"products={table}", "--set", "promotion=never")
        state, registry = site.status(MODEL), Registry(MODEL)
        champion, newest = state["champion"], state["versions"][-1]
        with registry.files(champion) as serving, registry.files(newest) as other:
            whole = {folder / MANIFEST: (folder / MANIFEST).read_bytes() for folder in (serving, other)}
        try:
            for path in whole:
                path.write_bytes(b"")
            for path in ("", f"models/{MODEL}"):
                shown = admin.get(path).text
                assert f"Version {champion} of {MODEL} is damaged" in shown and SCORE not in shown
            form = {"token": admin.token(TRAIN), "champion": champion, "version": newest, "why": "x"}
            assert f"Version {newest} of {MODEL} is damaged" in admin.post(CHAMPION, form).text
        finally:
            for path, data in whole.items():
                path.write_bytes(data)
        assert site.status(MODEL)["champion"] == champion and "damaged" not in admin.get("").text

    def test_a_recognised_column_can_be_left_unmapped(self, admin):
        key, text = "column.sales.store_id", "date,units,Store ID\n2024-01-01,1,north\n"
        draft = admin.upload("store_forecast", "train", {"file.sales": ("sales.csv", text)})
        assert admin.fields(draft)[key] == "2"
        for change in ({key: ""}, {"column.sales.product_id": "2"}):
            draft = admin.post(draft, admin.fields(draft) | change).url.partition("/tillwise/")[2]
            assert admin.fields(draft)[key] == ""

    def test_one_export_trains_the_shop_and_with_stock_gives_an_order_sheet(self, site, person, tmp_path):
        orders = dataset_class("return_risk").sample(Shop(seed=5, scale=0.3))["orders"]
        orders = orders.drop(columns=["returned", "returned_at"])
        halves = [tmp_path / "first.csv", tmp_path / "second.csv"]
        orders[:5000].to_csv(halves[0], index=False)
        orders[5000:].to_csv(halves[1], index=False)
        person.go()
        person.click("Upload orders")
        person.upload(orders=halves)
        person.see("Return risk will not be trained.")
        person.check_again(trials=0, method="seasonal", promotion="never", horizon=2)
        person.click("Start training")
        person.page.locator("main:not([data-live]) .steps").wait_for()
        person.see("Train return risk: It was not trained.")
        person.see("Product segments, version")
        version = site.status("store_forecast")["versions"][-1]
        person.see(f"Store forecast, version {version}")

        stock = pd.DataFrame({"product_id": orders["product_id"].unique()[:20], "Shelf count": 0})
        stock.to_excel(tmp_path / "stock.xlsx", index=False)
        person.go("new/store_forecast/score")
        person.upload(orders=halves, stock=tmp_path / "stock.xlsx")
        person.check_again(version=version, service_level=7)
        person.see("Setting service_level")
        person.page.get_by_label("On hand").select_option(label="Shelf count")
        person.check_again(service_level=0.6)
        person.click("Start scoring")
        sheet = pd.read_excel(person.download("Download workbook", tmp_path), engine="calamine")
        model = tillwise.load(f"store_forecast@{version}")
        stock = stock.rename(columns={"Shelf count": "on_hand"})
        modest, usual = (
            model.predict(orders=orders, stock=stock, service_level=level) for level in (0.6, 0.95)
        )
        assert sheet["order_quantity"].sum() == modest["order_quantity"].sum() < usual["order_quantity"].sum()
