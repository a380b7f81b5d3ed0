"""Choose the columns to train on: those that were asked for, or used before, or are evident."""

from byhand.data import columns, fields, labels, tables
from byhand.data.columns import UnclearColumnsError, UnsuitableError
from byhand.data.corpus import Kind
from byhand.data.records import Reader
from byhand.data.tables import Record, Table


def labelled(reader: Reader, table: Table, is_required: bool, prompts: bool) -> list[str]:
    """The columns of the texts and of their labels, if that is what the table holds."""
    contents, classes = fields.contents_of(table), columns.called(columns.CLASS, table.names)
    names = reader.asked_in(table) if reader.asked else reader.used_in(table)
    if not names:
        names = columns.evident(contents, table.has_header, False, prompts)
        if len(names) == 1:
            rest = [name for name in table.names if name not in names]
            is_the_other = len(rest) == 1 and (is_required or not table.has_header)
            names = names + (rest if is_the_other else classes[:1])

    def pair_of(row: tuple[int, Record]) -> tuple[str, str]:
        return str(row[1].get(names[0])), tables.cell_text(row[1].get(names[-1]))

    fits = len(set(names)) > 1 and any(contents[names[-1]])
    fits = fits and not any(fields.holds_messages(table, name) for name in names)
    if fits and not is_required:
        fits, table.records = labels.peeked(table.records, pair_of, names[-1] in classes)
    if is_required and not fits:
        raise UnclearColumnsError(
            f"It is not clear which columns of {table.path} hold the texts and their labels: "
            f"it has {table.listing}. Name both with --columns."
        )
    return names if fits else []


def unlabelled(
    reader: Reader, table: Table, possible: set[Kind], prompts: bool, has_model: bool
) -> list[str]:
    """One column of text or messages, or several: of pairs, or of `prompts` and replies."""
    if reader.asked:
        return reader.asked_in(table)
    takes_text, takes_pairs = "text" in possible, "pairs" in possible
    names = reader.used_in(table)
    if (len(names) == 1 and takes_text) or (len(names) > 1 and (takes_pairs or prompts)):
        return names

    names = columns.evident(fields.contents_of(table), table.has_header, not takes_text, prompts)
    is_prompt = prompts and columns.called(columns.PROMPT, names)
    if len(names) > 1 and not (takes_pairs or is_prompt):
        replies = " To learn them as prompts and replies, name both with --columns."
        raise UnsuitableError(
            f"{table.path} holds pairs, and this run is on text. To read one side, name it "
            f"with --field: it has {table.listing}.{replies if has_model else ''}"
        )
    if names:
        return names
    advice = ["For text, name or number one with --field."] if takes_text else []
    if not takes_text and len(table.names) == 1:
        advice.append("Give the other side with --target.")
    elif takes_pairs:
        example = ",".join(table.names[-2:]) if len(table.names) > 1 else "1,2"
        advice.append(
            f"For pairs, name or number two with --columns, such as --columns {example!r}."
        )
    raise UnclearColumnsError(
        f"It is not clear which columns of {table.path} to read: it has {table.listing}. "
        + " ".join(advice)
    )
