"""From two prompts and two answers, as texts or ids, to the tokens that patching compares."""

from dataclasses import dataclass
from numbers import Integral
from typing import TypeAlias

import numpy as np

from byhand.data.kinds import AnswerKind
from byhand.errors import ByhandError
from byhand.explain.trace.passes import visible
from byhand.generation.activations import Text, ids_of, logits
from byhand.generation.predictor import Predictor

Answer: TypeAlias = str | int | None  # a text, a token's id, or else the model's own choice


@dataclass(frozen=True)
class Prompts:
    clean: list[int]  # for a translator, these two are the source sentences
    corrupted: list[int]
    translation: list[int] | None  # as far as the two answers agree
    right: int
    wrong: int

    @property
    def first_difference(self) -> int:
        """The position, or the length if there is none."""
        return _common_length(self.clean, self.corrupted)


def prompts_of(
    model: Predictor, clean: Text, corrupted: Text, right: Answer, wrong: Answer
) -> Prompts:
    """Tokens with which both answers begin are read too, and the next two are compared."""
    model.require("decode")
    kind, has_encoder = model.kind, model.config.encoder_layers > 0
    right, wrong = (None if x == "" else x for x in (right, wrong))
    texts = [x for x in (right, wrong) if isinstance(x, str)]
    (first, endings), (second, _) = (_read(model, x, texts) for x in (clean, corrupted))
    if len(first) != len(second):
        shown = (" ".join(labels_of(model, ids))[:300] for ids in (first, second))
        raise ByhandError(
            "Patching needs prompts of equal length, but the clean one has {:,} tokens and the "
            "corrupted one {:,}:\n  {}\n  {}".format(len(first), len(second), *shown)
        )
    answers = [endings.pop(0) if isinstance(x, str) else _token(model, x) for x in (right, wrong)]
    for which, ids in enumerate((first, second)):
        answers[which] = answers[which] or [_prediction(model, ids, answers[1 - which][:1])]
    shared = _common_length(*answers)
    if shared == min(map(len, answers)):
        raise ByhandError("The right and the wrong answer must differ in a token that both have.")
    for answer, ids in zip((right, wrong), answers, strict=True):
        if len(ids) > shared + 1 and not isinstance(kind, AnswerKind):
            tokens = " ".join(labels_of(model, ids[:20], is_prompt=False))
            start = "".join(map(model.tokenizer.decoder_after(first), ids[: shared + 1]))
            raise ByhandError(
                f"{answer!r:.60} is {len(ids):,} tokens: {tokens}. Patching compares one token "
                f"with another, so give only {start!r:.60}."
            )
    beginning, translation = answers[0][:shared], None
    if has_encoder:
        translation = [model.tokenizer.start, *beginning]
    else:
        first, second = first + beginning, second + beginning
    for ids in (first, translation or first):
        kind.packed(ids)  # refuses what is longer than the context
    return Prompts(first, second, translation, answers[0][shared], answers[1][shared])


def labels_of(model: Predictor, ids: list[int], is_prompt: bool = True) -> list[str]:
    label = model.kind.prompt_tokenizer.label if is_prompt else model.kind.answer_label
    return [visible(label(id)) for id in ids]


def _read(model: Predictor, prompt: Text, answers: list[str]) -> tuple[list[int], list[list[int]]]:
    """The prompt's ids, as `score` reads it, and each answer's."""
    kind = model.kind
    if isinstance(prompt, str):
        return kind.start(prompt).prompt, kind.targets(prompt, answers)
    return ids_of(model, prompt, model.config.encoder_layers > 0), kind.targets("", answers)


def _prediction(model: Predictor, prompt: list[int], taken: list[int]) -> int:
    """The most probable next token, or label, that is not the other answer."""
    text, source = prompt, None
    if model.config.encoder_layers:
        text, source = [model.tokenizer.start], prompt
    scores = model.kind.among_answers(logits(model, text, source, None)[-1])
    scores[taken] = -np.inf
    return int(scores.argmax())


def _token(model: Predictor, id: object) -> list[int]:
    if id is None:
        return []
    if not isinstance(id, Integral):
        raise ByhandError(f"An answer is a text or one token's id, and not {id!r:.60}.")
    return model.tokenizer.checked([int(id)])


def _common_length(one: list[int], other: list[int]) -> int:
    differences = (n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))
