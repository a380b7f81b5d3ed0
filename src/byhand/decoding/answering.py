"""Put a task's prompts to a model, in people's spelling, and read its likeliest answers."""

from collections import Counter
from collections.abc import Sequence

from byhand.arrays import Tokens
from byhand.decoding.beam import Search
from byhand.engines.workers import Workers
from byhand.model.transformer import Transformer
from byhand.ops import Ops
from byhand.store.folder import Bundle

AT_ONCE = 500


def prompt_ids(bundle: Bundle, prompts: Sequence[str], unknown: Counter[str]) -> list[list[int]]:
    assert bundle.task is not None
    spelt = list(map(bundle.task.spell, prompts))
    if bundle.config.encoder_layers:
        return bundle.sources(spelt, unknown)
    return [[bundle.tokenizer.start, *ids] for ids in bundle.tokenizer.encode_all(spelt, unknown)]


def answers(
    model: Transformer,
    bundle: Bundle,
    engines: Sequence[Ops],
    workers: Workers,
    prompts: Sequence[str],
) -> list[str]:
    """A prompt that does not fit the context gets an empty answer."""
    assert bundle.task is not None
    task, tokenizer, found = bundle.task, bundle.tokenizer, [""] * len(prompts)
    ids = prompt_ids(bundle, prompts, Counter())
    fitting = [n for n in range(len(ids)) if len(ids[n]) <= model.config.context]
    batches = iter([fitting[first : first + AT_ONCE] for first in range(0, len(fitting), AT_ONCE)])

    def work(worker: int) -> None:
        for batch in batches:
            packed = Tokens.pack(ids[n] for n in batch)
            results = Search(beam=1).run(
                model, engines[worker], packed, tokenizer.start, tokenizer.end
            )
            texts = tokenizer.backend.decode_batch([best.ids for (best,) in results])
            for number, text in zip(batch, texts, strict=True):
                found[number] = task.read_answer(text)

    workers.run(work)
    return found
