import numpy as np
import pytest

import byhand
from byhand.generation.beam import Search
from byhand.generation.choices import sampled, translated
from byhand.generation.options import GenerateOptions


def softmax(logits):
    exponentials = np.exp(logits.astype(float) - logits.max())
    return exponentials / exponentials.sum()


@pytest.mark.parametrize(
    ("prompt", "options"),
    [("Zoë", {}), ("The ", {"top_k": 3}), ("", {"temperature": 3, "top_k": 5, "top_p": 0.6})],
)
def test_the_choices_are_those_of_generate_and_each_holds_its_draw(trained, prompt, options):
    model, options = byhand.load(trained), {"seed": 4, "max_tokens": 30, **options}
    choices = list(sampled(model, prompt, GenerateOptions(**options)))
    assert "".join(x.text for x in choices) == model.generate(prompt, **options)
    numbers = np.random.default_rng(4).random(len(choices))
    for choice, number in zip(choices, numbers, strict=True):
        logits = model.logits(choice.context)[-1]
        (chosen,) = [x for x in choice.candidates if x.id == choice.id]
        assert chosen.start <= choice.number == number < chosen.start + chosen.final
        assert chosen.probability == pytest.approx(softmax(logits)[choice.id], abs=1e-4)
        assert choice.candidates[0].id == logits.argmax()


def test_a_candidate_says_which_rule_cut_it(trained):
    model = byhand.load(trained)
    options = GenerateOptions(temperature=3, top_k=5, top_p=0.6, max_tokens=12, seed=1)
    for choice in sampled(model, "Zoë", options):
        tempered = np.sort(softmax(model.logits(choice.context)[-1] / 3))[::-1]
        kept = 1 + int((tempered[:5].cumsum() < 0.6 * tempered[:5].sum()).sum())
        cuts = [None] * kept + ["top-p"] * (5 - kept) + ["top-k"] * 3
        assert ([x.cut_by for x in choice.candidates], choice.kept) == (cuts, kept)
        assert [x.tempered for x in choice.candidates] == pytest.approx(tempered[:8], abs=1e-4)
        finals = tempered[:kept] / tempered[:kept].sum()
        assert [x.final for x in choice.candidates[:kept]] == pytest.approx(finals, abs=1e-4)


def test_the_penalty_and_min_p_are_shown(trained):
    model = byhand.load(trained)
    options = GenerateOptions(
        temperature=2, min_p=0.3, repetition_penalty=1.5, max_tokens=8, seed=1
    )
    cuts = set()
    for choice in sampled(model, "The cook", options):
        logits, seen = model.logits(choice.context)[-1], choice.context
        logits[seen] = np.minimum(logits[seen] / 1.5, logits[seen] * 1.5)
        tempered = softmax(logits / 2)
        for x in choice.candidates:
            assert (x.penalised, x.tempered) == pytest.approx(
                (logits[x.id], tempered[x.id]), abs=1e-3
            )
            assert x.cut_by == ("min-p" if tempered[x.id] < 0.3 * tempered.max() else None)
            cuts.add(x.cut_by)
    assert cuts == {"min-p", None}


@pytest.mark.parametrize("beam", [1, 4])
def test_the_search_is_that_of_translate(translator, beam):
    model, line = byhand.load(translator), "3 May 1999"
    (search,) = translated(model, line, Search(beam))
    assert [x.text for x in search.found] == [x.text for x in next(model.translations(line, beam))]
    total = 0.0
    for n, choice in enumerate(search.choices):
        total += np.log(next(x.probability for x in choice.candidates if x.id == choice.id))
        ids = [x.id for x in search.choices[: n + 1]]
        (partial,) = [x for x in search.beams[n] if x.ids == ids]
        assert partial.log_probability == pytest.approx(total, abs=1e-3)
