"""What to give a model, from a file: each line, or what training reads before a record's target."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from byhand.data import columns, fields
from byhand.data.chat import Messages
from byhand.data.files import lines_in
from byhand.data.records import Convert, Reader
from byhand.data.tables import Record, Table
from byhand.errors import ByhandError, Notify
from byhand.options import FileOptions

ALTERNATIVES = ("prompt", "text", "messages", "conversations")  # one file may mix these keys

T = TypeVar("T")


class Inputs(Reader):
    """`trained_on` are the columns of the model's run. A table need not have its target."""

    has_target = False

    def __init__(
        self,
        path: Path,
        options: FileOptions,
        notify: Notify,
        trained_on: Sequence[str] = (),
        exact: bool = False,
    ) -> None:
        super().__init__(options, notify, trained_on[:-1], exact)
        self.path, self.trained_on = path, trained_on

    def sources(self) -> Iterator[str]:
        """For a translator, a classifier or a task. Blank lines are kept, so answers line up."""
        opened = self.open(self.path, "lines")
        if isinstance(opened, Table):
            return self._records(opened, fields.source_of, chats=False)
        return map(str.strip, self._lines(opened))

    def prompts(self, has_template: bool = True) -> Iterator[str | Messages]:
        """For a language model. Blank lines are left out."""
        opened = self.open(self.path, "lines")
        if isinstance(opened, Table):
            return self._records(opened, partial(_prompt, has_template), chats=True)
        return filter(str.strip, self._lines(opened))

    def _lines(self, chunks: Iterator[str]) -> Iterator[str]:
        self.refuse_unused_options(self.path)
        return lines_in(chunks)

    def _records(self, table: Table, convert: Convert[T], chats: bool) -> Iterator[T]:
        if not table.sample:
            return iter([])
        names = self.asked_in(table) if self.asked else self._columns(table, chats)
        if not names:
            raise ByhandError(
                f"It is not clear which column of {self.path} to read: it has {table.listing}. "
                "Name or number one with --field."
            )
        self.refuse_unused_options(self.path)
        return (value for _, value in self.read(table, names, convert))

    def _columns(self, table: Table, chats: bool) -> list[str]:
        trained_on = columns.find(self.trained_on, table.names)
        # A column's number means nothing in a table that lacks some of the run's columns.
        is_numbered = "".join(self.trained_on).isdecimal()
        if (used := self.used_in(table)) and (trained_on or not is_numbered):
            return used
        keys = [key for key in ALTERNATIVES if key in table.names]
        if keys[1:] and all(sum(key in record for key in keys) == 1 for record in table.sample):
            return keys
        evident = columns.evident(fields.contents_of(table), table.has_header, False, chats)
        if len(evident) > 1:
            return evident[:-1]
        if columns.called(columns.CONVERSATION, evident):
            return evident
        prompts = ["prompt"] if "prompt" in table.names else columns.prompts_among(table.names)
        if len(prompts) == 1 and (chats or not evident):
            return prompts
        return trained_on if len(trained_on) == 1 else evident


def _prompt(has_template: bool, record: Record, names: list[str]) -> str | Messages:
    """A text or, if there is more than the user's one turn, the conversation up to the reply.

    With no chat template, a system prompt is the text's first paragraph.
    """
    filled = [name for name in names if record.get(name) not in (None, "")] or names[-1:]
    if len(filled) == 1 and fields.is_conversation(record.get(filled[0])):
        messages = fields.messages_of(record, filled)
    elif len(filled) == 1 and not columns.called(columns.SYSTEM, filled):
        return fields.text_of(record, filled[0])  # as it is: a last space may matter
    else:
        messages = fields.prompt_of(record, filled)
        roles = [message["role"] for message in messages]
        if roles == ["user"] or (roles == ["system", "user"] and not has_template):
            return "\n\n".join(str(message["content"]) for message in messages)
    if messages and messages[-1]["role"] == "assistant":
        messages.pop()
    if all(message["role"] == "system" for message in messages):
        raise ByhandError("has no prompt.")
    return cast(Messages, messages)
