"""Decide which columns of a table, or keys of its records, hold the data."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from byhand.errors import ByhandError

# The usual names of columns, by what they hold.
PROMPT = re.compile(r"instruction|prompt|question|query|input")
SOURCE = re.compile(rf"{PROMPT.pattern}|source|src|original|from")
TARGET = re.compile(r"target|tgt|trg|output|completion|response|answer|translation|reference|to")
LANGUAGE = re.compile(
    r"(ar|bg|bn|ca|cs|cy|da|de|el|en|es|et|fa|fi|fr|he|hi|hr|hu|is|it|ja|ko|la|lt|lv|nb|nl|no|pl"
    r"|pt|ro|ru|sk|sl|sr|sv|sw|ta|th|tr|uk|ur|vi|zh|eng|deu|ger|fra|spa|ita|por|rus|jpn|cmn|zho)"
    r"([-_][a-z]{2})?|arabic|chinese|czech|danish|deutsch|dutch|english|español|finnish|français"
    r"|french|german|greek|hebrew|hindi|italian|japanese|korean|latin|polish|portuguese|russian"
    r"|spanish|swedish|turkish|ukrainian|vietnamese"
)
TEXT = re.compile(r"text|sentence|content|body|lyrics|name|title|word|line|quote|review|tweet")
ID = re.compile(r"(.*[ _-])?(id|idx|index|uuid|url)|nr|#|unnamed: \d+")
LABEL = re.compile(r"label|labels|category|class|sentiment|tags?|split|lang|language|licen[cs]e")
CLASS = re.compile(r"label|category|class|sentiment|intent|topic")  # what a classifier learns
CONVERSATION = re.compile(r"messages|conversations?")
SYSTEM = re.compile(r"system([ _]prompt)?")
HISTORY, TOOLS = re.compile("history"), re.compile("tools|functions")
OPTION = re.compile(r"[a-e]|(option|choice)[ _-]?[a-e\d]")  # of a multiple-choice question
CONTEXT = re.compile(  # what a prompt is about
    r"input|(context|passage|paragraph|document|choice|option)s?|article|story|support|schema"
    rf"|{OPTION.pattern}"
)
UNSPACED_PROSE = re.compile(r"[\u0e00-\u0e7f]{20}|[\u3040-\u9fff]{8}")  # Thai; Japanese, Chinese
WHOLE_NUMBER = re.compile(r"\s*\d+(\.0+|(\.\d+)?[eE]\+?\d+)?\s*")  # as spreadsheets save one
NUMBER = re.compile(r"\s*\d+([.,]\d+)?([eE]\+?\d+)?\s*")
TIME_OR_CODE = re.compile(  # a date, a time, a long number, or a code of letters and digits
    r"\d{1,4}([-/.]\d{1,4}){2}|(\S+ ){0,4}\S*\d:\d\d\S*( [A-Z]{2,4})?( [-+]?\d{4}){0,2}|\d{9}[\d.]*"
    r"|(?=\S*\d)(?=\S*[A-Za-z])[\w./#-]+"
)

Contents = Mapping[str, Sequence[str]]  # for each column's name, its first cells


class UnsuitableError(ByhandError):
    """A file is sound, but is not data for this run. In a folder, it is left out."""


class UnclearColumnsError(UnsuitableError):
    """The user has to say which of a table's columns to read."""


def plain(name: str) -> str:
    name = name.strip().casefold()
    return re.sub(r"^(text|sentence)[ _-]|[ _-](text|sentence)$", "", name)


def called(kind: re.Pattern[str], names: Iterable[str]) -> list[str]:
    return [name for name in names if kind.fullmatch(plain(name))]


def is_header(cells: Sequence[str]) -> bool:
    """Whether at least two cells are usual names of columns, or the first of several is "id"."""
    is_keyed = len(cells) > 1 and plain(cells[0]) == "id"
    usual = list(filter(is_usual_name, cells))
    if called(PROMPT, usual) or called(CONVERSATION, usual):
        usual += [cell for cell in cells if cell not in usual and _place(cell) is not None]
    return is_keyed or len(usual) > 1


def is_usual_name(cell: str) -> bool:
    kinds = SOURCE, TARGET, LANGUAGE, TEXT, ID, LABEL, CONVERSATION
    return any(called(kind, [cell]) for kind in kinds)


def is_prose(cell: str) -> bool:
    ends_sentence = cell.rstrip().endswith((".", "?", "!", "。", "？", "！"))
    return ends_sentence or len(cell.split()) > 2 or bool(UNSPACED_PROSE.search(cell))


def are_row_numbers(cells: Sequence[str]) -> bool:
    """Whether nearly all cells are whole numbers that rise."""
    numbers = [float(cell) for cell in cells if WHOLE_NUMBER.fullmatch(cell)]
    rises = sum(a < b for a, b in pairwise(numbers))
    return rises > 0 and rises >= 0.8 * (len(cells) - 1)


def find(wanted: Sequence[str], names: Sequence[str]) -> list[str]:
    """The columns with these names in any case or, failing that, these numbers. All or none."""
    by_name = {name.casefold(): name for name in reversed(names)} | {name: name for name in names}
    by_number = {str(number): name for number, name in enumerate(names, 1)}
    for known in (by_name, by_number):
        found = [known.get(name, known.get(name.casefold(), "")) for name in wanted]
        if all(found):
            return found
    return []


def prompts_among(names: Iterable[str]) -> list[str]:
    """Beside an instruction or a question, an input is only its context."""
    prompts = called(PROMPT, names)
    return [name for name in prompts if plain(name) != "input"] or prompts


def with_context(names: Sequence[str], others: Iterable[str], has_target: bool = True) -> list[str]:
    """The columns of a prompt and its reply, with those others that belong to the prompt."""
    prompt, target = (names[:-1], names[-1:]) if has_target else (names, [])
    if not called(PROMPT, prompt):
        return list(names)
    more = [name for name in others if name not in names and _place(name) is not None]
    return [*sorted([*prompt, *more], key=lambda name: _place(name) or 0), *target]


def without_context(names: Sequence[str], has_target: bool = True) -> list[str]:
    prompt, target = (names[:-1], names[-1:]) if has_target else (names, [])
    question = [name for name in prompt if not _place(name)]
    return [*(question or prompt), *target]


def _place(name: str) -> int | None:
    """Where a column comes in a prompt, counted from the question, or None if it is no part."""
    places = {SYSTEM: -2, HISTORY: -1, CONTEXT: 1, re.compile("instruction"): 0}
    return next((place for kind, place in places.items() if called(kind, [name])), None)


def evident(contents: Contents, has_header: bool, pairs: bool, chat: bool) -> list[str]:
    """The columns to read, if there is only one fair reading. `pairs` says that text will not do.

    One column is a text or a conversation. Of several, the last is the target or the reply.
    """
    filled: Contents = {name: cells for name, cells in contents.items() if "".join(cells).strip()}
    text = [name for name in filled if name.casefold() == "text"]
    conversation = called(CONVERSATION, filled)[:1]
    if conversation and (chat or not text):
        return conversation
    if has_header and (named := _named_sides(contents, filled, pairs)):
        beside_text = text and len(named) == 2 and text[0] not in named
        is_instruction = "instruction" in map(plain, named)
        if pairs or not beside_text or is_instruction or (chat and called(PROMPT, named)):
            return named
    if text and not pairs:
        return text
    blank = [name for name in contents if name not in filled]
    is_alone = len(filled) - len(called(ID, filled)) == 1
    if is_alone and any(called(kind, blank) for kind in (SOURCE, TARGET, LANGUAGE, TEXT)):
        return []  # the column that matters, or one side of the pairs, is empty

    # The names have not decided, so the cells must.
    if len(filled) > (2 if pairs else 1):
        filled = {name: x for name, x in filled.items() if not _is_time_or_code(name, filled)}
    filled = _varied(filled)
    wordy = [name for name, x in filled.items() if _has_letters(x) and not _is_id(name, x)]
    sides = list(filled) if len(filled) == 2 else wordy
    if pairs:
        return sides if len(sides) == 2 and not called(ID, sides[:1]) else []
    if len(filled) == 1 and (wordy or len(contents) == 1) and not called(ID, filled):
        return list(filled)
    unlabelled = [name for name in wordy if not _is_label(name, filled)]
    if len(unlabelled) == 1 and (has_header or len(filled) > 2 or _has_id_or_label(filled)):
        return unlabelled
    if has_header or len(sides) != 2:
        return []  # a title and a body, say, are no pair
    if wordy == sides[1:] and _may_be_ids(filled[sides[0]], filled[sides[1]]):
        return []
    return sides


def _varied(filled: Contents) -> Contents:
    """Among three columns or more, one that never changes is a label, such as a licence."""
    if len(filled) <= 2:
        return filled
    return {name: cells for name, cells in filled.items() if len(set(cells)) > 1 or len(cells) < 3}


def _has_letters(cells: Sequence[str]) -> bool:
    return any(map(str.isalpha, "".join(cells)))


def _named_sides(contents: Contents, filled: Contents, pairs: bool) -> list[str]:
    """The source and the target by their names, with whatever else belongs to the source."""
    candidates = _varied(filled)
    sources, targets = called(SOURCE, candidates), called(TARGET, candidates)
    languages = called(LANGUAGE, candidates)
    # An instruction may be the same in every record, and an input blank in the first ones.
    prompts, replies = prompts_among(filled), targets or called(TARGET, filled)
    if len(prompts) == len(replies) == 1 and not languages:
        return with_context(prompts + replies, contents)
    if len(sources) == len(targets) == 1 and not languages:
        return sources + targets
    if len(languages) == 2 and not len(sources) == len(targets) == 1:
        return languages
    # Two usual names, such as "english" and "translation", beside nothing else with words.
    others = [name for name in candidates if not _is_id(name, filled[name])]
    if len(others) > 2:
        others = [name for name in others if _has_letters(filled[name])]
    if len(others) != 2 or not is_header(others) or not set(others) & {*targets, *languages}:
        return []
    if not pairs and any(_is_label(name, filled) for name in others):
        return []
    return others[::-1] if others[0] in targets or others[1] in sources else others


def _has_id_or_label(filled: Contents) -> bool:
    """Such a column is no side of a pair."""
    first = next(iter(filled))
    return _is_id(first, filled[first]) or any(_is_label(name, filled) for name in filled)


def _is_id(name: str, cells: Sequence[str]) -> bool:
    if called(ID, [name]):
        return not any(map(is_prose, cells))  # "id" is also the code of Indonesian
    if are_row_numbers(cells):
        return True
    prefix = cells[0].rstrip("0123456789")  # as in doc_17
    shape = re.compile(rf"{re.escape(prefix)}\d+|[0-9a-f-]{{24,}}")
    is_code = any(map(str.isalpha, cells[0])) and not is_prose(cells[0])
    return is_code and len(cells) > 2 and all(map(shape.fullmatch, cells))


def _is_time_or_code(name: str, filled: Contents) -> bool:
    """Whether a column has times or codes that the prose beside it does not spell out."""
    cells, others = filled[name], [x for other, x in filled.items() if other != name]

    def are_codes(cells: Sequence[str]) -> bool:
        return sum(bool(TIME_OR_CODE.fullmatch(x.strip())) for x in cells) >= 0.9 * len(cells)

    def is_prose_apart(other: Sequence[str]) -> bool:
        rows = zip(cells, other, strict=True)
        numbers = ([set(re.findall(r"\d\d+", cell)) for cell in row] for row in rows)
        shared = sum(bool(left & right) for left, right in numbers)
        return shared < len(cells) / 2 < sum(map(is_prose, other)) and not are_codes(other)

    is_varied = len(set(cells)) > max(2, len(cells) / 10)
    return is_varied and are_codes(cells) and any(map(is_prose_apart, others))


def _is_label(name: str, filled: Contents) -> bool:
    """Whether a column is called a label, or has a few short values beside a column of prose."""
    cells = filled[name]
    if called(LABEL, [name]):
        return True
    if any(map(is_prose, cells)):
        return False
    prose = (other for other in filled.values() if sum(map(is_prose, other)) > len(other) / 2)
    return any(len(set(other)) >= 4 * len(set(cells)) for other in prose)


def _may_be_ids(first: Sequence[str], second: Sequence[str]) -> bool:
    """Numbers beside distinct words may be ids, or a source to spell out."""
    return len(set(second)) > len(second) / 2 and all(map(NUMBER.fullmatch, first))
