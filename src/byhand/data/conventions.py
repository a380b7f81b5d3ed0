"""The rules by which a run read and divided its data. It keeps them whenever it reads it again."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Conventions:
    """The defaults are those of a new run."""

    tables: bool = True  # False: only JSONL holds records, and any other file is plain text
    end_lines: bool = True  # a line that is only a pretrained model's end token ends a document
    replies_only: bool = True  # False: a conversation is learned whole, as text
    drop_repeats: bool = True  # training leaves out what repeats the validation data
    test_set: bool = True  # half of a task's unseen examples, at least, are kept for `eval`


USUAL = Conventions()
