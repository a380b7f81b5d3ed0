from pathlib import Path

import pytest
from cases import random_model, value_of
from playwright.sync_api import expect

import byhand

SCORES = "decoder.0.cross_attention.head0.scores"


@pytest.fixture(scope="module")
def dog(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "dog.html"
    return byhand.load("dog-1layer").explain(backward=True).save(path)[0]


def cell(page, step, row, column):
    return page.locator(f'main [data-step="{step}"] [data-cell="{row},{column}"]')


def lit(page):
    script = "cells => cells.map(x => [x.closest('table').dataset.step, x.dataset.cell].join(' '))"
    return page.locator("main .lit").evaluate_all(script)


def test_pointing_shows_the_arithmetic_and_an_operand_leads_to_its_source(dog, visit):
    page, head = visit(dog), SCORES.removesuffix("scores")
    cell(page, SCORES, 2, 1).hover()
    expect(page.locator("#inspector h2")).to_have_text(SCORES)
    written = byhand.load("dog-1layer").explain().arithmetic(SCORES, 2, 1).split(" = ")
    expect(page.locator("#inspector .working div")).to_have_text(
        [f"= {written[0]}", f"= {written[-1]}"]
    )
    assert lit(page) == [
        f"{head}{x}" for x in ("queries 2,0", "queries 2,1", "keys 1,0", "keys 1,1")
    ]
    page.locator("#inspector .operand").nth(3).click()
    expect(cell(page, f"{head}keys", 1, 1)).to_be_focused()
    expect(cell(page, f"{head}keys", 1, 1)).to_be_in_viewport()
    page.get_by_text("Go to its gradient").click()
    expect(cell(page, f"grad.{head}keys", 1, 1)).to_be_focused()
    page.go_back()
    expect(cell(page, f"{head}keys", 1, 1)).to_be_focused()


def test_the_diagram_navigates_and_follows_the_reader(dog, visit):
    page = visit(dog)
    current = page.locator("#map svg [aria-current]")
    page.locator('[data-section="decoder.0.feed_forward"]').click()
    expect(page.locator('[id="part-decoder.0.feed_forward"] h2')).to_be_in_viewport()
    expect(current).to_have_attribute("data-section", "decoder.0.feed_forward")
    page.locator('[id="encoder.0.attention.residual"]').evaluate("node => node.scrollIntoView()")
    expect(current).to_have_attribute("data-section", "encoder.0.attention")
    page.get_by_role("link", name="Backward").click()
    expect(page.locator("#where")).to_have_text("Backward: prediction and loss")
    page.locator('[data-section="encoder.0.attention"]').click()
    expect(page.locator("#where")).to_have_text("Backward: encoder layer 0, attention")


def test_the_keyboard_reaches_everything(dog, visit):
    page = visit(dog)
    page.keyboard.press("/")
    page.keyboard.type(SCORES)
    page.keyboard.press("Enter")
    expect(cell(page, SCORES, 1, 2)).to_be_focused()
    for key in ("ArrowDown", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.locator("#inspector .working small")).to_contain_text(
        "row 3 (Hund), column 2 (dog)"
    )
    page.keyboard.press("n")
    expect(page.locator("#inspector h2")).to_have_text(SCORES.replace("scores", "scaled"))
    for key in ("Enter", "Enter"):
        page.keyboard.press(key)
    expect(cell(page, SCORES, 1, 2)).to_be_focused()
    page.keyboard.press("Escape")
    assert lit(page) == []


def test_the_pictures_show_the_recorded_numbers(dog, visit):
    page, trace = visit(dog), byhand.load("dog-1layer").explain()
    page.locator("#next button", has_text="Hund").click()
    expect(page.locator(".chance.right")).to_have_text(
        f"rannte{trace['probabilities'][2, 3]:.1%} ✓"
    )
    expect(page.locator("#attention canvas")).to_have_count(6)
    expect(page.locator("#positions polyline")).to_have_count(4)
    expect(page.locator(".embeddings circle")).to_have_count(10)
    page.locator("#attention canvas").first.hover(position={"x": 3, "y": 20})
    share = trace["encoder.0.attention.head0.weights"][1, 0]
    expect(page.locator("#attention .readout")).to_have_text(
        f"dog gives {share:.0%} of its attention to the"
    )


def test_light_dark_phone_and_print(dog, visit):
    page = visit(dog, 360, color_scheme="dark", has_touch=True)

    def brightness():
        return int(page.evaluate("getComputedStyle(document.body).color.match(/\\d+/)[0]"))

    assert brightness() > 200
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.locator("#menu").tap()
    page.locator('[data-section="output"]').tap()
    cell(page, "logits", 0, 0).tap()
    expect(page.locator("#inspector .working")).to_be_in_viewport()
    expect(cell(page, "logits", 0, 0)).to_be_in_viewport()
    page.emulate_media(media="print")
    expect(page.locator("#inspector")).to_be_hidden()
    assert brightness() < 50
    page.emulate_media(media="screen")
    page.locator("#theme").tap()
    assert brightness() < 50


@pytest.mark.parametrize("size", ["small", "abridged"])
def test_the_arithmetic_that_the_page_prints_adds_up(size, wide, visit):
    model, text, target = random_model(1, layers=1, positions="rotary", gated=True, qk_norm=True)
    trace = wide if size == "abridged" else model.explain(text, target, backward=True)
    page = visit(*trace.save("a.html", decimals=10))
    expect(page.locator(".notice")).to_have_count(int(size == "abridged"))
    script = """pageSteps.filter(step => step.formula).flatMap(step => [0, -1].map(n =>
        [...new Working(step, step.rows.at(n), step.columns.at(n)).node.querySelectorAll("div")]
        .map(line => line.textContent.slice(2))))"""
    workings = [x for x in page.evaluate(script) if len(x) == 2 and "largest" not in x[0]]
    assert len(workings) > 150
    for arithmetic, value in workings:
        assert value_of(arithmetic) == pytest.approx(value_of(value), 1e-5, 1e-5), arithmetic


def test_a_long_page_draws_steps_as_they_are_reached(wide, visit):
    page = visit(*wide.save("a.html"))
    expect(page.locator(".notice")).to_contain_text("--full")
    expect(page.locator('[id="logits"] td')).to_have_count(0)
    page.locator('[data-section="output"]').click()
    expect(page.locator('[id="logits"] td').first).to_be_attached()


def test_tokens_stay_text_on_the_page_and_in_a_notebook(awkward, visit):
    trace = awkward[0].explain(awkward[1]).only("head0")
    Path("notebook.html").write_text('<meta charset="utf-8">' + trace._repr_html_(), "utf-8")
    for page in (visit(*trace.save("a.html")), visit("notebook.html").frame_locator("iframe")):
        expect(page.locator("#next button")).to_have_text(
            trace.record["decoder.tokens"].rows.labels
        )
        page.locator("main .operand[href]").first.click()
        expect(page.locator("#inspector .working")).to_be_visible()
        expect(page.locator("img")).to_have_count(0)
