"""Bring what an earlier byhand wrote up to date. No other code knows the earlier formats."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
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
# Until format 3, RoPE scaling had these names, and these defaults.
STRETCH = {
    "stretch": 0.0,
    "stretch_context": 0,
    "stretch_below": 0.0,
    "stretch_above": 0.0,
    "stretch_blend": "llama3",
}
# Until format 3, an export's config.json held one checksum: of itself, and then of these.
EXPORTED = (
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "model.safetensors",
)


def migrate(description: dict[str, Any]) -> None:
    """Change a folder's config.json in place."""
    _migrate_run(description)
    if description["format_version"] < 3:
        architecture = description["architecture"]
        old = {key: architecture.pop(key) for key in STRETCH if key in architecture}
        architecture |= rope_scaling_of(old)


def rope_scaling_of(old: Mapping[str, Any]) -> dict[str, Any]:
    """Today's settings for those of STRETCH, which a model file may have too."""
    old = {**STRETCH, **old}
    if not old["stretch"]:
        return {}
    if not old["stretch_context"] and old["stretch_blend"] == "llama3":
        return {"rope_type": "linear", "rope_factor": old["stretch"]}
    is_unrounded = old["stretch_blend"] == "yarn-unrounded"
    return {
        "rope_type": "yarn" if is_unrounded else old["stretch_blend"],
        "rope_factor": old["stretch"],
        "rope_original_context": old["stretch_context"],
        "rope_beta_slow": old["stretch_below"],
        "rope_beta_fast": old["stretch_above"],
        "rope_truncate": not is_unrounded,
    }


def unchanged_export(folder: Path) -> list[str]:
    """The files of an export from before format 3, or none if it is not that, or has changed."""
    try:
        settings = dict(json.loads((folder / "config.json").read_bytes()))
        checksum = settings.pop("_byhand_checksum")
        digest = hashlib.sha256(f"{json.dumps(settings, indent=2)}\n".encode())
        for name in EXPORTED:
            with (folder / name).open("rb") as file:
                hashlib.file_digest(file, lambda: digest)
    except (OSError, ValueError, TypeError, KeyError):
        return []
    return ["config.json", *EXPORTED] if checksum == digest.hexdigest() else []


def _migrate_run(description: dict[str, Any]) -> None:
    """From format 1. A folder of format 2 may still hold the record of a run that began then."""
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
