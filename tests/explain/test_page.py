"""Saved pages, in Chromium."""

import base64
import json
import re
from pathlib import Path

import numpy as np
import pytest
from cases import random_model, value_of
from own_blocks import BLOCKS
from pages import CONTRAST, cell, check_links, settled
from playwright.sync_api import expect

import byhand
from byhand.explain.trace.attribution import attributions, residual_stream
from byhand.explain.trace.notation import figure
from byhand.model.layers import Layer
from byhand.model.transformer import Block

HEAD = "decoder.0.cross_attention.head0"
SCORES = f"{HEAD}.scores"

# Runs a script with the page's own modules. `scene` is the page's, after the edits.
WITH_SCENE = """async (edits) => {
    const { SavedScene } = await import("explore/saved-scene.js");
    const { Working } = await import("explore/arithmetic.js");
    const data = JSON.parse(document.getElementById("data").textContent);
    const scene = edits.reduce((scene, edit) => scene.after(edit), new SavedScene(data));
    return (%s);
}"""
VALUES = """Object.fromEntries([...scene.values].map(([name, values]) =>
    [name, btoa(String.fromCharCode(...new Uint8Array(values.buffer)))]))"""
LINES = """JSON.stringify(scene.walk().filter((step) => !step.isGiven).flatMap((step) =>
    [0, -1].map((n) => {
        const { rows, columns } = scene.reach(step);
        const { node } = new Working(scene, String, scene.cell(step, rows.at(n), columns.at(n)));
        return [...node.querySelectorAll(".line")].map((line) => line.textContent.slice(2));
    })))"""


@pytest.fixture(scope="module")
def trace():
    return byhand.load("dog-1layer").explain(backward=True)


@pytest.fixture(scope="module")
def dog(trace, tmp_path_factory):
    return trace.save(tmp_path_factory.mktemp("page") / "dog.html")[0]


@pytest.fixture
def opened(visit):
    def open_at(path, address="", width=1400, **options):
        page = settled(visit(path, width, **options))
        page.set_default_timeout(30_000)
        return go(page, address) if address else page

    expect.set_options(timeout=20_000)
    return open_at


def go(page, address):
    script = """hash => new Promise((done) => {
        addEventListener("hashchange", done, { once: true });
        location.hash = hash;
    })"""
    page.evaluate(script, address)
    return settled(page)


def held(page):
    return page.locator(".inspector")


def lines_of(page):
    found = json.loads(page.evaluate(WITH_SCENE % LINES, []))
    return [lines for lines in found if len(lines) == 2 and "largest" not in lines[0]]


def test_the_picture_opens_level_by_level_with_a_mouse(dog, trace, opened):
    page = opened(dog)
    expect(page.locator(".pill", has_text="Add & Norm")).to_have_count(5)
    page.locator('[data-at="layer-decoder.0"] text').click()
    page.locator('[data-at="part-decoder.0.cross_attention"]').click()
    page.locator(f'.tile[data-at="{SCORES}"]').click()
    cell(page, 2, 1).hover()
    expect(held(page)).to_have_attribute("data-cell", f"{SCORES}@3,2")
    written = trace.arithmetic(SCORES, 2, 1).split(" = ")
    expect(page.locator(".line")).to_have_text([f"= {written[0]}", f"= {written[-1]}"])
    expect(page.locator(f'[data-step="{HEAD}.keys"] .lit')).to_have_count(2)

    cell(page, 2, 1).click()
    assert page.url.endswith(f"#{SCORES}@3,2")
    cell(page, 0, 3).hover()  # on the way to the inspector
    expect(held(page)).to_have_attribute("data-cell", f"{SCORES}@3,2")
    page.locator(".operand").nth(3).click()
    expect(held(page)).to_have_attribute("data-cell", f"{HEAD}.keys@2,2")
    page.go_back()
    expect(cell(page, 2, 1)).to_be_focused()
    page.get_by_role("link", name="Whole model").click()
    expect(page.locator(".flow")).to_be_visible()


def test_links_lead_from_the_loss_to_a_gradient_and_its_update(dog, opened):
    page = opened(dog, "loss@1,1")
    page.get_by_text("the first gradient").click()
    expect(page.locator(".chain-rule dt")).to_have_count(3)
    expect(page.locator(".chain")).to_contain_text("the loss")
    go(page, "embedding.weight@2,3")
    for link, place in [
        ("Its gradient", "grad.embedding.weight@2,3"),
        ("The update that it leads to", "update.embedding.weight@2,3"),
        ("The loss after the update", "after.loss@1,1"),
    ]:
        page.get_by_text(link).click()
        expect(held(page)).to_have_attribute("data-cell", place)


def test_the_keyboard_reaches_everything_and_gets_out_again(dog, opened):
    page = opened(dog)
    page.locator('.word[aria-pressed="true"]').focus()
    page.keyboard.press("ArrowDown")
    expect(page.locator(".next h3")).to_contain_text("After Hund")
    for keys, place in [
        (["/", SCORES, "Enter"], f"{SCORES}@3,3"),
        (["ArrowDown"], f"{SCORES}@4,3"),
        (["ArrowLeft"], f"{SCORES}@4,2"),
        (["n"], f"{HEAD}.scaled@3,3"),
    ]:
        for key in keys:
            page.keyboard.type(key) if key == SCORES else page.keyboard.press(key)
        expect(held(page)).to_have_attribute("data-cell", place)
    page.keyboard.press("Enter")
    expect(page.locator(".operand")).to_be_focused()
    page.keyboard.press("Escape")
    expect(cell(page, 2, 2)).to_be_focused()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(held(page)).to_have_attribute("data-cell", f"{SCORES}@3,3")
    for key in ("Escape", "Escape"):
        page.keyboard.press(key)
    expect(page.locator(".view h2")).to_have_text("Decoder layer 0, cross-attention")

    search = page.get_by_role("combobox", name="Find a step")
    for words, first in [
        ("softmax", "numerators"),
        ("Variance", "norm.variance"),
        ("decoder layer 0", "Decoder layer 0"),
        ("layer 4", "Nothing matches"),
    ]:
        search.fill(words)
        expect(page.locator(".found > *").first).to_contain_text(first)


def test_the_overview_gives_the_real_prediction_and_says_why_heads_are_equal(dog, trace, opened):
    page = opened(dog, "overview&position=2")
    predicted = page.locator(".predicted text:first-of-type")
    expect(predicted).to_have_text(["<start>", "Der", "Hund", "Hund", "rannte"])
    expect(page.locator(".next")).to_contain_text("It predicts Hund, but the target has rannte.")
    expect(page.locator(".chance.right")).to_have_text(
        f"rannte{trace['probabilities'][2, 3]:.1%} ✓"
    )
    expect(page.locator(".equal")).to_contain_text("copies")
    page.locator(".attention canvas").first.scroll_into_view_if_needed()
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    page.locator(".attention canvas").first.hover(position={"x": 3, "y": 36})
    share = trace["encoder.0.attention.head0.weights"][1, 0]
    expect(page.locator(".tip")).to_have_text(f"dog gives {share:.0%} of its attention to the")
    expect(page.locator(".tip")).to_be_in_viewport()
    page.locator(".marker").scroll_into_view_if_needed()
    expect(page.locator(".positions polyline")).to_have_count(4)
    expect(page.locator(".embeddings circle")).to_have_count(10)


def test_a_page_opens_on_the_question_and_names_what_was_done(opened):
    model = byhand.load("tinyllm")
    model.weights["decoder.positions.weight"][0] *= 100  # as in GPT-2, it dwarfs the other rows
    traced = model.explain("2 + 3 =", "5", replace={"decoder.0.attention.head1": 0})
    page = opened(*traced.save("sum.html"))
    expect(page.locator(".next h3")).to_contain_text("After =")
    expect(page.locator(".remarks")).to_contain_text("Set to 0, as an experiment: decoder.0.")
    expect(page.get_by_role("link", name="Tour")).to_have_count(0)
    page.locator(".marker").scroll_into_view_if_needed()
    points = page.locator(".positions polyline").first.get_attribute("points").split()
    assert np.ptp([float(point.split(",")[1]) for point in points[1:]]) > 30
    go(page, "decoder.tokens")
    expect(cell(page, 1, 0)).to_have_text("id 9 2")
    for address, message in [("logits@7,1", "no row 7"), ("grad.logits", "no backward pass")]:
        expect(go(page, address).locator(".view .notice")).to_contain_text(message)

    page = opened(*byhand.load("dog").explain("the dog").save("own.html"))
    expect(page.locator(".remarks")).to_contain_text("against the model's own output")
    expect(page.locator(".predicted.right, .chance.right")).to_have_count(0)
    sentences = page.locator(".search li bdi").all_text_contents()
    assert sentences and all(sentences)


def test_a_block_that_runs_twice_is_drawn_twice(opened):
    model = byhand.create(["abc"], layers=1, width=4, heads=1, block=BLOCKS["twice!"])
    model.weights.flat[:] = np.random.default_rng(0).normal(size=len(model.weights.flat))
    page = opened(*model.explain("abc").save("a.html"))
    expect(page.locator(".sublayer .caption")).to_have_count(4)
    tally = page.evaluate(WITH_SCENE % "scene.tally(2)", [])
    assert len(tally["votes"]) == 5 and sum(tally["votes"]) == pytest.approx(tally["margin"])


def test_a_sublayer_of_ones_own_is_drawn_and_recomputed(opened):
    class Doubled(Layer):
        def __call__(self, ops, x):
            return ops.add(f"{self.name}.twice", x, x)

    class DoublingBlock(Block):
        def __init__(self, name, config, cross):
            super().__init__(name, config, cross)
            self.doubled = Doubled(f"{name}.doubled")

        def __call__(self, ops, x, context, cross):
            return self.doubled(ops, super().__call__(ops, x, context, cross))

    model = byhand.create(["abc"], layers=1, width=4, heads=1, block=DoublingBlock)
    page = opened(*model.explain("abc").save("a.html"))
    expect(page.locator(".sublayer .caption")).to_have_text(
        ["Attention", "Feed-forward", "doubled"]
    )
    # Every path to the logits is counted, so the votes add up to the lead.
    tally = page.evaluate(WITH_SCENE % "scene.tally(2)", [])
    assert sum(tally["votes"]) == pytest.approx(tally["margin"])


@pytest.mark.slow
def test_a_phone(dog, opened):
    page = opened(dog, "", 360, color_scheme="dark", has_touch=True, is_mobile=True)

    def brightness():
        return int(page.evaluate("getComputedStyle(document.body).color.match(/\\d+/)[0]"))

    page.locator(".attention canvas").first.tap(position={"x": 60, "y": 84})
    expect(held(page)).to_have_attribute("data-cell", "encoder.0.attention.head0.weights@4,3")
    go(page, "decoder.0.feed_forward.hidden")
    cell(page, 1, 7).tap()
    expect(page.locator(".result")).to_be_in_viewport()
    expect(cell(page, 1, 7)).to_be_in_viewport()
    expect(page.locator(".grid th", has_text="Der")).to_be_in_viewport(ratio=1)
    for address in (
        "overview",
        "layer-decoder.0",
        "part-output",
        "grad.logits",
        "logits&walkthrough=1",
    ):
        assert go(page, address).evaluate("document.documentElement.scrollWidth") <= 360
    assert brightness() > 200
    page.locator("#theme").tap()
    page.reload()
    settled(page)
    assert brightness() < 50


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(dog, opened, scheme):
    page = opened(dog, color_scheme=scheme)
    page.get_by_role("button", name="Poke").click()
    page.get_by_role("button", name="1 step").click()
    places = [
        "overview&tour=1",
        "part-decoder.0.attention",
        f"grad.{SCORES}",
        "labels@2,1",
        "logits",
    ]
    for address in places:
        worst = go(page, address).evaluate(CONTRAST)
        assert worst["ratio"] >= 4.5 and worst["texts"] > 30, worst


@pytest.mark.slow
def test_one_head_prints_alone_and_back_returns_to_the_place(dog, opened):
    page = opened(dog, "part-decoder.0.attention&head=1")
    page.get_by_role("link", name="Walk through head 1").click()
    expect(page.locator("article")).to_have_count(10)
    assert all(".head1." in x for x in page.locator("article h3").all_text_contents())
    last = page.locator("article .operand").last
    last.click()
    expect(held(page)).to_be_visible()
    page.go_back()
    expect(last).to_be_in_viewport()
    page.emulate_media(media="print")
    expect(page.locator(".tools")).to_be_hidden()


def test_a_weight_is_edited_and_the_edit_undone_with_no_server(dog, trace, opened):
    model = byhand.load("dog-1layer")
    model.weights["embedding.weight"][1, 2] = 2.5
    before, after = trace["loss"].item(), model.explain()["loss"].item()
    page = opened(dog, "embedding.weight@2,3")
    page.get_by_label("A new value").fill("2.5")
    page.keyboard.press("Enter")
    expect(page.locator(".editor")).to_contain_text(f"Loss {figure(before)} → {figure(after)}")
    go(page, "decoder.0.attention.queries.weight@1,1").get_by_label("A new value").fill("1e5")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("overflow")
    expect(go(page, "loss@1,1").locator(".result")).to_have_text(f"= {figure(after)}")
    page.get_by_role("button", name="Change", exact=True).click()
    expect(cell(page, 0, 0)).to_have_text(f"{after - before:.4f}".replace("-", "−"))
    page.keyboard.press("Control+z")
    expect(page.locator(".result")).to_have_text(f"= {figure(before)}")


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_the_page_recomputes_what_the_engine_does(seed, opened):
    """Every step, forward and backward, after an edit and an SGD step. And the lens and votes."""
    model, text, target = random_model(seed, layers=1)
    page = opened(*model.explain(text, target, backward=True, lr=0.0625).save("a.html"))
    name = "decoder.0.attention.values.weight"
    model.weights[name][1:3, 0:2] = 0.75
    edit = {"assign": [{"name": name, "rows": [1, 3], "columns": [0, 2], "value": 0.75}]}
    for edits, tolerance in ([edit], 1e-9), ([edit, {"learn": {"steps": 1}}], 1e-3):
        trace = model.explain(text, target, backward=True, lr=0.0625)
        found = page.evaluate(WITH_SCENE % VALUES, edits)
        assert set(found) >= set(trace)
        for step in trace:
            values = np.frombuffer(base64.b64decode(found[step]))
            np.testing.assert_allclose(
                values, trace[step].ravel(), tolerance, tolerance, err_msg=step
            )
        lens, tally = page.evaluate(WITH_SCENE % "[scene.lens(1), scene.tally(1, 0)]", edits)
        best = [layer[1].max() for layer in trace.lens().values()]
        assert [layer[0]["chance"] for layer in lens] == pytest.approx(best, abs=tolerance)
        expected = attributions(residual_stream(trace.record), 1, 0, tally["rival"]["id"])
        assert tally["votes"] == pytest.approx(expected, abs=tolerance)
        for parameter, array in model.weights.items():
            array[...] = trace[f"update.{parameter}"].reshape(array.shape)


def test_the_arithmetic_that_the_page_prints_adds_up(opened):
    model, text, target = random_model(1, layers=1, positions="rotary", gated=True, qk_norm=True)
    page = opened(*model.explain(text, target, backward=True).save("a.html", decimals=10))
    workings = lines_of(page)
    assert len(workings) > 150
    for arithmetic, value in workings:
        assert value_of(arithmetic) == pytest.approx(value_of(value), 1e-5, 1e-5), arithmetic


def test_rounding_prints_no_false_line(confident, opened):
    page = opened(*confident.save("a.html"))
    for arithmetic, value in lines_of(page):
        assert value_of(arithmetic) == pytest.approx(value_of(value), 0.006, 3e-4 * (value == "0"))
    assert not re.search(r"−0\.0000(?!\d*[1-9])", go(page, "grad.logits").inner_text(".matrix"))


@pytest.mark.slow
def test_every_link_opens_its_cell_on_a_whole_page(dog, trace, opened):
    starts = ["#overview", "#backward", *(f"#{name}" for name in list(trace)[::5])]
    found, absent = check_links(opened(dog), trace, starts, seed=1, clicks=120)
    assert found > 40 and absent == 0


@pytest.mark.slow
def test_an_abridged_page_never_opens_another_cell(wide, opened, monkeypatch):
    monkeypatch.setattr("byhand.ui.web.page.CELLS", 10_000)
    page = opened(*wide.save("a.html", decimals=10))
    expect(page.locator(".remarks")).to_contain_text("Abridged")
    expect(page.get_by_role("button", name="Poke")).to_have_count(0)
    for arithmetic, value in lines_of(page):
        assert value_of(arithmetic) == pytest.approx(value_of(value), 1e-5, 1e-5), arithmetic
    page.locator(".next .chance").first.click()  # the last row is the one that predicts
    row = wide["probabilities"][-1]
    place = f"probabilities@{len(wide['probabilities'])},{row.argmax() + 1}"
    expect(held(page)).to_have_attribute("data-cell", place)
    starts = ["#overview", *(f"#{name}" for name in wide if "head1" in name or "output" in name)]
    found, absent = check_links(page, wide, starts, seed=2, clicks=120)
    assert found > 5 and absent > 5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tinyllm", "dog"])
def test_the_tour_has_something_to_show_at_every_stop(name, opened):
    page = opened(*byhand.load(name).explain(backward=True).save("a.html"))
    page.get_by_role("link", name="Tour").click()
    expect(page.locator(".tour small")).to_contain_text("1 of")
    stops = int(page.inner_text(".tour small").split()[-1])
    assert stops >= 8
    for stop in range(1, stops + 1):
        expect(page.locator(".tour small")).to_have_text(f"{stop} of {stops}")
        expect(page.locator(".looked-at")).to_be_in_viewport()
        page.keyboard.press("Enter")
    expect(page.locator(".tour")).to_be_hidden()


@pytest.mark.slow
def test_tokens_stay_text_on_the_page_and_in_a_notebook(awkward, visit):
    trace = awkward[0].explain(awkward[1]).only("head0")
    Path("notebook.html").write_text('<meta charset="utf-8">' + trace._repr_html_(), "utf-8")
    for page in (visit(*trace.save("a.html")), visit("notebook.html").frame_locator("iframe")):
        labels = trace.record["decoder.tokens"].rows.labels
        expect(page.locator("article").first.locator("tbody th")).to_have_text(labels)
        page.locator(".operand").last.click()
        expect(page.locator(".inspector .working")).to_be_visible()
        page.get_by_role("link", name="Whole model").click()
        expect(page.locator(".word.read")).to_have_text(labels)
        expect(page.locator("img")).to_have_count(0)
