from random import Random

import pytest
from cases import seeds
from hypothesis import given, settings
from hypothesis import strategies as st

from byhand.arrays import IGNORED
from byhand.data.datasets.task import TaskDataset
from byhand.data.tasks import examples
from byhand.data.tasks.rules import FROM_PYTHON, KINDS, Arithmetic
from byhand.options import TrainOptions

FORMATS = ["plain", "reversed", "padded", "padded-reversed"]
ORACLES = {
    "addition": eval,
    "subtraction": eval,
    "multiplication": eval,
    "modular": lambda text: eval(text) % 23,
    "copy": str,
    "reverse": lambda text: "".join(reversed(text)),
    "sort": lambda text: "".join(sorted(text)),
}


@pytest.mark.parametrize("name", ORACLES)
@settings(max_examples=4)
@given(seeds, st.sampled_from([2, 4]))
def test_answers_are_right_and_no_prompt_is_on_both_sides(name, seed, size):
    task = KINDS[name](name, 23 if name == "modular" else size)
    seen, unseen = examples.of_rule(task, 300, None, seed)
    everything = [*seen, *unseen]
    assert len(seen) == 300
    assert len({task.spell(prompt) for prompt, _ in everything}) == len(everything) > 500
    assert all(answer == str(ORACLES[name](prompt[:-1])) for prompt, answer in everything)
    assert examples.of_rule(task, 300, None, seed) == (seen, unseen)


@given(st.sampled_from(list(Arithmetic.SIGNS)), st.sampled_from(FORMATS), seeds)
def test_an_answer_reads_back_in_every_format(name, form, seed):
    task = Arithmetic(name, 3, form)
    answer = task.solve(task.draw(Random(seed)))
    assert task.read_answer(task.spell_answer(answer)) == answer


def test_spelling_and_carries():
    spelt = [
        (x.spell(" 12 + 345"), x.spell_answer("357"))
        for x in (Arithmetic("addition", 3, form) for form in FORMATS)
    ]
    assert spelt == [
        ("12+345=", "357"),
        ("12+345=", "753"),
        ("012+345=", "0357"),
        ("012+345=", "7530"),
    ]
    carries = [
        Arithmetic("addition", 3).facets(x)["carries"]
        for x in ("12+345", "999+1", "55+65", "505+5")
    ]
    assert carries == [0, 3, 2, 1]
    assert Arithmetic("subtraction", 3).facets("1-100")["borrows"] == 2


def test_unseen_sums_include_short_operands_and_longer_ones_are_longer():
    task = Arithmetic("addition", 3)
    _, unseen = examples.of_rule(task, None, None, 0)
    lengths = {tuple(map(len, x[:-1].split("+"))) for x, _ in unseen}
    assert len(lengths) == 9
    assert {max(map(len, x[:-1].split("+"))) for x, _ in examples.longer_ones(task)} == {4}


@pytest.mark.parametrize("encoder", [False, True])
def test_only_answers_are_scored_and_a_pass_takes_each_example_once(encoder):
    pairs = [(f"{n}+1=", str(n + 1)) for n in range(5, 16)]
    options = TrainOptions(task=FROM_PYTHON, examples=10, encoder_layers=int(encoder))
    dataset = TaskDataset(options, pairs, print)
    dataset.encode(tokenizer := dataset.new_tokenizer(options), seed=0)
    stream = dataset.batches(8, 5, 0)
    labels = [
        id for _ in range(2) for part in stream.take(2) for id in part.labels if id != IGNORED
    ]
    answers = "".join(map(tokenizer.label, labels)).split("<eos>")[:-1]
    assert sorted(answers) == sorted(answer for _, answer in dataset.seen)
