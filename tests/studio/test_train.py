import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from cases import dates

import byhand

SMALL = {"layers": 1, "width": 32, "context": 16}
TABLE = "nr,what,wie,remark\n" + "".join(
    f"{n},on the day {a}.,am Tag {b},nothing to add to {n}.\n"
    for n, (a, b) in enumerate(dates(300))
)


def wait_for(studio, name, condition):
    deadline = time.monotonic() + 600  # the kernels may have to be compiled
    while not condition(run := studio.post("train/watch", name=name)):
        assert time.monotonic() < deadline and not run["error"], run["error"]
        time.sleep(0.05)
    return run


def test_an_upload_never_replaces_a_file(studio):
    names = [
        studio.post("train/upload", file=("my book.txt.gz", content))["name"]
        for content in (b"one", b"two", b"one")
    ]
    assert names == ["my-book.txt.gz", "my-book-2.txt.gz", "my-book.txt.gz"]
    assert (studio.workspace / "data" / names[0]).read_bytes() == b"one"
    assert [x.name for x in studio.workspace.iterdir()] == ["data"]


def test_the_preview_is_the_dry_run(studio, book):
    studio.post("train/upload", file=("book.txt", book.read_bytes()))
    found = studio.post("train/preview", files=["book.txt"], steps=50, tokenizer="char", **SMALL)
    plan = byhand.dry_run(book, steps=50, tokenizer="char", progress=False, **SMALL)
    for key in ("kind", "preview", "tokens", "parameters", "architecture"):
        assert found["plan"][key] == plan[key]
    assert found["notes"][0].startswith("Read book.txt")


def test_an_unclear_table_offers_its_columns_and_a_bad_file_its_reason(studio):
    studio.post("train/upload", file=("t.csv", TABLE.encode()))
    found = studio.post("train/preview", files=["t.csv"], steps=10)
    assert found["needs_columns"] and not found["plan"]
    assert [name for name, _ in found["table"]] == ["nr", "what", "wie", "remark"]
    found = studio.post("train/preview", files=["t.csv"], steps=10, columns="wie,what")
    assert found["plan"]["kind"] == "pairs" and found["plan"]["preview"][0].startswith("am Tag")
    studio.post("train/upload", file=("latin.txt", "café ".encode("cp1252") * 50))
    problem = studio.post("train/preview", files=["latin.txt"], steps=10)["problem"]
    assert problem.startswith("latin.txt") and "--encoding" in problem
    assert studio.post("train/preview", files=["latin.txt"], steps=10, encoding="cp1252")["plan"]


def test_an_open_model_can_be_fine_tuned(start_studio, trained, book):
    studio = start_studio(trained)
    studio.post("train/upload", file=("book.txt", book.read_bytes()))
    found = studio.post("train/preview", files=["book.txt"], steps=5, base="named:book", lora=2)
    assert found["plan"]["architecture"]["lora_rank"] == 2
    assert found["plan"]["architecture"]["width"] == 32 and "--lora 2" in found["command"]


def test_only_the_command_line_names_a_block(start_studio, book):
    file = str(Path(__file__).parents[2] / "examples/token_shift.py")
    byhand.train(book, block=file, out="workspace/runs/own", steps=1, progress=False, **SMALL)
    studio, order = start_studio(), {"files": ["book.txt"], "steps": 5, "base": "run:own"}
    studio.post("train/upload", file=("book.txt", book.read_bytes()))
    assert "never runs code" in studio.refused("train/preview", **order)
    assert "block" in studio.refused("train/preview", files=["book.txt"], block=file)
    found = start_studio(blocks=[file]).post("train/preview", **order)
    assert found["plan"] and "token_shift.py:TokenShift" in found["command"]


def test_a_file_beside_the_studio_is_not_taken_for_an_example(studio):
    Path("tinyllm").write_text("a secret " * 1000)
    assert "hides the example" in studio.refused("train/preview", example="tinyllm")


@pytest.mark.slow
@pytest.mark.smoke
def test_a_run_is_stopped_and_resumed_and_equals_its_command(start_studio, book, cli):
    studio, order = start_studio(), {"files": ["book.txt"], "steps": 2500, **SMALL}
    studio.post("train/upload", file=("book.txt", book.read_bytes()))
    command = studio.post("train/preview", **order, name="whole")["command"]
    assert studio.post("train/start", **order) == {"name": "book"}
    live = wait_for(studio, "book", lambda run: run["pace"])
    assert live["state"] == "training" and live["report"]["metrics"][0]["step"] == 0
    assert "still training" in studio.refused("train/start", task="copy")
    studio.stop()  # as Ctrl-C does

    moved = studio.workspace.rename("moved")
    shutil.copytree(moved, studio.workspace)
    studio = start_studio()
    (stopped,) = studio.post("train/holdings")["runs"]
    assert stopped["state"] == "stopped" and 0 < stopped["step"] < 2500
    studio.post("train/resume", name="book")
    done = wait_for(studio, "book", lambda run: run["state"] == "finished")
    assert done["report"]["metrics"][-1]["step"] == 2500 and not done["resumable"]
    assert "already" in studio.refused("train/start", **order, name="book")

    words = [word.strip('"') for word in shlex.split(command, posix=sys.platform != "win32")]
    assert cli(*words[1:]).code == 0
    runs = [studio.workspace / "runs" / name / "model.safetensors" for name in ("book", "whole")]
    assert runs[0].read_bytes() == runs[1].read_bytes()
    page = studio.post("train/report", names=["book", "whole"])
    assert b"book.txt" in page and studio.workspace.parent.name.encode() not in page


@pytest.mark.slow
def test_a_run_saves_itself_when_the_studio_is_killed():
    script = (
        "import os, pathlib, time\n"
        "from byhand.studio.jobs import Job\n"
        "job = Job('run', {'data': ['tinyllm'], 'steps': 10**6, 'out': 'run'})\n"
        "while job.is_running and not job.status: time.sleep(0.05)\n"
        "os._exit(1)\n"
    )
    # The worker shares the pipe for errors, so this returns only when it too has ended.
    done = subprocess.run([sys.executable, "-c", script], stderr=subprocess.PIPE, timeout=300)
    assert done.stderr == b""
    assert byhand.load("run").info()["training"]["progress"]["step"] > 0
    assert Path("run/resume.safetensors").exists()


@pytest.mark.slow
def test_the_form_and_the_runs_page(studio, studio_page, expect):
    page = studio_page(studio, "#train")
    expect(page.locator(".start")).to_be_disabled()
    drop = """(text) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([text], "<img src=x>.csv"));
        document.querySelector(".drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
    }"""  # noqa: E501
    page.evaluate(drop, TABLE.replace("the day", "<img src=x>"))
    expect(page.locator(".reading")).to_contain_text("Which column")
    page.get_by_label("Use of column what").select_option("source")
    page.get_by_label("Use of column wie").select_option("target")
    page.get_by_role("button", name="5 min").click()
    page.reload()
    expect(page.locator(".excerpt")).to_contain_text("on <img src=x>")
    expect(page.locator(".steps .command")).to_contain_text("--columns what,wie --time 5m")
    expect(page.locator("img")).to_have_count(0)

    page.get_by_role("button", name="Examples").click()
    page.locator(".tile[value=tinyllm]").click()
    page.get_by_text("More settings").click()
    page.fill("[name=steps]", "1000000")
    page.locator(".start").click()
    expect(page.locator(".pace")).to_contain_text("of 1,000,000")
    page.close()  # and the run goes on

    page = studio_page(studio, "#use", width=390, has_touch=True)
    page.get_by_role("button", name="2 + 2 =").tap()
    expect(page.locator(".written .shaded").first).to_be_visible()
    page.get_by_role("link", name="Train", exact=True).tap()
    page.get_by_role("link", name="Watch it").tap()
    expect(page.locator(".curves canvas").first).to_be_visible()
    expect(page.locator(".sample p")).not_to_be_empty()
    page.get_by_role("button", name="Stop").tap()
    expect(page.locator("#model-name")).to_have_text("tinyllm")
    expect(page.locator("header .state")).to_have_text("stopped")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.get_by_role("button", name="Resume").press("Enter")
    expect(page.locator("header .state")).to_have_text("training")
    page.keyboard.press("Enter")  # the focus has passed to Stop
    with page.expect_download() as saving:
        page.get_by_role("button", name="Save the report").tap()
    assert saving.value.suggested_filename == "tinyllm-report.html"
    page.get_by_role("link", name="Explore it").tap()
    expect(page.locator("#tab-explore")).to_be_visible()
    assert "model=run%3Atinyllm" in page.url


@pytest.mark.slow
def test_pasted_text_is_read_and_a_failure_is_shown_in_place(studio, studio_page, expect):
    page = studio_page(studio, "#train")
    page.get_by_role("button", name="Paste text").press("Enter")
    page.get_by_label("Text to train on").fill("Ada\nBo\nCy\n" * 20)
    page.get_by_role("button", name="Read this text").press("Enter")
    page.get_by_role("button", name="One example a line").press("Enter")
    expect(page.locator(".excerpt p").nth(1)).to_have_text("Bo")
    page.fill("[name=time]", "soon")
    expect(page.locator(".reading .error")).to_contain_text("--time must be a length of time")
    expect(page.locator(".start")).to_be_disabled()
    page.fill("[name=time]", "")
    page.get_by_text("More settings").click()
    page.fill("[name=lr]", "1e30")
    page.locator(".start").click()
    expect(page.locator("header .state")).to_have_text("failed")
    expect(page.get_by_role("alert")).to_contain_text("too high a learning rate")
