"""A model file's vocabulary table, to a tokenizer and back."""

import json
from dataclasses import dataclass

from byhand.data import vocabulary
from byhand.data.closed_vocabulary import ClosedVocabulary, SplitRule
from byhand.data.tokenizer import PAD, SPECIAL, UNKNOWN, Framing, Tokenizer
from byhand.errors import suggestion
from byhand.settings import parse
from byhand.store.model_file.document import Entry, Table, parsed, table_from

CHUNK = 10_000  # characters of a tokenizer's JSON in one cell, which holds 32,767 at most


@dataclass(frozen=True, kw_only=True)
class Rules:
    """How a text becomes the listed tokens."""

    split: SplitRule = "spaces"
    lowercase: bool = False
    punctuation: bool = True
    lines: bool = True
    by_sentence: bool | None = None


def tokenizer_of(table: Table) -> Tokenizer:
    if "tokenizer" in table:
        return _from_json(table)
    rules = parsed(Rules, table, besides=("tokens", "start", "end"))
    if "tokens" not in table:
        next(iter(table.values())).refuse("A vocabulary needs its tokens.")
    tokens = _tokens(table["tokens"], rules)
    framing = {key: table[key].text() if key in table else None for key in ("start", "end")}
    for key, token in framing.items():
        if token is not None and token not in tokens:
            table[key].refuse(f"{token!r} is not among the tokens.{suggestion(token, tokens)}")
    closed = _vocabulary(tokens, rules, framing["start"], framing["end"])
    for token in closed.ordinary_ids:
        read = closed.normalized(token)
        if read != token and token != UNKNOWN:
            table["tokens"].refuse(
                f"No text gives {token!r}: with lowercase and punctuation as they are set, it is "
                f"read as {read!r}."
            )
    return listed(tokens, rules, framing["start"], framing["end"])


def listed(tokens: list[str], rules: Rules, start: str | None, end: str | None) -> Tokenizer:
    framing = Framing(
        lines=rules.lines, start=start, end=end, by_sentence=rules.by_sentence, grows=True
    )
    return Tokenizer(_vocabulary(tokens, rules, start, end), framing)


def _vocabulary(
    tokens: list[str], rules: Rules, start: str | None, end: str | None
) -> ClosedVocabulary:
    """In running text, `start` is an ordinary token, such as a line break."""
    special = frozenset(tokens) & {*SPECIAL, start if rules.lines else PAD, end}
    return ClosedVocabulary(tuple(tokens), special, rules.split, rules.lowercase, rules.punctuation)


def _tokens(entry: Entry, rules: Rules) -> list[str]:
    tokens: dict[str, None] = {}
    for cell in (cells := entry.cells()):
        text = entry.text(*cell)
        # One string may hold them all, with spaces between.
        words = text.split() if len(cells) == 1 else [text]
        for token in words:
            if rules.split == "characters":
                is_whole = len(token) == 1 or (token[:1], token[-1:]) == ("<", ">")
            else:
                is_whole = token.split() == [token] or token == "\n"
            if not is_whole or "\0" in token:
                entry.refuse(f"{token!r} is not one token, when split is {rules.split}.", *cell)
            if token in tokens:
                entry.refuse(f"The token {token!r} is listed twice.", *cell)
            tokens[token] = None
    if not tokens:
        entry.refuse("A vocabulary needs its tokens.")
    return list(tokens)


def _from_json(table: Table) -> Tokenizer:
    entry = table["tokenizer"]
    if len(table) > 1:
        entry.refuse("tokenizer is the whole vocabulary, so no other key can stand beside it.")
    try:
        whole = json.loads("".join(str(row[0]) for row in entry.rows))
        found = vocabulary.from_json(json.dumps(whole["backend"]))
        return Tokenizer(found, parse(Framing, whole["framing"])).checked_against(len(found.ids))
    except Exception as error:  # tokenizers raises no narrower kind
        entry.refuse(f"The tokenizer is damaged ({error}). Write it again with byhand new.")


def table_of(tokenizer: Tokenizer) -> Table:
    """A list of tokens, if that gives the same tokenizer. If not, as with byte pairs, its JSON."""
    closed, framing = tokenizer.vocabulary, tokenizer.framing
    if isinstance(closed, ClosedVocabulary) and not (framing.pretrained or framing.chat):
        tokens = list(closed.tokens)
        start, end = (x if x in closed.ids else None for x in (framing.start, framing.end))
        rules = Rules(
            split=closed.split,
            lowercase=closed.lowercase,
            punctuation=closed.punctuation,
            lines=framing.lines,
            by_sentence=framing.by_sentence,
        )
        if _vocabulary(tokens, rules, start, end) == closed:
            changed = {key: x for key, x in vars(rules).items() if x != getattr(Rules, key)}
            settings = table_from({"start": start, "end": end, **changed})
            return settings | {"tokens": Entry([[token] for token in tokens])}
    whole = {"framing": framing.to_json(), "backend": json.loads(closed.to_json())}
    text = json.dumps(whole, separators=(",", ":"))
    return {"tokenizer": Entry([[text[n : n + CHUNK]] for n in range(0, len(text), CHUNK)])}
