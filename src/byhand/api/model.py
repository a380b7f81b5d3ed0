"""A model, ready to use."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np

from byhand import builtin
from byhand.api import evaluation
from byhand.api.translating import translations
from byhand.arrays import Array, Tokens
from byhand.builtin.example import Example
from byhand.data.tokenizer import clean
from byhand.decoding.beam import Search
from byhand.decoding.generate import Window, generate, until
from byhand.decoding.sampling import Sampling
from byhand.decoding.translate import Translation
from byhand.engines.loading import load_engine, quickest_engine
from byhand.engines.plain import Plain
from byhand.errors import ByhandError, suggestion
from byhand.model.transformer import Transformer
from byhand.schema import build
from byhand.store import folder as store
from byhand.store.claim import claim
from byhand.terminal.text import note

if TYPE_CHECKING:
    from byhand.api.checking import Marks
    from byhand.api.trace import Trace

PathLike: TypeAlias = str | os.PathLike[str]


def load(model: PathLike, engine: str | None = None) -> Model:
    """Open a model folder, or a built-in: tinyllm, dog or dog-1layer.

    Without an `engine`, each call uses the one that will finish it first.
    """
    name = os.fspath(model)
    if builtin.is_builtin(name):
        return Model(builtin.BUILTINS[name].bundle(), name, engine)
    folder = Path(name).expanduser()
    if not folder.exists():
        raise ByhandError(
            f"{name} is not a model folder, or one of the built-ins {', '.join(builtin.BUILTINS)}."
            + suggestion(name, builtin.BUILTINS)
        )
    return Model(store.load(folder), name, engine)


class Model:
    def __init__(self, bundle: store.Bundle, name: str, engine: str | None = None) -> None:
        self.bundle, self.name, self.engine = bundle, name, engine
        self.config, self.weights, self.tokenizer = bundle.config, bundle.weights, bundle.tokenizer
        self.transformer = Transformer(bundle.config)

    def __repr__(self) -> str:
        return f"<byhand.Model {self.name}: {self.weights.flat.size:,} parameters>"

    @property
    def context(self) -> int:
        """The most tokens that the model reads at once."""
        return self.config.context

    @property
    def translates(self) -> bool:
        return self.config.encoder_layers > 0

    def encode(self, text: str) -> list[int]:
        """The ids that the model reads for a text. Examples begin with the start token."""
        return [self.tokenizer.start] * self.tokenizer.lines + self.tokenizer.encode(text)

    def decode(self, ids: Iterable[int]) -> str:
        return self.tokenizer.decode(ids)

    def logits(self, ids: Iterable[int], source: str | None = None) -> Array:
        """[len(ids), vocabulary]: at each position, a score for every token that might follow."""
        tokens = self.packed(self.tokenizer.checked(ids))
        if self.translates != (source is not None):
            raise ByhandError("Give the source sentence for a translator, and only for one.")
        ops = self.ops(tokens=len(tokens.ids))
        memory = self.transformer.encode(ops, None if source is None else self.source(source))
        return ops.array(self.transformer.logits(ops, tokens, memory)).copy()

    def generate(self, prompt: str = "", **options: Any) -> str:
        """The text that follows the prompt. It takes the options of `stream`."""
        return "".join(self.stream(prompt, **options))

    def stream(
        self,
        prompt: str = "",
        *,
        max_tokens: int = 256,
        temperature: float = Sampling.temperature,
        top_k: int | None = None,
        top_p: float | None = None,
        stop: str | Sequence[str] = (),
        seed: int | None = None,
    ) -> Iterator[str]:
        """The text that follows the prompt, in pieces, as it is made."""
        if self.translates:
            raise ByhandError(f"{self.name} is a translator. Use translate.")
        stops = [stop] if isinstance(stop, str) else list(stop)
        if max_tokens < 0 or (seed or 0) < 0 or "" in stops:
            raise ByhandError("--max-tokens and --seed cannot be negative, nor --stop empty.")
        sampling, ids = Sampling(temperature, top_k, top_p), self.encode(prompt)
        window = Window(self.transformer, self.ops(tokens=2 * max_tokens, passes=max_tokens))
        random = np.random.default_rng(seed)
        return until(generate(window, self.tokenizer, ids, sampling, random, max_tokens), stops)

    @overload
    def translate(self, sentences: str, beam: int = ..., length_penalty: float = ...) -> str: ...  # type: ignore[overload-overlap]

    @overload
    def translate(
        self, sentences: Iterable[str], beam: int = ..., length_penalty: float = ...
    ) -> list[str]: ...

    def translate(
        self,
        sentences: str | Iterable[str],
        beam: int = Search.beam,
        length_penalty: float = Search.length_penalty,
    ) -> str | list[str]:
        """The best translation of a sentence, or of each of several. A beam of 1 is greedy."""
        if isinstance(sentences, str):
            return "\n".join(self.translate(sentences.split("\n"), beam, length_penalty))
        return [best.text for best, *_ in self.translations(sentences, beam, length_penalty)]

    def translations(
        self,
        sentences: Iterable[str],
        beam: int = Search.beam,
        length_penalty: float = Search.length_penalty,
    ) -> Iterator[list[Translation]]:
        """For each sentence in turn, all that the beam found, with scores, the best first."""
        sentences = [sentences] if isinstance(sentences, str) else sentences
        total = len(sentences) if isinstance(sentences, Sized) else None
        return translations(self, sentences, Search(beam, length_penalty), total)

    def evaluate(self, *data: PathLike, **options: Any) -> dict[str, Any]:
        """The loss on some text or, without any, on the text that training held back.

        A translator also gets BLEU and chrF. The options are the flags of `byhand eval`.
        """
        given = {name: os.fspath(x) if isinstance(x, Path) else x for name, x in options.items()}
        chosen = build(evaluation.Options, {k: x for k, x in given.items() if x is not None})
        return evaluation.evaluate(self, [os.fspath(item) for item in data], chosen)

    def explain(
        self,
        text: str | None = None,
        target: str | None = None,
        *,
        backward: bool = False,
        seed: int | None = None,
        optimizer: str = "sgd",
        lr: float | None = None,
        beam: int = Search.beam,
    ) -> Trace:
        """Every number that the model computes for a text.

        `target` is the right translation, or the right continuation. `backward` goes on to the
        gradients and one update. `seed` replaces the weights by new ones with two decimals.
        With no target, a translator works through its own translation, found with the `beam`.
        """
        from byhand.api.explaining import Setup, record_of
        from byhand.api.trace import Trace

        return Trace(record_of(self, Setup(text, target, backward, seed, optimizer, lr, beam)))

    def check(self, answers: PathLike | Mapping[str, Any], **setup: Any) -> Marks:
        """Mark a person's own working. It takes the arguments of `explain`."""
        from byhand.api.checking import check

        return check(self, answers, setup)

    @property
    def example(self) -> Example | None:
        """The built-in that this model is, or was trained as."""
        data = self.bundle.training.get("data")
        return builtin.BUILTINS.get(
            str(data.get("digest")) if isinstance(data, dict) else self.name
        )

    def info(self) -> dict[str, Any]:
        """The architecture, the parameters and how the model was trained, as JSON's types."""
        return {
            "name": self.name,
            "parameters": self.weights.flat.size,
            "architecture": asdict(self.config),
            "tokenizer": {"kind": self.tokenizer.kind, **self.tokenizer.framing},
            "shapes": {name: list(array.shape) for name, array in self.weights.items()},
            "training": self.bundle.training,
        }

    def save(self, out: PathLike, overwrite: bool = False) -> None:
        folder = Path(out).expanduser()
        with claim(folder, overwrite):
            store.save(folder, self.bundle)

    def source(self, sentence: str) -> Tokens:
        (self.bundle.source_tokenizer or self.tokenizer).encode(sentence)  # refuses unknown words
        return self.packed(self.bundle.sources([clean(sentence).strip()], Counter())[0])

    def packed(self, ids: list[int]) -> Tokens:
        if not 0 < len(ids) <= self.context:
            raise ByhandError(
                f"The model reads 1 to {self.context} tokens at once, not {len(ids):,}."
            )
        return Tokens.pack([ids])

    def ops(self, tokens: int = 0, passes: int = 1) -> Plain:
        """An engine for a job of so many tokens, read in so many passes through the model."""
        size, layers = self.weights.flat.size, self.config.layers + self.config.encoder_layers
        on_plain = tokens * size / 20e9 + passes * layers * 100e-6  # rough seconds
        name = self.engine or ("plain" if size < 10_000 else quickest_engine(on_plain))
        engine, _ = load_engine(name, note)
        exact = name == "plain" or self.weights.flat.dtype == np.float32
        return engine(self.weights if exact else self.weights.copy(np.float32))
