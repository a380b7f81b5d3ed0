"""The tokens whose embeddings are nearest to a word's, or to a sum of words: an analogy."""

from typing import Any

import numpy as np

from byhand.data.tokenizer import Tokenizer
from byhand.engines.plain.updates import Stage, unnamed
from byhand.errors import ByhandError
from byhand.explain.lessons.notes import Notes, tokens, words
from byhand.explain.lessons.options import NearestOptions
from byhand.explain.trace.passes import vocabulary_axis
from byhand.explain.trace.step import Lesson
from byhand.explain.trace.weights import row_blocks
from byhand.generation.sampling import largest

SIGNS = {"+": 1, "-": -1, "−": -1}
MOST_WORDS = 20

STAGES = {
    "dot": "The dot product of each embedding with the query. It is large if they point the same "
    "way, but also if they are simply long.",
    "length": "The length of each embedding, by Pythagoras.",
    "cosine": "Dividing by both lengths leaves the cosine of the angle between them: 1 for the "
    "same direction, 0 at right angles, and −1 for opposites. This is cosine similarity.",
}


def length(rows: Any) -> Any:
    return np.sqrt((rows**2).sum(1, keepdims=True))


def cosines(rows: Any, query: Any, query_length: Any, stage: Stage = unnamed) -> Any:
    """A row of zeros has no direction, and gets 0."""
    dot, lengths = stage("dot", rows @ query.T), stage("length", length(rows))
    both = lengths * query_length
    return stage("cosine", dot / (both if both.all() else np.maximum(both, 1e-30)))


def work_out(notes: Notes, options: NearestOptions) -> Lesson:
    text = options.text
    if text is None:  # the second word of the model's own example
        text = "".join((notes.model.saved.examples.text or "").split()[:2][-1:])
    terms = _terms(text)
    name, tokenizer = _side(notes, [word for _, word in terms])
    table, labels = notes.model.saved.weights[name], vocabulary_axis(tokenizer).labels
    spelt = [(sign, _ids(tokenizer, word)) for sign, word in terms]
    own = [id for _, ids in spelt for id in ids]

    notes.begin("query", "The query")
    rows = tokens([labels[id] for id in own])
    about = f"Each token's row of {name}. Training makes tokens that are used alike point alike."
    embeddings = notes.write("embeddings", table[own], about, rows)
    query = embeddings
    if len(own) > 1:
        shares = [[sign / len(ids) for sign, ids in spelt for _ in ids]]
        about = "1 for a word that is added, and −1 for one that is taken away."
        if len(own) > len(terms):
            about += " A word of several tokens counts as their mean."
        signs = notes.write("signs", shares, about, None, rows)
        about = "The sum of the words' embeddings, each with its sign."
        query = notes.write("vector", signs @ embeddings, about)
    size = notes.write("length", length(query), "The query's length.", None, words("length"))
    if not size.all():
        raise ByhandError(f"{text!r} comes to 0, which has no direction.")

    numbers = np.asarray(query), np.asarray(size)
    blocks = (table[block].astype(float) for block in row_blocks(*table.shape))
    scores = np.vstack([cosines(x, *numbers) for x in blocks]).ravel()
    scores[own] = -np.inf
    if not (others := len(scores) - len(set(own))):
        raise ByhandError("The vocabulary has no other token to compare with.")
    best = largest(scores, min(options.count, others))

    notes.begin("nearest", "The nearest tokens")
    rows = tokens([labels[id] for id in best])
    about = f"Of the {others:,} other tokens, the {len(best)} with the largest cosines."
    found = notes.write("embeddings", table[best], about, rows)

    def stage(label: str, value: Any) -> Any:
        return notes.write(label, value, STAGES[label], rows, words(label))

    cosines(found, query, size, stage)
    idea = (
        "An embedding is an arrow, and near tokens point in nearly the same direction. The query's "
        "own tokens are left out, since they would usually win."
    )
    if len(terms) > 1:
        idea += " In an analogy, a − b + c asks what is to c as a is to b."
    return Lesson("nearest tokens", [f"Query: {text!r}", idea])


def _terms(text: str) -> list[tuple[int, str]]:
    """Words and signs take turns, so a word may itself be + or -."""
    parts = text.split()
    if not (len(parts) % 2 and len(parts) < 2 * MOST_WORDS and set(parts[1::2]) <= SIGNS.keys()):
        raise ByhandError(
            f"Give a word, or up to {MOST_WORDS} with + or - and spaces between them, such as "
            '"dog - bark + meow".'
        )
    return list(zip([1, *map(SIGNS.__getitem__, parts[1::2])], parts[::2], strict=True))


def _side(notes: Notes, wanted: list[str]) -> tuple[str, Tokenizer]:
    """The embedding table and its tokenizer. Of a translator's two, the one that has the words."""
    saved = notes.model.saved
    if "embedding.weight" not in saved.weights:
        raise ByhandError(f"{notes.model.name} has no embeddings.")
    if saved.source_tokenizer and not all(word in saved.tokenizer.ids for word in wanted):
        return "source_embedding.weight", saved.source_tokenizer
    return "embedding.weight", saved.tokenizer


def _ids(tokenizer: Tokenizer, word: str) -> list[int]:
    """In running text a word follows a space, and a byte-pair token holds that space."""
    if word in tokenizer.special:
        return [tokenizer.ids[word]]
    ids = tokenizer.encode(word)
    if tokenizer.kind == "bpe" and not tokenizer.begins_with_space[ids[0]]:
        spaced = tokenizer.encode(f" {word}")
        ids = spaced if tokenizer.label(spaced[0]).strip() else ids
    if not ids:
        raise ByhandError(f"The model reads no token in {word!r}.")
    return ids
