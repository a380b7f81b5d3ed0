import io
import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from cases import dates, story
from hypothesis import Phase, settings

import byhand
from byhand.cli import main

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    phases=[Phase.explicit, Phase.generate],
)
settings.load_profile("seeded")

# What the tests compare with or drive, and an installation of byhand does not have.
NOT_PORTABLE = {
    "IPython",
    "ctranslate2",
    "nbclient",
    "playwright",
    "torch",
    "transformers",
}


def pytest_addoption(parser):
    parser.addoption(
        "--portable",
        action="store_true",
        help="skip each test that needs PyTorch, a browser, another program or the Hub",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "smoke: runs on the emulated platforms in every CI run")
    if config.getoption("portable"):
        os.environ["HF_HUB_OFFLINE"] = "1"
        sys.meta_path.insert(0, SkipOnImport)
        sys.meta_path.append(SkipIfAbsent)


def importing_frame():
    frame = sys._getframe(2)
    while frame.f_globals.get("__name__", "").startswith(("importlib", "_frozen_importlib")):
        frame = frame.f_back
    return frame


class SkipIfAbsent:
    """The last finder: skips a test that imports any other tool which is not installed."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        importer = importing_frame()
        in_tests = Path(__file__).parent in Path(importer.f_code.co_filename).parents
        if in_tests and path is None and name != "byhand":
            pytest.skip(f"needs {name}", allow_module_level=True)


class SkipOnImport:
    """Skips the test, or the file, that reaches for one of those packages, so none is listed."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name not in NOT_PORTABLE:
            return
        importer = importing_frame()
        # A library that only looks whether it is there gets its usual answer.
        is_library = "site-packages" in importer.f_code.co_filename
        if not is_library or importer.f_globals.get("__name__", "").startswith("byhand"):
            pytest.skip(f"needs {name}", allow_module_level=True)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def book(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "book.txt"
    path.write_text(story(800), encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def small():
    """Settings for a run that takes a fraction of a second."""
    return {"layers": 1, "width": 32, "context": 16, "batch": 8, "steps": 30, "progress": False}


@pytest.fixture(scope="session")
def trained(book, small, tmp_path_factory):
    """The folder of a model that has learned the book's grammar. Tests must not change it."""
    out = tmp_path_factory.mktemp("models") / "book"
    byhand.train(book, out=out, vocabulary=400, **{**small, "steps": 300})
    return out


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command line in this process."""

    def run(*arguments, stdin=b""):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["byhand", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code or 0, out=out, err=err)

    return run


@pytest.fixture
def refused(cli):
    """Run a command that must exit with 2 and print no result. Returns its message."""

    def run(*arguments, **options):
        result = cli(*arguments, **options)
        assert (result.code, result.out) == (2, ""), result.err
        return result.err

    return run


@pytest.fixture(scope="session")
def shared():
    """Public data that lies beside the repository, for the tests that use real text."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.exists():
        pytest.skip("the shared data is absent")
    return folder


@pytest.fixture
def on_hub():
    def fetch(name):
        try:
            return byhand.load(name)
        except byhand.ByhandError as error:
            if "could not be fetched" in str(error):
                pytest.skip("the Hub cannot be reached")
            raise

    return fetch


@pytest.fixture(scope="session")
def program(pytestconfig):
    """The path of an installed program. Without it, the test is skipped.

    It fails instead if the program is named in REQUIRED_PROGRAMS, which `.ci/run` sets.
    """

    def find(*names):
        if pytestconfig.getoption("portable"):
            pytest.skip(f"needs {names[0]}")
        for name in names:
            if path := shutil.which(name):
                return path
        if set(names) & set(os.environ.get("REQUIRED_PROGRAMS", "").split()):
            pytest.fail(f"{names[0]} is in REQUIRED_PROGRAMS, and is not installed")
        pytest.skip(f"no {names[0]}")

    return find


@pytest.fixture(scope="session")
def browser(program):
    from playwright.sync_api import sync_playwright

    path = program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Open a file in the browser. The test fails on any console message or network request."""
    pages, faults = [], []

    def open_page(path, width=1400, **options):
        page = browser.new_page(viewport={"width": width, "height": 900}, **options)
        address = Path(path).absolute().as_uri()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", faults.append)
        page.on("request", lambda request: request.url == address or faults.append(request.url))
        page.goto(address)
        pages.append(page)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert faults == []


@pytest.fixture(scope="session")
def translator(tmp_path_factory):
    """The folder of a model that has learned to rewrite dates. Tests must not change it."""
    folder = tmp_path_factory.mktemp("dates")
    (folder / "dates.tsv").write_text("".join(f"{a}\t{b}\n" for a, b in dates(2000)))
    byhand.train(folder / "dates.tsv", out=folder / "model", steps=400, progress=False)
    return folder / "model"


@pytest.fixture(scope="session")
def adder(tmp_path_factory):
    """The folder of a model that has learned two-digit addition. Tests must not change it."""
    out = tmp_path_factory.mktemp("tasks") / "adder"
    byhand.train(task="addition", digits=2, steps=400, eval_every=10, out=out, progress=False)
    return out
