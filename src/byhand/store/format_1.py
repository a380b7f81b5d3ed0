"""Bring the config.json of a format 1 folder up to date. No other code knows that format."""

from dataclasses import asdict
from typing import Any

from byhand.data import columns
from byhand.data.conventions import Conventions

DOG = {"text": "The dog ran fast.", "target": "Der Hund rannte schnell"}
DOG_EXAMPLES = {**DOG, "rows": [[*DOG.values()]]}
TINYLLM_ROWS = 2 * [["2 + 2 = 4"], ["2 + 3 = 5"]] + [["hello world"], ["I am tiny model"]]
# A run on a built-in kept only that name, in place of the digest of its data.
EXAMPLES = {
    "tinyllm": {"text": "2 + 2 =", "target": "4", "rows": TINYLLM_ROWS, "answer_after": "="},
    "dog": DOG_EXAMPLES,
    "dog-1layer": DOG_EXAMPLES,
}


def migrate(description: dict[str, Any]) -> None:
    """A folder of format 2 may still hold the record of a run that began in format 1."""
    run = description["training"]
    if not run:
        return
    job, data = run["job"], run["data"]
    if data.pop("format_version", description["format_version"]) > 1:
        return
    if description["format_version"] == 1:  # it listed defaults beside what was asked
        run["job"] = job = {name: x for name, x in job.items() if name in run["choices"]}
        run["choices"]["time"] = None
    if data["digest"] in EXAMPLES:
        description["examples"] = EXAMPLES[data["digest"]]

    in_pairs = bool(description["architecture"]["encoder_layers"] or description["task"])
    if not in_pairs:
        data["columns"] = [job.get("field", "text")]
    elif not data.get("columns") and "columns" in job:  # it kept only the names in a header
        data["columns"] = [name.strip() for name in job["columns"].split(",")]
    elif columns.called(columns.PROMPT, data.get("columns", ())):  # with no passage or input
        job["columns"] = ",".join(data["columns"])
    conventions = Conventions(
        tables=in_pairs,
        end_lines=False,
        replies_only=not description["tokens"].get("chat"),
        drop_repeats=False,
        test_set=False,
    )
    data["conventions"] = asdict(conventions)
