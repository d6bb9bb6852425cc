"""The page's tests, written once. Each stack's test module runs them, and gives `site` and `browser`."""

import http.client
import io
import re
import time
from urllib.parse import quote, urlsplit

import numpy as np
import openpyxl
import pandas as pd
import pytest

from tests.page.browser import Client, Person, new_context
from tests.support import SEGMENTS, quick, three_groups

MODEL = "boutique"
# A page's run must not write where config.yaml sends the scheduled scores. This place cannot be written.
CONFIG = {"kind": SEGMENTS, "trials": 0, "settings": quick(SEGMENTS), "score": {"out": "scheduled.unknown"}}
TRAIN, SCORE, CHAMPION = f"new/{MODEL}/train", f"new/{MODEL}/score", f"models/{MODEL}/champion"
MARKUP, FORMULA = '<img src=x onerror="top.attacked=1">', '=HYPERLINK("http://localhost")'


def products(rows, name="products.csv"):
    return {"file.products": (name, three_groups(rows).to_csv(index=False))}


def export(frame, name):
    """A file as Playwright takes it, with an id header that Tillwise cannot guess."""
    text = frame.rename(columns={"product_id": "Shelf tag"}).to_csv(index=False)
    return {"name": name, "mimeType": "text/csv", "buffer": text.encode()}


def task_states(site, page_path):
    _, dag, run = page_path.split("/")
    tasks = site.airflow.call("GET", f"dags/{dag}/dagRuns/{run}/taskInstances")["task_instances"]
    return {task["task_id"]: task["state"] for task in tasks}


def scoring_tags(site, page_path):
    found = site.mlflow("experiments/search", filter=f"name = '{MODEL}_score'", max_results=1)["experiments"]
    runs = site.mlflow("runs/search", experiment_ids=[found[0]["experiment_id"]])["runs"]
    tags = [{tag["key"]: tag["value"] for tag in run["data"]["tags"]} for run in runs]
    (ours,) = [each for each in tags if f"/tillwise/{page_path})" in each.get("mlflow.note.content", "")]
    return ours["drift"], ours["mlflow.note.content"]


class PageTests:
    @pytest.fixture(scope="class")
    @classmethod
    def logged_in(cls, site, browser):
        with new_context(browser, 1280) as context:
            (person := Person(context.new_page(), site.airflow.url)).log_in(*site.admin)
            yield person

    @pytest.fixture
    def person(self, logged_in, request):
        """The admin, whose last view is kept in build/screenshots."""
        yield logged_in
        folder = request.config.rootpath / "build" / "screenshots"
        logged_in.tab.screenshot(path=folder / f"{request.path.parent.name}-{request.node.name}.png")

    @pytest.fixture
    def admin(self, site):
        return Client(site.airflow.url, site.admin)

    @pytest.fixture
    def served(self, site, admin, tmp_path):
        """The model has a champion, even where the journey has not been made."""
        if "Champion" not in admin.get(f"models/{MODEL}").text:
            three_groups().to_csv(tmp_path / "products.csv", index=False)
            site.tillwise("run", MODEL, "--input", f"products={tmp_path / 'products.csv'}", "--set", "k=3")

    def test_from_an_upload_to_a_workbook_through_an_approval_and_a_rollback(self, site, person, tmp_path):
        for seed, outcome in enumerate(("Champion", "Promote version 2 of")):
            person.go()
            person.click("Train", within=MODEL)
            person.upload(products=export(three_groups(seed=seed), "week.csv"))
            person.see("week.csv has no column 'product_id'")
            assert "--column" not in person.page.locator("main").inner_text()
            assert not person.page.get_by_role("button", name="Start").count()
            person.page.get_by_label("Product id").select_option(label="Shelf tag")
            person.check_again(k=3)
            person.see("products: 240 of 240 rows are used.")
            person.click("Start training")
            person.see(outcome)
        asking = person.path
        person.go()
        person.see("Waiting for approval")
        person.see("Challenger")

        viewer = Client(site.airflow.url, site.viewer)
        assert "Promote version 2 of" in (shown := viewer.get(asking).text) and "<form" not in shown
        assert viewer.post(f"{asking}/approval", {"task": "approve", "answer": "Approve"}).status_code == 403

        person.click("Promote version 2 of")
        person.click("Approve")
        person.see(re.compile("^Champion$"))
        report = person.new_tab("Read the report")
        report.get_by_role("heading", name="Product segments", exact=True).wait_for()
        report.close()

        # The header is remembered. The rows have drifted, and their names and cells are hostile.
        rows = three_groups(300).assign(dwell=500.0, **{MARKUP: MARKUP})
        rows.loc[:1, "product_id"] = [MARKUP, FORMULA]
        person.click("Score a file")
        person.upload(products=export(rows, f"../../{MARKUP}#*.csv"))
        assert person.page.get_by_role("cell", name=MARKUP).count() >= 6
        person.click("Start scoring")
        person.see("300 rows, from version 2")
        person.see("Drift: products.dwell is distributed unlike the training data")
        person.see(FORMULA)
        assert person.tab.evaluate("window.attacked") is None and not person.page.locator("main img").count()
        sheet = openpyxl.load_workbook(person.download("Download workbook", tmp_path)).active
        scores = pd.DataFrame(list(sheet.values)[1:], columns=next(sheet.values))
        assert scores["Shelf tag"].tolist() == rows["product_id"].tolist()
        assert set(scores["model_version"]) == {2} and scores["segment_description"].notna().any()
        assert not [cell for row in sheet for cell in row if cell.data_type == "f"]
        assert pd.read_csv(person.download("Download CSV", tmp_path))["Shelf tag"][1] == f"'{FORMULA}"

        person.page.locator("main:not([data-live])").wait_for()
        _, dag, run = (scored := person.path).split("/")
        assert site.airflow.state(f"dags/{dag}/dagRuns/{run}") == "success"
        assert task_states(site, scored)["check_drift"] == "failed"
        links = site.airflow.call("GET", f"dags/{dag}/dagRuns/{run}/taskInstances/score/links")["extra_links"]
        assert links["Download the scores"] == f"{site.airflow.url}/tillwise/{scored}"
        drift, description = scoring_tags(site, scored)
        assert drift == "true" and "**Warning.** Drift: products.dwell" in description

        person.go(f"models/{MODEL}")
        for version, action, why in ((2, "Roll back", MARKUP), (2, "Promote", "it was right after all")):
            person.click(f"{action}…", within=f"Version {version}")
            person.page.get_by_label("Reason").filter(visible=True).fill(why)
            person.page.get_by_role("button", name=action).filter(visible=True).click()
            person.see(why)
        history = [(e["action"], e["version"], e["who"], e["why"]) for e in site.status(MODEL)["history"]]
        assert [event[:3] for event in history[1:2]] == [("promote", 2, "admin")]
        assert history[2:] == [
            ("rollback", 1, "admin", MARKUP),
            ("promote", 2, "admin", "it was right after all"),
        ]

    def test_without_a_login_every_address_is_refused(self, site):
        nobody, run = Client(site.airflow.url), f"runs/{MODEL}_score/x"
        draft = f"drafts/{'0' * 32}"
        for path in (
            "",
            "runs",
            run,
            f"{run}/scores.csv",
            f"models/{MODEL}",
            f"models/{MODEL}/1/report",
            TRAIN,
            draft,
        ):
            assert nobody.get(path).status_code == 401, path
        for path in (TRAIN, draft, CHAMPION, f"{run}/approval"):
            assert nobody.post(path, {"why": "x"}).status_code == 401, path
        assert "/auth/login" in nobody.get("", headers={"Accept": "text/html"}).url

    def test_a_viewer_looks_and_changes_nothing(self, site, admin, served):
        viewer, before = Client(site.airflow.url, site.viewer), (site.status(MODEL), site.stored("uploads"))
        assert "Champion" in viewer.get("").text and viewer.get(f"models/{MODEL}/1/report").ok
        assert not re.search("<form|/new/", viewer.get("").text + viewer.get(f"models/{MODEL}").text)
        form = {"token": admin.token(TRAIN), "why": "x", "champion": before[0]["champion"], "version": 1}
        for path in (TRAIN, SCORE, CHAMPION, f"runs/{MODEL}_train/x/approval"):
            refusal = viewer.post(path, form, files=products(9) if "new/" in path else None)
            assert refusal.status_code == 403 and "role does not allow" in refusal.text, path
        assert (site.status(MODEL), site.stored("uploads")) == before

    def test_an_upload_is_shown_to_nobody_else(self, site, admin):
        admin.settled(draft := admin.upload(MODEL, "train", products(9)))
        refusal = Client(site.airflow.url, site.viewer).get(draft)
        assert refusal.status_code == 403 and "is someone else" in refusal.text

    def test_forged_and_stale_requests_fail(self, site, admin, served):
        before, token = site.status(MODEL), admin.token(TRAIN)
        form = {"why": "x", "champion": before["champion"], "version": 1}
        for path in (CHAMPION, TRAIN, f"drafts/{'0' * 32}", f"runs/{MODEL}_train/x/approval"):
            for sent, origin in (("", "same-origin"), (token[1:], "same-origin"), (token, "same-site")):
                refusal = admin.post(path, form | {"token": sent}, headers={"Sec-Fetch-Site": origin})
                assert refusal.status_code == 403 and "did not come from" in refusal.text, path
        assert admin.post(CHAMPION, form | {"token": token, "champion": 99}).status_code == 409
        assert "Give a reason" in admin.post(CHAMPION, form | {"token": token, "why": " "}).text
        assert site.status(MODEL) == before

    def test_an_oversize_upload_is_refused_before_it_is_sent(self, site, admin, person, tmp_path):
        for header, value, status in (("Content-Length", 10**10, 413), ("Transfer-Encoding", "chunked", 411)):
            connection = http.client.HTTPConnection(urlsplit(site.airflow.url).netloc, timeout=30)
            connection.putrequest("POST", f"/tillwise/{TRAIN}")
            connection.putheader("Cookie", f"_token={admin.session.cookies['_token']}")
            connection.putheader("Content-Type", "multipart/form-data; boundary=x")
            connection.putheader(header, value)
            connection.endheaders()  # and no body ever follows
            assert connection.getresponse().status == status
            connection.close()
        with (tmp_path / "huge.csv").open("wb") as file:
            file.truncate(500 * 10**6 + 1)
        person.go(TRAIN)
        person.see("up to 500 MB")
        person.page.locator("[type=file]").first.set_input_files(tmp_path / "huge.csv")
        person.click("Upload and check")
        person.see("An upload may hold 500 MB.")

    def test_a_report_runs_no_script_and_has_no_origin(self, site, person, served, tmp_path):
        (tmp_path / "report.html").write_text("<title>inert</title><script>document.title = 'ran'</script>")
        site.log_folder(site.status(MODEL)["details"]["1"]["run_id"], tmp_path)
        person.tab.goto(f"{site.airflow.url}/tillwise/models/{MODEL}/1/report")
        assert (person.tab.title(), person.tab.evaluate("window.origin")) == ("inert", "null")

    def test_no_request_names_a_file_on_the_server(self, site, admin, tmp_path):
        (secret := tmp_path / "secret.csv").write_text("product_id,kept_from_browsers\n1,2\n")
        form = {"token": admin.token(TRAIN), "file.products": secret, "input_products": secret}
        assert "Choose a file" in admin.post(TRAIN, form).text
        climb = quote(f"{'../' * 12}{secret}", safe="")
        for path in ("drafts/{}", "static/{}", "models/{}", "models/{}/1/report", "runs/{0}/{0}/scores.csv"):
            assert admin.get(path.format(climb)).status_code == 404, path

        sales = {"file.sales": (str(secret), "date,units\n2024-01-01,1\n")}
        draft = admin.upload("store_forecast", "train", sales, upload=secret)
        assert "2024-01-01" in (shown := admin.settled(draft)) and "kept_from_browsers" not in shown
        places = {f"setting.{name}": secret for name in ("pretrained", "out", "input_sales")}
        revised = admin.post(draft, admin.fields(draft) | places).url.partition("/tillwise/")[2]
        assert "setting.pretrained" not in (shown := admin.settled(revised)) and str(tmp_path) not in shown

    def test_a_big_file_is_checked_outside_the_api_server(self, site, admin):
        days = pd.date_range("2022-01-01", periods=500)
        sales = pd.MultiIndex.from_product([range(20), range(150), days]).to_frame(
            False, ["store_id", "product_id", "date"]
        )
        sales["units"] = np.random.default_rng(0).poisson(3, len(sales))
        data, waits = io.BytesIO(sales.to_csv(index=False).encode()), []

        def ping():
            start = time.monotonic()
            site.airflow.call("GET", "version")
            waits.append(time.monotonic() - start)

        admin.get("")
        server = [process for process in site.api_server() if "page.worker" not in str(process.cmdline())]
        before = sum(process.memory_info().rss for process in server)
        shown = admin.settled(
            admin.upload("store_forecast", "train", {"file.sales": ("sales.csv", data)}), ping
        )
        assert "1,500,000 rows" in shown and "No problems found" in shown
        grown = sum(process.memory_info().rss for process in server) - before
        print(f"The server grew by {grown / 1e6:.0f} MB, and answered within {max(waits):.2f} s.")
        assert grown < 25e6 and max(waits) < 5
        assert not [m.path for process in server for m in process.memory_maps() if "libtorch" in m.path]

    def test_an_upload_is_kept_while_its_run_is_queued_and_few_rows_are_called_too_few(
        self, site, admin, served
    ):
        draft = admin.upload(MODEL, "score", products(150, "queued.csv"))
        admin.settled(admin.upload(MODEL, "score", products(9, "abandoned.csv")))
        start = admin.fields(draft) | {"start": ""}
        site.airflow.call("PATCH", f"dags/{MODEL}_score", {"is_paused": True})
        first, second = admin.post(draft, start), admin.post(draft, start)
        assert first.url == second.url and "is paused" in first.text
        site.tillwise("clean", "--days", 0)
        assert [name.rpartition("/")[2] for name in site.stored("uploads") if name.endswith(".csv")] == [
            "queued.csv"
        ]

        site.airflow.call("PATCH", f"dags/{MODEL}_score", {"is_paused": False})
        run = first.url.partition("/tillwise/")[2]
        assert "150 of the 200 rows needed: too few to check" in admin.settled(run)
        assert task_states(site, run)["check_drift"] == "skipped"
        drift, description = scoring_tags(site, run)
        assert drift == "too few to check" and "too few to check for drift" in description
        site.tillwise("clean", "--days", 0)
        assert site.stored("uploads") == [] and admin.get(draft).status_code == 404
        assert len(admin.get(f"{run}/scores.csv").text.splitlines()) == 151
