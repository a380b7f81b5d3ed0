"""Records saved in each format, and read as training reads them."""

import csv
import json
from pathlib import Path

import pytest
import xlsxwriter

from byhand.data import vocabulary
from byhand.data.chat import unmarked
from byhand.data.corpus import END
from byhand.data.reading import ReadOptions, read_corpus
from byhand.data.tokenizer import Framing, Tokenizer

FORMATS = ["csv", "tsv", "jsonl", "ndjson", "json", "xlsx", "parquet"]
TEMPLATE = "{% for x in messages %}<{{ x.role }}>{{ x.content }}{% endfor %}"


def save(rows, form="jsonl"):
    path = Path(f"data.{form}")
    table = [list(rows[0]), *(list(row.values()) for row in rows)]
    if form in ("csv", "tsv"):
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter="," if form == "csv" else "\t").writerows(table)
    elif form == "json":
        path.write_text(json.dumps(rows, indent=2))
    elif form == "xlsx":
        with xlsxwriter.Workbook(path) as book:
            sheet = book.add_worksheet()
            for number, row in enumerate(table):
                sheet.write_row(number, 0, row)
    elif form == "parquet":
        arrow = pytest.importorskip("pyarrow")
        pytest.importorskip("pyarrow.parquet").write_table(arrow.Table.from_pylist(rows), path)
    else:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def read(path, kind=None, tokenizer=None, used=(), **options):
    reading = ReadOptions(kind=kind, model_tokenizer=tokenizer, used=used, **options)
    corpus = read_corpus([path], reading, print)
    return corpus, [text for text in unmarked("".join(corpus.texts())).split(END) if text]


def model(chat=TEMPLATE):
    backend = vocabulary.byte_pairs(["text"], 259)
    return {"kind": "text", "tokenizer": Tokenizer(backend, Framing(pretrained=True, chat=chat))}


def said(role, content):
    return {"role": role, "content": content}


SYSTEM, ASKED, REPLY = said("system", "Be brief."), said("user", "Why?"), said("assistant", "So.")
