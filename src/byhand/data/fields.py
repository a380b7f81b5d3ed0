"""What a record's fields hold: a text, the two sides of a pair, or a conversation."""

import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain

from byhand.data import columns
from byhand.data.tables import Record, Table, cell_text
from byhand.errors import ByhandError

MESSAGES_START = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']""")  # in a cell
ROLES = {  # ShareGPT's and others' names for the roles that chat templates know
    **dict.fromkeys(["human", "prompter"], "user"),
    **dict.fromkeys(["gpt", "chatgpt", "bot", "model", "function_call"], "assistant"),
    **dict.fromkeys(["observation", "function", "function_response"], "tool"),
    "developer": "system",
}

Message = dict[str, object]


def contents_of(table: Table) -> columns.Contents:
    """The start of each column's first cells. Nested values are blank, unless they are messages."""

    def start(value: object) -> str:
        if _is_messages(value):
            return str(value)[:200]
        return "" if isinstance(value, list | dict | bytes) else cell_text(value)[:200]

    return {name: [start(record.get(name)) for record in table.sample] for name in table.names}


def text_of(record: Record, name: str) -> str:
    """A null is blank, and a number is its digits."""
    if name not in record or isinstance(value := record[name], list | dict | bytes):
        fields = [key for key, value in record.items() if isinstance(value, str)]
        raise ByhandError(
            f'has no text under "{name}". Its text fields: {", ".join(fields) or "none"}. '
            "Choose with --field, or for pairs with --columns."
        )
    return checked(cell_text(value))


def checked(text: str) -> str:
    """Text from a record, in the form that files are read in."""
    if "\0" in text or text.encode(errors="ignore").decode() != text:
        raise ByhandError("is not text: it holds a zero byte or half a surrogate pair.")
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n"))


def source_of(record: Record, names: Sequence[str]) -> str:
    """What a translator or a classifier reads: all these columns, on one line."""
    if len(names) == 1:
        return one_line(text_of(record, names[0]))
    said = [str(message["content"]) for message in prompt_of(record, names)]
    return one_line(" ".join(said).replace("\n\n", " "))


def pair_of(record: Record, names: Sequence[str]) -> tuple[str, str]:
    """The last column is the target, and the others together are the source."""
    return source_of(record, names[:-1]), one_line(text_of(record, names[-1]))


def one_line(text: str) -> str:
    return text.strip().replace("\n", " ")


def is_conversation(value: object) -> bool:
    """Whether a value is a list of messages, or a cell that spells one."""
    return _is_messages(value) or bool(MESSAGES_START.match(str(value)[:100]))


def holds_messages(table: Table, name: str) -> bool:
    return any(is_conversation(record.get(name)) for record in table.sample[:100])


def messages_of(record: Record, names: Sequence[str]) -> list[Message]:
    """A record as a conversation. It is empty if the prompt or the reply is blank."""
    *before, last = names
    # One column may hold it all, but for a system prompt beside it.
    messages = prompt_of(record, before or columns.called(columns.SYSTEM, record))
    if not before or _is_messages(_parsed(record.get(last))):
        return _with_tools(messages + _standard(_parsed(record.get(last))), record)
    reply = text_of(record, last).strip()
    is_asked = any(message["role"] == "user" for message in messages)
    return [*messages, _said("assistant", reply)] if reply and is_asked else []


def read_beside(table: Table, names: Sequence[str], others: Sequence[str]) -> list[str]:
    """The columns that are read with a column of messages."""
    beside = columns.called(columns.SYSTEM, others) + columns.called(columns.TOOLS, others)
    return beside if beside and holds_messages(table, names[-1]) else []


def _with_tools(messages: list[Message], record: Record) -> list[Message]:
    """The tools that the assistant may call are told in the system prompt, as JSON."""
    tools = [_parsed(record[name]) for name in columns.called(columns.TOOLS, record)]
    told = [x if isinstance(x, str) else json.dumps(x, ensure_ascii=False) for x in tools if x]
    if not (told and messages):
        return messages
    system = [str(x["content"]) for x in messages[:1] if x["role"] == "system"]
    return [_said("system", "\n\n".join(system + told)), *messages[len(system) :]]


def prompt_of(record: Record, names: Sequence[str]) -> list[Message]:
    """What comes before the reply: any system prompt and history, then the user's turn."""
    messages: list[Message] = []
    prompt: list[str] = []
    for name in names:
        value = _parsed(record.get(name))
        if value is None:
            continue
        if _is_messages(value):
            messages += _standard(value)
        elif columns.called(columns.HISTORY, [name]) and isinstance(value, list):
            turns = chain.from_iterable(x if isinstance(x, list) else [x] for x in value)
            messages += [_said(("user", "assistant")[n % 2], x) for n, x in enumerate(turns)]
        elif isinstance(record[name], list | dict):
            prompt += [checked(_listed(value))] if value else []
        elif text := text_of(record, name).strip():
            if columns.called(columns.SYSTEM, [name]):
                messages.append(_said("system", text))
            else:
                prompt.append(f"{name}: {text}" if columns.called(columns.OPTION, [name]) else text)
    return [*messages, _said("user", "\n\n".join(prompt))] if prompt else messages


def _listed(value: object) -> str:
    """A question's choices or passages, one to a line, with any labels that they have."""
    match value:
        case {"label": [*labels], "text": [*texts]}:
            return _listed(dict(zip(map(str, labels), texts, strict=False)))
        case {"label": label, "text": text}:
            return f"{label}: {_listed(text)}"
        case dict():
            return "\n".join(f"{key}: {_listed(x)}" for key, x in value.items() if x is not None)
        case list():
            return "\n".join(map(_listed, value))
    return cell_text(value)


def _said(role: str, content: object) -> Message:
    return {"role": role, "content": content}


def _parsed(value: object) -> object:
    """A table holds a list as JSON in a cell."""
    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def _is_messages(value: object) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and ("role" in first or {"from", "value"} <= first.keys())


def _standard(messages: object) -> list[Message]:
    """Messages with a role and content, as chat templates take them."""
    if not isinstance(messages, list) or not all(isinstance(x, dict) for x in messages):
        raise ByhandError(
            'has no JSON list of messages such as [{"role": "user", "content": "Hi"}].'
        )
    standard = []
    for message in messages:
        role = str(message.get("role", message.get("from"))).lower()
        content = message.get("content", message.get("value"))
        parts = content if isinstance(content, list) else []
        if parts and all(isinstance(x, dict) and isinstance(x.get("text"), str) for x in parts):
            content = "".join(part["text"] for part in parts)
        given = {key: value for key, value in message.items() if value is not None}
        if call := given.pop("function_call", None):  # the older spelling
            given["tool_calls"] = [{"type": "function", "function": call}]
        if content is None and given.get("tool_calls"):
            content = ""
        standard.append(given | _said(ROLES.get(role, role), content))
    return standard
