"""Apply a chat template: from a list of messages to the text that a chat model reads."""

import json
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, NoReturn

from byhand.data.tokenizer import BREAK, END_OF_TEXT, Tokenizer
from byhand.errors import ByhandError

Messages = Sequence[Mapping[str, str]]  # each has a role (system, user or assistant) and content

ROLES = ("system", "user", "assistant", "tool")
# In a corpus, noncharacters mark where the words of each role begin, and where they end.
OPEN, CLOSE = dict(zip(ROLES, "\ufdd1\ufdd2\ufdd3\ufdd4", strict=True)), "\ufdd5"
REPLY, MARKS = OPEN["assistant"], re.compile("[\ufdd1-\ufdd5]")


class Chat:
    """Makes text for `Vocabulary.encode_marked`, in which only the template has special tokens."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer

    def prompt_ids(self, messages: Messages) -> list[int]:
        """The ids up to where the assistant's reply begins."""
        text = self.spelt(messages, awaiting_reply=True)
        with self.tokenizer.counting(None) as missing:
            return self.tokenizer.vocabulary.encode_marked([text], missing)[0]

    def guarded(self, text: str) -> str:
        """With a BREAK in each special token that the text spells, so that it stays text."""
        return self.tokenizer.special_pattern.sub(lambda x: x[0][0] + BREAK + x[0][1:], text)

    def spelt(self, messages: Any, awaiting_reply: bool = False) -> str:
        """The conversation in the model's template or, if it has none, in the plain one."""
        if not (messages and isinstance(messages, Sequence) and all(map(_is_message, messages))):
            raise ByhandError(
                'A conversation is a list such as [{"role": "user", "content": "Hello"}], with the '
                f"roles {', '.join(ROLES)}."
            )
        safe = [
            {**x, "content": self.guarded(self.tokenizer.cleaned(x["content"]))} for x in messages
        ]
        try:
            return str(self.template.render(messages=safe, add_generation_prompt=awaiting_reply))
        except Exception as error:  # a template can raise anything
            raise ByhandError(f"The model's chat template failed: {error}") from error

    def marked(self, messages: Sequence[Mapping[str, Any]]) -> str:
        """A conversation as a corpus holds it. It is empty if the assistant says nothing."""

        def with_marks(message: Mapping[str, Any]) -> Mapping[str, Any]:
            if not _is_message(message):
                return message  # for `spelt` to refuse
            content = unmarked(message["content"])
            if words := content.strip():  # a template may trim the space around them
                content = content.replace(words, OPEN[message["role"]] + words + CLOSE, 1)
            elif message.get("tool_calls"):
                content = REPLY + CLOSE
            return {**message, "content": content}

        messages = list(map(with_marks, messages))
        text = self.spelt(messages)
        calls = any(message.get("tool_calls") for message in messages)
        if calls and "tool_calls" not in (self.tokenizer.chat or ""):
            raise ByhandError(
                "It has tool_calls, which the model's chat template leaves out. Write each call "
                "as text, in the content."
            )
        if REPLY not in text:
            return ""
        # The model must write all that follows the template's prompt, such as a first space.
        first = [message["role"] for message in messages].index("assistant")
        prompt = self.spelt(messages[:first], awaiting_reply=True) if first else text
        gap = text[len(prompt) : text.index(REPLY)] if text.startswith(prompt) else ""
        return text.replace(gap + REPLY, REPLY + gap)

    @cached_property
    def template(self) -> Any:
        """It comes with the model, so it runs in a sandbox."""
        from jinja2.sandbox import ImmutableSandboxedEnvironment

        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = lambda x, **options: json.dumps(x, ensure_ascii=False, **options)
        tokens = {
            "bos_token": self.tokenizer.framing.start,
            "eos_token": self.tokenizer.framing.end,
        }
        functions = {"raise_exception": _refuse, "strftime_now": datetime.now().strftime}
        # A `generation` block only marks the assistant's words.
        source = self.tokenizer.with_chat().chat or ""
        source = re.sub(r"(\{%-?\s*(end)?)generation", r"\1with", source)
        return jinja.from_string(source, {**tokens, **functions})


def unmarked(text: str) -> str:
    return MARKS.sub("", text)


def messages_in(marked: str) -> list[dict[str, str]]:
    roles = {mark: role for role, mark in OPEN.items()}
    found = re.findall(f"([{''.join(roles)}])(.*?)(?:{CLOSE}|$)", marked, re.DOTALL)
    return [
        {"role": roles[mark], "content": words.replace(BREAK, "").strip()} for mark, words in found
    ]


def parts_of(marked: str, tokenizer: Tokenizer) -> list[str]:
    """What is only read and what is learned, in turn. A reply is learned with its end token.

    If the template puts none there, the last reply gets one. Plain text is learned whole.
    """
    end = tokenizer.framing.end or END_OF_TEXT
    ends = "|".join(map(re.escape, [end, *tokenizer.framing.other_ends]))
    before, *turns = marked.split(REPLY)
    if not turns:
        return ["", marked + end]
    parts = [before]
    for number, turn in enumerate(turns, 1):
        reply, _, rest = turn.partition(CLOSE)
        if closing := re.match(f"[^{''.join(OPEN.values())}]*?(?:{ends})", rest):
            reply, rest = reply + closing[0], rest[closing.end() :]
        elif number == len(turns):
            reply += end
        parts += [reply, rest]
    return list(map(unmarked, parts[:-1]))


def _is_message(x: object) -> bool:
    return isinstance(x, Mapping) and x.get("role") in ROLES and isinstance(x.get("content"), str)


def _refuse(message: str) -> NoReturn:
    raise ValueError(message)
