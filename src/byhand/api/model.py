"""A model, ready to use."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sized
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, overload

from byhand.api.blocks import BlockOrFile, checked_block
from byhand.api.opening import open_int8, open_model
from byhand.arrays import Array, Weights
from byhand.data.kinds import Prompt, as_chat
from byhand.engines.loading import chosen_engine, need_torch
from byhand.engines.pool import EnginePool
from byhand.errors import ByhandError
from byhand.generation.activations import Text, Texts, activations, logits
from byhand.generation.beam import Search
from byhand.generation.classify import Classification, classify
from byhand.generation.conversation import ChatCache
from byhand.generation.generate import continuation, continuations
from byhand.generation.options import GenerateOptions
from byhand.generation.predictor import Predictor
from byhand.generation.scoring import scores
from byhand.generation.translate import Translation
from byhand.store import folder as store
from byhand.store.guard import Guard
from byhand.ui.text import note
from byhand.ui.translating import translations

if TYPE_CHECKING:
    from torch import nn

    from byhand.api.classroom import ClassMarks
    from byhand.api.trace import Trace
    from byhand.data.datasets.base import Dataset
    from byhand.data.datasets.results import Results
    from byhand.engines.hooks import Replacement
    from byhand.explain.check.marks import Marks
    from byhand.explain.classroom.worksheets import Worksheets
    from byhand.explain.patching.prompts import Answer
    from byhand.explain.patching.sites import Over
    from byhand.explain.patching.table import PatchTable

PathLike: TypeAlias = str | os.PathLike[str]


def load(
    model: PathLike,
    engine: str | None = None,
    block: BlockOrFile | None = None,
    device: str | None = None,
    precision: str | None = None,
) -> Model:
    """Open a model folder, a built-in (tinyllm, dog or dog-1layer) or a Hugging Face id.

    Without an `engine`, each call uses the one that will finish it first. A model with a
    `block` of your own needs that class again, or its "FILE.py[:CLASS]". With `precision="int8"`,
    matrices are rounded to a byte for each weight, which makes a large model several times quicker.
    """
    name, engine = os.fspath(model), chosen_engine(engine, device, precision)
    opener = open_int8 if precision == "int8" else open_model
    return Model(opener(name, checked_block(block)), name, engine, device)


class Model(Predictor):
    def __init__(
        self,
        saved: store.SavedModel,
        name: str,
        engine: str | None = None,
        device: str | None = None,
    ) -> None:
        self.engine, self.device = engine, device or "cpu"
        layers = saved.config.layers + saved.config.encoder_layers
        super().__init__(saved, EnginePool(saved.weights, layers, note, engine, self.device), name)
        self.chat_cache = ChatCache(saved.weights)
        self.dataset: Dataset | None = None  # of its task, if it has just been trained

    def __repr__(self) -> str:
        return f"<byhand.Model {self.name}: {self.saved.weights.size:,} parameters>"

    @property
    def weights(self) -> Weights:
        """The parameters, by name, as they are stored."""
        return self.saved.weights

    @property
    def context(self) -> int:
        """The most tokens that the model reads at once."""
        return self.config.context

    @property
    def translates(self) -> bool:
        """Whether it has an encoder, which reads a source."""
        return self.config.encoder_layers > 0

    def decode(self, ids: Iterable[int]) -> str:
        return self.tokenizer.decode(ids)

    def logits(
        self,
        ids: Texts,
        source: Texts | None = None,
        replace: Mapping[str, Replacement] | None = None,
    ) -> Array:
        """[tokens, vocabulary]: at each position, a score for every token that might follow.

        It takes a text or its ids. A list of several, equally long, adds a first axis.
        """
        return logits(self, ids, source, replace)

    def activations(
        self,
        text: Texts,
        *patterns: str,
        source: Texts | None = None,
        replace: Mapping[str, Replacement] | None = None,
    ) -> dict[str, Array]:
        """The steps whose names match a pattern, such as "*.head*.weights". See `logits`."""
        return activations(self, text, patterns, source, replace)

    def patch(
        self,
        clean: Text,
        corrupted: Text,
        right: Answer = None,
        wrong: Answer = None,
        over: Over = "heads",
    ) -> PatchTable:
        """logit(right) − logit(wrong) after the corrupted prompt, with one part from the clean one.

        The parts are the outputs of the "heads", those of the "layers"' sublayers, or each layer's
        input at each of the "positions". Prompts are texts or ids, and answers a text or one id.
        An answer that is left out is the model's own, after the clean or the corrupted prompt.
        """
        from byhand.explain.patching.passes import patch
        from byhand.explain.patching.prompts import prompts_of

        prompts = prompts_of(self, clean, corrupted, right, wrong)
        return patch(self, prompts, over)

    @overload
    def generate(self, prompt: Prompt = "", **options: Any) -> str: ...

    @overload
    def generate(self, prompt: Iterable[Prompt], **options: Any) -> list[str]: ...

    def generate(self, prompt: Any = "", **options: Any) -> str | list[str]:
        """The text that follows the prompt. It takes the options of `stream`.

        A list of prompts, or of conversations, is decoded as a batch, and gives a list. Prompt i is
        sampled with the seed plus i.
        """
        prompt = list(prompt) if isinstance(prompt, Iterator) else prompt
        prompts = list(prompt) if _is_batch(prompt) else [prompt]
        texts = [""] * len(prompts)
        for piece in continuations(self, prompts, GenerateOptions.of(options)):
            texts[piece.prompt] += piece.text
        return texts if _is_batch(prompt) else texts[0]

    def stream(self, prompt: Prompt = "", **options: Any) -> Iterator[str]:
        """The text that follows the prompt, in pieces, as it is made.

        The options are the flags of `byhand generate`. With `chat`, a `system` message or a list of
        messages, it is the assistant's reply. A model of a task gives its answer in one piece.
        """
        if _is_batch(prompt):
            raise ByhandError("stream takes one prompt or conversation. For a list, use generate.")
        return continuation(self, prompt, GenerateOptions.of(options))

    def score(
        self,
        prompt: Prompt,
        continuations: Iterable[str],
        chat: bool = False,
        system: str | None = None,
    ) -> list[float]:
        """Each continuation's log probability after the prompt: the sum over its tokens, in nats.

        In a chat, they are replies. For a translator, they are whole translations of the prompt.
        """
        texts = [continuations] if isinstance(continuations, str) else list(continuations)
        if not all(isinstance(text, str) for text in texts):
            raise ByhandError('score takes a list of texts, such as [" yes", " no"].')
        return scores(self, as_chat(prompt, chat, system), texts)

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

    @overload
    def classify(self, texts: str) -> Classification: ...  # type: ignore[overload-overlap]

    @overload
    def classify(self, texts: Iterable[str]) -> list[Classification]: ...

    def classify(self, texts: str | Iterable[str]) -> Classification | list[Classification]:
        """The most probable label for a text, or for each of several, and all probabilities."""
        if isinstance(texts, str):
            return classify(self, [texts], note)[0]
        return classify(self, list(texts), note)

    def evaluate(self, *data: PathLike, **options: Any) -> Results:
        """The loss on some data or, without any, on the run's validation set.

        A translator also gets BLEU and chrF. The options are the flags of `byhand eval`.
        """
        from byhand.api.evaluation import evaluate

        return evaluate(self, data, options, self.dataset)

    def explain(
        self,
        text: Prompt | None = None,
        target: str | None = None,
        *,
        backward: bool = False,
        seed: int | None = None,
        optimizer: Literal["sgd", "adam"] = "sgd",
        lr: float | None = None,
        beam: int = Search.beam,
        replace: Mapping[str, Replacement] | None = None,
    ) -> Trace:
        """Every number that the model computes for a text, or for a chat model's conversation.

        `target` is the right translation, continuation or reply. `backward` goes on to the
        gradients and one update. `seed` replaces the weights by new ones with two decimals.
        With no target, a translator works through its own translation, found with the `beam`.
        `replace` maps step names to numbers, arrays or functions that stand in for their values.
        """
        from byhand.api.trace import Trace
        from byhand.explain.request import Setup, record_of

        self.require_exact("explain")
        setup = Setup(text, target, backward, seed, optimizer, lr, beam)
        return Trace(record_of(self, setup, replace), self.saved.inputs)

    def lesson(self, topic: str, *texts: str, **options: Any) -> Trace:
        """Work through bpe, nearest, sampling, kv-cache, batch, adam, muon or checkpoints.

        The options are the flags of `byhand lesson TOPIC`. `against` takes models or their names.
        """
        from byhand.api.lesson import lesson

        def open_other(other: Model | PathLike) -> Predictor:
            model = other if isinstance(other, Model) else load(other, block=self.saved.block)
            model.require_exact("lesson")
            return model

        self.require_exact("lesson")
        return lesson(self, topic, texts, options, open_other)

    def check(self, answers: PathLike | Mapping[str, Any], **setup: Any) -> Marks:
        """Mark a person's own working. It takes the arguments of `explain`."""
        from byhand.explain.check.marks import check

        self.require_exact("check")
        return check(self, answers, setup)

    def check_class(self, *sheets: PathLike, **setup: Any) -> ClassMarks:
        """Mark several sheets, or folders of them. A bad file does not stop the others."""
        from byhand.api.classroom import class_marks

        self.require_exact("check")
        return class_marks(self, sheets, setup)

    def worksheet(
        self, students: int | PathLike | Iterable[str], out: PathLike, **options: Any
    ) -> Worksheets:
        """A sheet and a key for each student of a count, a roster file or a list of names.

        The options are `text` and the flags of `byhand worksheet`.
        """
        from byhand.api.classroom import worksheet

        self.require_exact("worksheet")
        return worksheet(self, students, out, options)

    def to_torch(self) -> nn.Module:
        """A copy of the model that maps token ids to logits, with PyTorch's parameters."""
        self.require_exact("to_torch")
        need_torch("to_torch")
        from byhand.api.torch_module import TorchTransformer

        return TorchTransformer(self.transformer, self.weights).to(self.device)

    def export(
        self,
        out: PathLike,
        format: str | None = None,
        overwrite: bool = False,
        precision: str | None = None,
    ) -> None:
        """Write a folder for `transformers` ("hf") or PEFT ("peft"), or a "gguf" file."""
        from byhand.store.export import export

        self.require_exact("export")
        path = Path(out).expanduser()
        format = format or ("gguf" if path.suffix == ".gguf" else "hf")
        export(self.saved, path, format, overwrite, precision)

    def info(self) -> dict[str, object]:
        """The architecture, the parameters and how the model was trained, as JSON's types."""
        return {
            "name": self.name,
            "parameters": self.saved.weights.size,
            "architecture": asdict(self.config),
            "tokenizer": {"kind": self.tokenizer.kind, **self.tokenizer.framing.to_json()},
            "task": self.saved.task and asdict(self.saved.task),
            "shapes": {name: list(array.shape) for name, array in self.saved.weights.items()},
            "training": self.saved.training.to_json() if self.saved.training else {},
        }

    def save(self, out: PathLike, overwrite: bool = False) -> None:
        """Write a whole copy, without the run's paths, or its snapshots, which quote its data."""
        self.require_exact("save")
        record = self.saved.training and self.saved.training.without_paths()
        copy = dataclasses.replace(self.saved.merged(), training=record, snapshots=[])
        # The copy is written from memory, so it may replace the folder that it came from.
        guard = Guard(dataclasses.replace(self.saved, origin=None).inputs)
        with guard.model_folder(Path(out).expanduser(), overwrite) as folder:
            store.save(folder, copy)


def _is_batch(prompt: object) -> bool:
    """Several prompts, rather than one text or the messages of one conversation."""
    if isinstance(prompt, str | bytes | Mapping) or not isinstance(prompt, Collection):
        return False
    return not any(isinstance(item, Mapping) for item in prompt)
