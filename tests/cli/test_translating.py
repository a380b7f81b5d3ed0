import json
import shlex
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest
import sacrebleu
from cases import dates, story
from playwright.sync_api import expect

import byhand
from byhand.training.loop import Observer
from byhand.ui import translating

UNSEEN = dates(2100)[2000:]


def write_pairs(pairs):
    for name, side in zip(("a.src", "a.tgt"), zip(*pairs, strict=True), strict=True):
        Path(name).write_text("\n".join(side), "utf-8")


def shouted(count):
    """Sentences with spaces, accents and punctuation, and the same in capitals."""
    return [(line, line.upper()[:-1] + "!") for line in dict.fromkeys(story(count).splitlines())]


def test_unseen_dates_come_out_right_in_order_with_blank_lines_kept(translator, cli, monkeypatch):
    monkeypatch.setattr(translating, "AT_A_TIME", 30)
    sources, targets = ([*side[:7], "", *side[7:], ""] for side in zip(*UNSEEN, strict=True))
    content = ("\r\n".join(sources) + "\r\n").encode("utf-8-sig")
    Path("in.txt").write_bytes(content)
    lines = cli("translate", translator, stdin=content).out.split("\n")[:-1]
    assert len(lines) == 102
    assert (lines[7], lines[-1]) == ("", "")
    assert sum(map(str.__eq__, lines, targets)) >= 100
    assert cli("translate", translator, "--file", "in.txt").out.split("\n")[:-1] == lines
    assert cli("translate", translator, *sources[:9]).out.split("\n")[:-1] == lines[:9]
    model = byhand.load(translator)
    assert model.translate(sources) == lines
    assert [model.translate(source) for source in sources[:9]] == lines[:9]


def test_a_long_job_reports_its_progress_on_stderr(translator, capsys, monkeypatch):
    monkeypatch.setattr(translating, "AT_A_TIME", 2)
    monkeypatch.setattr(translating, "time", SimpleNamespace(monotonic=iter([0, 10, 11]).__next__))
    byhand.load(translator).translate(["3 May 1999"] * 4)
    (line,) = [x for x in capsys.readouterr().err.splitlines() if x.startswith("Translated")]
    assert line == "Translated 2 of 4 lines, 0 a second, 10 s left"


def test_n_best_lists_are_ranked_and_a_beam_may_exceed_the_vocabulary(translator, cli):
    out = cli("translate", translator, "3 May 1999", "", "--n-best", 3, "--beam", 500).out
    numbers, scores, texts = zip(*(line.split("\t") for line in out.splitlines()), strict=True)
    assert (numbers, texts[0], len(set(texts))) == (("1", "1", "1", "2"), "1999-05-03", 4)
    assert 0 > float(scores[0]) > float(scores[1]) >= float(scores[2])
    result = json.loads(cli("translate", translator, "3 May 1999", "--n-best", 2, "--json").out)
    assert result["translations"] == [result["n_best"][0][0]["text"]] == ["1999-05-03"]


def test_a_sentence_over_the_limit_is_translated_in_parts_and_says_so(translator, cli):
    result = cli("translate", translator, "3 May 1999", " ".join(["13 September 2001"] * 4))
    assert result.out.split("\n")[1] == " ".join(["2001-09-13"] * 4)
    assert "Line 2: over 32 tokens, so translated in parts" in result.err


def test_eval_gives_sacrebleus_scores_and_signature(cli, refused):
    write_pairs(pairs := shouted(600))
    flags = ["--steps", 120, "--tokenizer", "word", "--json"]
    trained = cli("train", "a.src", "--target", "a.tgt", "--out", "m", *flags)
    assert "BLEU" in trained.err
    greedy = json.loads(cli("eval", "m", "--beam", 1, "--json").out)
    assert greedy["bleu"] == pytest.approx(json.loads(trained.out)["bleu"])
    write_pairs([(source, target.replace("THE", "A")) for source, target in pairs[:50]])
    result = json.loads(cli("eval", "m", "a.src", "--target", "a.tgt", "--json").out)
    found = cli("translate", "m", "--file", "a.src").out.splitlines()
    references = [Path("a.tgt").read_text("utf-8").split("\n")]
    assert 30 < result["bleu"] == sacrebleu.corpus_bleu(found, references).score < 100
    assert result["chrf"] == sacrebleu.corpus_chrf(found, references).score
    assert "case:mixed|eff:no|tok:13a" in cli("eval", "m", "a.src", "--target", "a.tgt").out
    assert "--target" in refused("eval", "m", "a.src")
    unknown = cli("translate", "m", "Zoë sells zebras.")
    assert (unknown.code, "'zebras'" in unknown.err, "1 in all" in unknown.err) == (0, True, True)


def test_fifty_pairs_are_learned_with_their_case_and_punctuation(cli):
    write_pairs(pairs := shouted(60)[:50])
    assert (
        "too little data for a validation set"
        in cli("train", "a.src", "--target", "a.tgt", "--out", "m", "--steps", 300).err
    )
    assert byhand.load("m").translate([source for source, _ in pairs]) == [x for _, x in pairs]


def test_pairs_over_the_limit_are_left_out_and_counted(cli, refused):
    write_pairs([*dates(20), ("x" * 99, "y"), ("x", "y" * 99)])
    command = ["train", "a.src", "--target", "a.tgt", "--tokenizer", "char", "--steps", 2, "--out"]
    result = cli(*command, "m", "--context", 30)
    assert "2 of the 22 pairs are left out" in result.err
    assert "longer than --context: 2" in result.out
    assert "Every pair is longer" in refused(*command, "other", "--context", 3)


def test_the_2017_preset_is_the_papers_design_and_its_flags_repeat_it(translator, cli):
    data = translator.parent / "dates.tsv"
    result = json.loads(
        cli("train", data, "--out", "a", "--preset", 2017, "--steps", 80, "--json").out
    )
    info = byhand.load("a").info()
    design = info["architecture"] | info["training"]["recipe"]
    wanted = {"norm_place": "post", "positions": "sinusoidal", "schedule": "inverse-sqrt"}
    wanted |= {"optimizer": "adam", "beta2": 0.98, "label_smoothing": 0.1}
    assert {name: design[name] for name in wanted} == wanted
    cli(*shlex.split(result["command"])[1:], "--out", "b")
    assert (byhand.load("a").weights.flat == byhand.load("b").weights.flat).all()


def test_a_translators_run_resumes_exactly_and_can_be_continued(translator, book, refused):
    class Interrupter(Observer):
        def stepped(self, run):
            if run.progress.step == 17:
                signal.raise_signal(signal.SIGINT)

    data = translator.parent / "dates.tsv"
    settings = {"steps": 40, "threads": 2, "dropout": 0.1, "engine": "fast"}
    whole = byhand.train(data, progress=False, **settings)
    with pytest.raises(byhand.Interrupted):
        byhand.train(data, out="m", progress=Interrupter(), **settings)
    assert (byhand.train(out="m", resume=True).weights.flat == whole.weights.flat).all()
    write_pairs([(source, target.replace("-", "/")) for source, target in dates(400)])
    tuned = byhand.train("a.src", target="a.tgt", from_model=translator, steps=150, progress=False)
    assert tuned.translate("3 May 1999") == "1999/05/03"
    assert "only one side" in refused("train", book, "--from", translator, "--out", "other")


def test_explain_shows_its_own_translation_the_beam_and_the_alignment(translator, cli, visit):
    result = json.loads(cli("explain", translator, "3 May 1999", "--beam", 3, "--json").out)
    labels = next(step for step in result["steps"] if step["name"] == "labels")["tokens"]
    assert "".join(labels).strip("␣") == "1999-05-03<eos>"
    assert [len(beam) for beam in result["search"][:3]] == [3, 3, 3]
    (final,) = (x for x in result["search"][len(labels) - 1] if x["chosen"])
    loss = next(step for step in result["steps"] if step["name"] == "loss")["value"][0][0]
    assert final["log_probability"] == pytest.approx(-loss * len(labels), abs=1e-4)
    assert list(map(sum, result["alignment"])) == pytest.approx([1] * len(labels))
    assert "━━ Beam search" in cli("explain", translator, "3 May 1999").out
    cli("explain", translator, "3 May 1999", "--out", "a.html")
    page = visit("a.html")
    expect(page.locator(".search .chosen")).to_have_count(len(labels))
    page.locator(".alignment text").first.hover()
    expect(page.locator(".alignment .faded").first).to_be_attached()


def test_mistakes_are_refused(translator, trained, book, refused):
    assert "Use generate" in refused("translate", trained, "Zoë")
    assert "--beam" in refused("translate", translator, "3 May", "--beam", 0)
    assert "--encoding" in refused("translate", translator, stdin=b"caf\xe9\n")
    Path("in.txt").write_text("3 May 1999")
    assert "--file in.txt" in refused("translate", translator, "in.txt")
    assert "--target" in refused("train", book, "--encoder-layers", 2, "--out", "m")
    assert "--val-target" in refused("train", book, "--target", book, "--val", book, "--out", "m")


def test_eval_keeps_the_direction_of_training(cli):
    Path("a.tsv").write_text("en\tde\n" + "".join(f"{a}\t{b}\n" for a, b in dates(40)))
    Path("b.tsv").write_bytes(Path("a.tsv").read_bytes())
    cli("train", "a.tsv", "--columns", "de,en", "--out", "m", "--steps", 2)
    assert "de → en" in cli("eval", "m", "b.tsv").err
    assert cli("translate", "m", "Это очень длинное предложение. " * 9).code == 0
