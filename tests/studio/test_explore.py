"""Explore and Poke: their routes, and then the page in Chromium."""

from pathlib import Path
from urllib.parse import urlencode

import numpy as np
import pytest
from pages import cell, check_links, settled
from studio_client import values_of

import byhand
from byhand import builtin

TEMPLATES = Path(builtin.__file__).parent / "templates"
MIXER = "decoder.0.attention.output.weight"


def whole(studio, scene, name, shape):
    rows, columns = (list(range(size)) for size in shape)
    found = studio.post("explore/block", scene=scene, name=name, rows=rows, columns=columns)
    return values_of(found["found"]["values"])


def assign(name, rows, columns, value):
    return {"assign": [{"name": name, "rows": rows, "columns": columns, "value": value}]}


def lesson(studio, model, **settings):
    overview = studio.post("explore/overview", scene={"model": model})
    return {"learn": {key: overview[key] for key in ("text", "target", "ids")} | settings}


def test_an_edit_changes_what_follows_it_and_not_the_model(studio):
    scene = {"model": "dog", "edits": [assign(MIXER, [2, 4], [0, 4], 0)]}
    dog = byhand.load("dog")
    zeroed = dog.explain(replace={"decoder.0.attention.head1": 0})
    np.testing.assert_allclose(whole(studio, scene, "logits", (5, 6)), zeroed["logits"])
    overview, before = studio.post("explore/overview", scene=scene), dog.explain()
    assert overview["lossBefore"] == pytest.approx(before["loss"].item())
    changes = overview["changes"]
    assert changes["logits"] == pytest.approx(np.abs(zeroed["logits"] - before["logits"]).max())
    assert list(changes)[:2] == [MIXER, "decoder.0.attention.output"]
    np.testing.assert_allclose(whole(studio, {"model": "dog"}, "logits", (5, 6)), before["logits"])


@pytest.mark.slow
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_optimizer_steps_are_those_of_pytorch(studio, optimizer):
    torch = pytest.importorskip("torch")
    model = byhand.load("tinyllm")
    ids = torch.tensor([[*model.encode("2 + 2 = 4"), model.tokenizer.end]])
    module, losses = model.to_torch(), []
    rule = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[optimizer](module.parameters(), 0.02)
    for _ in range(8):
        loss = torch.nn.functional.cross_entropy(module(ids[:, :-1])[0], ids[0, 1:])
        rule.zero_grad()
        loss.backward()
        rule.step()
        losses.append(loss.item())
    # Going on from a kept state, and going back to one that was never kept.
    for steps in (3, 7, 5):
        edits = [lesson(studio, "tinyllm", optimizer=optimizer, lr=0.02, steps=steps)]
        found = studio.post("explore/overview", scene={"model": "tinyllm", "edits": edits})
        now = values_of(found["sketches"]["loss"]).item()
        assert [*found["losses"], now] == pytest.approx(losses[: steps + 1], rel=1e-4)


def test_edits_are_saved_as_a_model_and_as_a_page(studio):
    edits = [lesson(studio, "dog", optimizer="adam", lr=0.01, steps=100)]
    scene = {"model": "dog", "edits": edits}
    assert studio.post("explore/model", scene=scene, name="../my dog") == "run:my-dog"
    saved = byhand.load(studio.workspace / "runs" / "my-dog")
    assert saved.translate("The dog ran fast.") == "Der Hund rannte schnell"
    page = studio.post("explore/page", scene=scene, place={"at": "loss@1,1"}).decode()
    assert "they were edited" in page and '"opensAt":{"at":"loss@1,1"}' in page
    assert '"tour":null' in page and str(studio.workspace) not in page


@pytest.mark.slow
def test_a_head_of_a_lora_model_votes_and_is_zeroed_and_saved(trained, start_studio, tmp_path):
    text = "The old king sells a lantern on Sunday.\n"
    (tmp_path / "more.txt").write_text(text * 50)
    options = {"from_model": trained, "lora": 2, "steps": 5, "progress": False}
    tuned = byhand.train(tmp_path / "more.txt", out=tmp_path / "tuned", **options)
    studio = start_studio(tmp_path / "tuned")
    scene = {"model": studio.post("models")["first"], "text": text}
    voters = studio.post("explore/votes", scene=scene, position=2)["voters"]
    assert sum(head is not None for *_, head in voters) == tuned.config.layers * tuned.config.heads

    mixers = studio.post("explore/overview", scene=scene)["parts"][1]["mixers"]
    rows = [0, tuned.config.head_width]
    edits = [assign(name, rows, [0, tuned.weights[name].shape[1]], 0) for name in mixers]
    studio.post("explore/model", scene=scene | {"edits": edits}, name="zeroed")
    ids, saved = tuned.encode(text), byhand.load(studio.workspace / "runs" / "zeroed")
    expected = tuned.logits(ids, replace={"decoder.0.attention.head0": 0})
    np.testing.assert_allclose(saved.logits(ids), expected, atol=1e-4)


def test_exact_ids_win_over_the_text(studio):
    overview = studio.post("explore/overview", scene={"model": "tinyllm", "ids": [1, 0, 9]})
    assert overview["ids"] == [1, 0, 9] and len(overview["next"]) == 3


def test_bad_requests_get_a_plain_answer(studio):
    def refused(path="overview", more=(), **scene):
        return studio.refused(f"explore/{path}", scene={"model": "tinyllm", **scene}, **dict(more))

    assert "zebra" in refused(text="hello zebra")
    assert "64 tokens" in refused(text="2 " * 100)
    assert "4,000 characters" in refused(text="2 " * 3000)
    assert "no next token" in refused(text="", reach="grad")
    assert refused(ids=[99])
    assert "no weights called logits" in refused(edits=[assign("logits", [0, 1], [0, 1], 1)])
    assert "no such cells" in refused(edits=[assign(MIXER, [0, 9], [0, 1], 1)])
    assert "must be between" in refused(edits=[assign(MIXER, [0, 1], [0, 1], 1e30)])
    wild = lesson(studio, "tinyllm", optimizer="sgd", lr=999, steps=50)
    assert "Lower the learning rate" in refused(edits=[wild])
    assert "no step called nothing" in refused("cell", {"name": "nothing", "row": 0, "column": 0})
    assert "no such cell" in refused("cell", {"name": "loss", "row": 1, "column": 0})
    assert "no such position" in refused("votes", {"position": 6})


def test_typing_with_a_slow_answer_and_an_unknown_word(studio, studio_page, expect):
    page = settled(studio_page(studio, "#explore?model=tinyllm"))
    tokens, text = page.locator(".word.read"), page.get_by_label("Type any text")
    expect(page.locator(".next h3")).to_contain_text("After =")
    text.fill("hello wor")
    expect(page.get_by_role("alert")).to_contain_text("wor")
    held_up = []
    page.route("**/explore/lens", lambda route: held_up.append(route), times=1)
    text.fill("hello")
    expect(tokens).to_have_text(["<bos>", "hello"])
    text.press_sequentially(" world I am")
    expect(tokens).to_have_text(["<bos>", "hello", "world", "I", "am"])
    expect(page.get_by_role("alert")).to_have_count(0)
    with page.expect_response("**/explore/lens"):
        held_up[0].continue_()
    trace = byhand.load("tinyllm").explain("hello world I am")
    chances = [f"{layer[-1].max():.1%}" for layer in trace.lens().values()]
    expect(settled(page).locator(".lens td:first-of-type small")).to_have_text(chances)
    expect(page.locator(".chance").first).to_contain_text(chances[-1])
    page.reload()
    expect(text).to_have_value("hello world I am")


def test_adding_a_prediction_keeps_special_tokens(trained, start_studio, studio_page, expect):
    model = byhand.load(trained)
    ids = [*model.encode("Who?"), model.tokenizer.end, *model.encode("The old")]  # as in a chat
    page = settled(studio_page(start_studio(trained), f"#explore?ids={','.join(map(str, ids))}"))
    with page.expect_response("**/explore/overview") as asked:
        page.get_by_role("button", name="Add it to the text").click()
    ids.append(int(model.logits(ids)[-1].argmax()))
    assert asked.value.json()["ids"] == ids
    logits = model.logits(ids)[-1]
    chance = np.exp(logits.max() - np.logaddexp.reduce(logits))
    expect(page.locator(".next .chance").first).to_contain_text(f"{chance:.1%}")


def test_poking_by_touch(studio, studio_page, expect):
    address = "#explore?model=dog-1layer&at=part-decoder.0.attention"
    page, dog = studio_page(studio, address, width=390, has_touch=True), byhand.load("dog-1layer")
    page.get_by_role("button", name="head 1", exact=True).tap()
    page.get_by_role("button", name="Zero head 1").tap()
    loss = dog.explain(replace={"decoder.0.attention.head1": 0})["loss"].item()
    expect(page.locator(".effect")).to_contain_text(f"Loss 2.4154 → {round(loss, 4)}")
    page.evaluate("sessionStorage.clear()")  # as closing the tab does
    page.reload()
    expect(page.locator(".tile", has_text="moved by")).to_have_count(8)
    page.get_by_role("button", name="Undo", exact=True).tap()
    expect(page.locator(".tile", has_text="moved by")).to_have_count(0)
    page.get_by_role("link", name="Update", exact=True).tap()
    page.get_by_role("button", name="Take this step").tap()
    after = dog.explain(backward=True)["after.loss"].item()
    expect(page.locator(".effect")).to_contain_text(f"Loss 2.4154 → {round(after, 4)}")


@pytest.mark.slow
def test_a_hundred_steps_teach_the_sentence_and_the_result_is_kept(studio, studio_page, expect):
    page = studio_page(studio, "#explore?model=dog")
    page.get_by_role("button", name="teach it this text").click()
    expect(page.locator(".effect")).to_contain_text("100 optimizer steps")
    expect(page.locator(".predicted.right")).to_have_count(5)
    with page.expect_download() as download:
        page.get_by_role("button", name="Save as a page").click()
    assert download.value.suggested_filename == "dog.html"
    page.get_by_role("button", name="Save as a model").click()
    page.get_by_role("link", name="dog-poked").click()
    expect(page.locator(".badge")).to_have_count(0)
    expect(settled(page).locator(".predicted.right")).to_have_count(5)


@pytest.mark.slow
def test_every_cell_is_reached_and_every_link_opens_it(trained, start_studio, studio_page, expect):
    studio, text = start_studio(trained), "The old king sells"
    scene = f"#explore?{urlencode({'model': studio.post('models')['first'], 'text': text})}"
    trace = byhand.load(trained).explain(text, backward=True)
    name = "grad.decoder.0.feed_forward.hidden.weight"
    rows, columns = trace.step(name).shape
    page = studio_page(studio, f"{scene}&at={name}@{rows},32")
    expect(cell(page, rows - 1, 31)).to_be_focused()
    for key, column in ("ArrowRight", 32), ("End", columns - 1):  # each is on another page
        page.keyboard.press(key)
        expect(cell(page, rows - 1, column)).to_be_focused()
    page.get_by_label("Go to a column").fill("40")
    page.keyboard.press("Enter")
    expect(page.locator(".inspector")).to_have_attribute("data-cell", f"{name}@{rows},40")
    starts = [scene, *(f"{scene}&at={name}" for name in list(trace)[::3])]
    found, absent = check_links(page, trace, starts, seed=3, clicks=60)
    assert found > 20 and absent == 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["encoder", "qkv"])
def test_a_model_that_lacks_parts_is_drawn_as_it_is(name, start_studio, studio_page, expect):
    studio = start_studio(TEMPLATES / f"{name}.toml")
    page = settled(studio_page(studio, "#explore"))
    expect(page.locator(".sublayer")).to_have_count({"encoder": 2, "qkv": 1}[name])
    expect(page.locator(".next")).to_have_count(int(name == "encoder"))
    expect(page.locator(".ask")).to_be_visible(visible=name == "encoder")
    trace = byhand.load(TEMPLATES / f"{name}.toml").explain(backward=name == "encoder")
    starts = [f"{page.url[page.url.index('#') :]}&at={name}" for name in trace]
    found, absent = check_links(page, trace, starts, seed=4, clicks=20)
    assert found > 3 and absent == 0
