import json
from pathlib import Path

import numpy as np
import pytest
from cases import dates, read, story

import byhand
from byhand.engines.fast.workers import Workers
from byhand.generation import generate
from byhand.generation.decoder import Decoder
from byhand.model.transformer import Block

PROMPTS = ["Zoë", "", "The old king ", story(3), "Zoë", "A sailor finds the", "My neighbour sells"]
LOADS = [{"engine": "plain"}, {"engine": "fast"}, {"precision": "int8"}]


@pytest.fixture(scope="module")
def model(trained):
    return byhand.load(trained, "fast")


@pytest.mark.parametrize("how", LOADS)
def test_a_batch_gives_the_texts_of_one_by_one(trained, how, monkeypatch):
    """The windows slide, and the texts stop, at different steps. The batches hold five."""
    monkeypatch.setattr(generate, "SMALL_MODELS_BATCH_SIZE", 5)
    monkeypatch.setattr("byhand.generation.decoder.CHUNK", 5)
    model = byhand.load(trained, **how)
    greedy = {"temperature": 0, "max_tokens": 30}
    assert model.generate(PROMPTS, **greedy) == [model.generate(x, **greedy) for x in PROMPTS]
    options = {"max_tokens": 30, "stop": "map", "repetition_penalty": 1.2, "top_p": 0.9}
    alone = [model.generate(x, seed=7 + n, **options) for n, x in enumerate(PROMPTS)]
    assert model.generate(iter(PROMPTS), seed=7, **options) == alone
    assert len({len(x) for x in alone}) > 3


@pytest.mark.parametrize("how", LOADS[1:])
def test_sharing_the_cores_and_batching_leave_the_logits_as_they_are(trained, how, monkeypatch):
    monkeypatch.setattr("byhand.engines.fast.matrix.WORTH_SHARING", 1)
    monkeypatch.setattr("byhand.engines.fast.sharing.FITS_IN_CACHE", 1)
    monkeypatch.setattr("byhand.engines.fast.sharing.threads_allowed", lambda: 2)
    monkeypatch.setattr("byhand.engines.fast.basic.PART_CELLS", 64)
    monkeypatch.setattr("byhand.engines.fast.activations.PART_CELLS", 64)
    model, prompts = byhand.load(trained, **how), [[5], [9, 8, 7], list(range(3, 17)), [6] * 15] * 2

    def logits(ops, prompts):
        batch = Decoder(model.transformer, ops, len(prompts))
        steps = [prompts] + [[[n]] * len(prompts) for n in range(20, 26)]
        return np.stack([read(batch, step) for step in steps], 1)

    with model.engines.lend() as ops:
        together = logits(ops, prompts)
        assert ops.workers.threads == 2
        ops.large, ops.sharing, ops.workers = False, False, Workers(1)
        alone = np.concatenate([logits(ops, [x]) for x in prompts])
    np.testing.assert_allclose(together, alone, rtol=0, atol=0 if "precision" in how else 1e-4)


def test_a_large_int8_models_replay_gives_the_same_text(trained):
    model, greedy = byhand.load(trained, precision="int8"), {"temperature": 0, "max_tokens": 30}
    expected = model.generate(PROMPTS, **greedy)
    with model.engines.lend() as ops:
        ops.large, ops.sharing, ops.workers = True, True, Workers(2)
    assert model.generate(PROMPTS, **greedy) == expected


def test_only_the_latest_large_kv_cache_keeps_its_memory(trained, monkeypatch):
    monkeypatch.setattr("byhand.engines.fast.REUSED_TABLE", 0)
    model = byhand.load(trained, "fast")
    for count in (90, 9):
        model.generate([f"{n}" for n in range(count)], max_tokens=20, stop="\0")
        (engine,) = model.engines.idle
        assert len([blocks for blocks in engine.tables.free.values() if blocks]) == 1


def test_a_block_that_cannot_use_the_kv_cache_is_batched_too(book, small):
    class Shifted(Block):
        def __call__(self, ops, x, context, cross):
            rows = np.arange(x.shape[0]) - (context.mask.queries.positions > 0)
            x = ops.add(f"{self.name}.mixed", x, ops.gather(f"{self.name}.before", x, rows))
            return super().__call__(ops, x, context, cross)

    model, greedy = byhand.train(book, block=Shifted, **small), {"temperature": 0, "max_tokens": 9}
    assert model.generate(PROMPTS, **greedy) == [model.generate(x, **greedy) for x in PROMPTS]


def test_lists_of_no_prompts_of_no_tokens_and_of_a_task(model, adder):
    assert model.generate([]) == []
    assert model.generate(["a", "b"], max_tokens=0) == ["", ""]
    assert byhand.load(adder).generate(["12+34", "1+2"]) == ["46", "3"]
    with pytest.raises(byhand.ByhandError, match="use generate"):
        model.stream(["a", "b"])
    for wrong in (["a", 3], 3, None):
        with pytest.raises(byhand.ByhandError, match="A prompt is"):
            model.generate(wrong)


def test_a_file_of_prompts_and_samples(model, trained, cli, refused):
    Path("prompts.txt").write_text("Zoë\n\nThe cook\r\n", "utf-8", newline="")
    Path("prompts.jsonl").write_text('{"prompt": "Zoë"}\n{"text": "The cook"}\n', "utf-8")
    command = "generate", trained, "--samples", 2, "--seed", 3, "--max-tokens", 9, "--file"
    prompts = ["Zoë", "Zoë", "The cook", "The cook"]
    texts = [model.generate(x, seed=3 + n, max_tokens=9) for n, x in enumerate(prompts)]
    for file in ("prompts.txt", "prompts.jsonl"):
        results = json.loads(cli(*command, file, "--json").out)["results"]
        assert [x["continuations"] for x in results] == [texts[:2], texts[2:]]
    shown = "\n\n---\n\n".join(map(str.__add__, prompts, texts))
    assert cli(*command, "prompts.txt").out == shown + "\n"
    Path("bad.jsonl").write_text('{"prompt": "a"}\n{"question": "b"}\n')
    Path("empty.txt").write_text("\n")
    assert "line 2" in refused(*command, "bad.jsonl")
    assert "no prompt" in refused(*command, "empty.txt")
    assert "absent.txt" in refused(*command, "absent.txt")
    assert "not both" in refused(*command, "prompts.txt", "Zoë")


def log_probability(model, ids, count, source=None):
    logits = model.logits(ids[:-1], source).astype(float)
    log_probs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
    return log_probs[np.arange(len(logits)), ids[1:]][-count:].sum()


@pytest.mark.parametrize("repeats", [1, 9])  # read whole, or step by step after one prefill
def test_scores_are_sums_of_log_probabilities(model, repeats):
    prompt, texts = "The old king paints", [" the blue door at", " a", " zq"] * repeats
    start, expected = len(model.encode(prompt)), []
    for ids in (model.encode(prompt + text) for text in texts):
        expected.append(log_probability(model, ids, len(ids) - start))
    assert model.score(prompt, texts) == pytest.approx(expected, abs=1e-4)
    assert model.score(prompt + " ", [x[1:] for x in texts]) == pytest.approx(expected, abs=1e-4)


def test_a_word_needs_no_space_before_it_to_be_scored():
    model = byhand.load("tinyllm")
    assert model.score("2 + 2 =", ["4"]) == model.score("2 + 2 =", [" 4"])


def test_a_translation_is_scored_as_beam_search_scores_it(translator, adder):
    model, ((source, _),) = byhand.load(translator), dates(1, seed=4)
    (found,) = model.translations(source, beam=2, length_penalty=0)
    assert model.score(source, [found[0].text]) == pytest.approx([found[0].score], abs=1e-4)
    right, wrong = byhand.load(adder).score("12+34", ["46", "47"])
    assert wrong < -1 < right < 0


def test_the_score_command(model, trained, cli, refused):
    command = "score", trained, "Zoë paints the blue", " door", " map"
    result = json.loads(cli(*command, "--json").out)
    assert result["log_probabilities"] == pytest.approx(
        model.score(command[2], command[3:]), abs=1e-4
    )
    assert result["shares"][0] > 0.9 and sum(result["shares"]) == pytest.approx(1)
    assert cli(*command).out.splitlines()[1].endswith('%  " door"')
    assert "empty" in refused(*command, "")
    assert "1 to 16 tokens" in refused(*command, story(5))
