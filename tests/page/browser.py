"""A person at the Tillwise page, in Chromium or with plain requests, on either stack."""

import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tillwise.orchestration.deploy.api import AirflowApi, direct_session

PATIENCE_MS = 300_000


@dataclass
class Site:
    """What the page's tests need of a stack."""

    airflow: AirflowApi  # as the admin
    mlflow_url: str
    viewer: tuple[str, str]  # a name and a password
    tillwise: Callable[..., str]  # runs the command with the stack's settings, and gives what it printed
    log_folder: Callable[[str, Path], object]  # adds its files to the artifacts of the run with that id
    stored: Callable[[str], list[str]]  # lists the files on a shelf of the artifact store
    api_server: Callable[[], list]  # its processes

    @property
    def admin(self):
        return self.airflow.user, self.airflow.password

    def mlflow(self, path, **body):
        url = f"{self.mlflow_url}/api/2.0/mlflow/{path}"
        response = direct_session().post(url, json=body, auth=self.admin, timeout=120)
        assert response.ok, response.text
        return response.json()

    def status(self, model):
        return json.loads(self.tillwise("status", model, "--json"))[model]


def new_context(browser, width):
    # Without a GPU, a spinner would take a whole core.
    return browser.new_context(viewport={"width": width, "height": 900}, reduced_motion="reduce")


class Person:
    """Uses the page inside Airflow's frame, by the words that are on the screen."""

    def __init__(self, tab, url):
        self.tab, self.url = tab, url
        self.page = tab.frame_locator("iframe[title=Tillwise]")
        tab.set_default_timeout(PATIENCE_MS)

    def log_in(self, name, password):
        self.tab.goto(self.url)
        self.tab.fill("input[name=username]", name)
        self.tab.fill("input[name=password]", password)
        self.tab.click("[type=submit]")
        self.tab.get_by_role("link", name="Tillwise", exact=True).click()
        self.see("A model's champion is")

    def go(self, path=""):
        self.tab.goto(f"{self.url}/plugin/tillwise/tillwise/{path}")

    def click(self, name, within=None):
        area = self.page.get_by_role("region", name=within, exact=True) if within else self.page
        area.locator("a, button, summary").filter(has_text=name).first.click()

    def see(self, text):
        """Wait for the text. A refusal or a failed run ends the wait at once."""
        wanted = self.page.get_by_text(text).filter(visible=True)
        wanted.or_(self.page.locator("div.notice.bad")).first.wait_for()
        assert wanted.count(), self.page.locator("main").inner_text()

    def upload(self, **files):
        for table, paths in files.items():
            self.page.locator(f"[name='file.{table}']").set_input_files(paths)
        self.click("Upload and check")
        self.page.get_by_role("button", name="Check again").wait_for()

    def check_again(self, **settings):
        for name, value in settings.items():
            field = self.page.locator(f"[name='setting.{name}']")
            field.evaluate("field => field.closest('details').open = true")
            is_list = field.evaluate("field => field.tagName") == "SELECT"
            (field.select_option if is_list else field.fill)(str(value))
        self.page.locator("main").evaluate("main => main.dataset.old = true")
        self.click("Check again")
        self.page.locator("main:not([data-old])").get_by_role("button", name="Check again").wait_for()

    def download(self, name, folder):
        with self.tab.expect_download() as started:
            self.click(name)
        started.value.save_as(path := folder / started.value.suggested_filename)
        return path

    def new_tab(self, name, within=None):
        with self.tab.context.expect_page() as opened:
            self.click(name, within)
        opened.value.wait_for_load_state()
        return opened.value

    @property
    def path(self):
        return self.page.locator("main").evaluate("() => location.pathname").removeprefix("/tillwise/")


class Client:
    """Sends requests with Airflow's cookie, as a browser would."""

    def __init__(self, url, login=None):
        self.url, self.session = url, direct_session()
        if login:
            body = dict(zip(("username", "password"), login, strict=True))
            token = self.session.post(f"{url}/auth/token", json=body, timeout=120).json()["access_token"]
            self.session.cookies["_token"] = token

    def get(self, path, **others):
        return self.session.get(f"{self.url}/tillwise/{path}", timeout=300, **others)

    def post(self, path, data, **others):
        return self.session.post(f"{self.url}/tillwise/{path}", data, timeout=300, **others)

    def token(self, path):
        return re.search(r'name="token" value="([^"]+)"', self.get(path).text)[1]

    def upload(self, model, action, files, **fields):
        """Returns the draft's path."""
        form = f"new/{model}/{action}"
        reply = self.post(form, {"token": self.token(form), **fields}, files=files)
        assert "/drafts/" in reply.url, reply.text
        return reply.url.partition("/tillwise/")[2]

    def wait_for(self, path, pattern, meanwhile=lambda: None):
        deadline = time.monotonic() + PATIENCE_MS / 1000
        while not (found := re.search(pattern, text := self.get(path).text)):
            assert "data-live" in text and time.monotonic() < deadline, text
            meanwhile()
            time.sleep(0.3)
        return found

    def settled(self, path, meanwhile=lambda: None):
        """Returns the page once it no longer waits for anything."""
        return self.wait_for(path, "<main >", meanwhile).string

    def fields(self, draft):
        """What a browser would send from a draft that nobody has touched."""
        text = self.settled(draft)
        lists = re.findall(r'<select [^>]*name="(column[^"]+)"(.*?)</select>', text, re.DOTALL)
        chosen = {name: "".join(re.findall(r'value="(\d+)" selected', options)) for name, options in lists}
        return chosen | {"token": self.token(draft)}
