import http.client
import json
import threading
from types import SimpleNamespace
from urllib.parse import urlencode, urlsplit

import pytest

from byhand.studio.server import Server


class Running:
    """A studio in a thread of this process, and a client for it."""

    def __init__(self, workspace, model=None, blocks=()):
        self.server = Server(workspace, model and str(model), blocks=blocks)
        self.workspace, self.address = workspace, self.server.address
        self.thread = threading.Thread(target=self.server.run)
        self.thread.start()

    def stop(self):
        self.server.uvicorn.should_exit = True
        self.thread.join()

    def request(self, method, path, body=None, headers=()):
        """A path is under the studio's address, unless it begins with a slash."""
        address = urlsplit(self.address)
        connection = http.client.HTTPConnection(address.netloc, timeout=120)
        try:
            path = path if path.startswith("/") else address.path + path
            connection.request(method, path, body, dict(headers))
            answer = connection.getresponse()
            return SimpleNamespace(status=answer.status, headers=answer.headers, body=answer.read())
        finally:
            connection.close()

    def send(self, path, values, file=None):
        if file is None:
            return self.request("POST", f"api/{path}", json.dumps(values))
        query = urlencode({"name": file[0], "request": json.dumps(values)})
        return self.request("POST", f"api/{path}?{query}", file[1])

    def post(self, path, /, file=None, **values):
        """A route's JSON, the list of what it yields, or its bytes. `file` is (name, bytes)."""
        answer = self.send(path, values, file)
        assert answer.status == 200, answer.body
        if answer.headers["content-type"] == "application/x-ndjson":
            return [json.loads(line) for line in answer.body.splitlines()]
        return answer.body if "content-disposition" in answer.headers else json.loads(answer.body)

    def refused(self, path, /, file=None, **values):
        """The message of a request that must be refused as the user's mistake."""
        answer = self.send(path, values, file)
        error = json.loads(answer.body.splitlines()[-1]).get("error")
        assert error and "fault in byhand" not in error, answer.body[:500]
        return error


@pytest.fixture
def start_studio(tmp_path):
    """start_studio(MODEL) is `byhand studio MODEL`."""
    started = []

    def start(model=None, blocks=()):
        started.append(Running(tmp_path / "workspace", model, blocks))
        return started[-1]

    yield start
    for running in started:
        running.server.uvicorn.should_exit = True
    for running in started:
        running.stop()


@pytest.fixture
def studio(start_studio):
    return start_studio()


@pytest.fixture
def expect(browser):
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    return expect


@pytest.fixture
def studio_page(browser, start_studio):
    """studio_page(studio, "#use?model=dog") opens it in Chromium.

    The test fails on a script's error, on a breach of the page's policy, and on any request that
    leaves the studio.
    """
    pages, faults = [], []

    def open_page(running, place="", width=1400, height=900, **options):
        def on_console(message):
            if not message.text.startswith("Failed to load resource") or "404" in message.text:
                faults.append(message.text)  # a refusal is not a fault

        def on_request(request):
            if not request.url.startswith((running.address, "blob:", "data:")):
                faults.append(request.url)

        page = browser.new_page(viewport={"width": width, "height": height}, **options)
        page.on("console", on_console)
        page.on("pageerror", faults.append)
        page.on("request", on_request)
        pages.append(page)
        page.goto(running.address + place)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []
