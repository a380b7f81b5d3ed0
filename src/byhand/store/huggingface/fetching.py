"""Find a model of the Hugging Face Hub on this computer, or else download it."""

import os
from collections.abc import Callable
from pathlib import Path

from byhand.errors import ByhandError
from byhand.store.folder import CONFIG, TOKENIZER
from byhand.store.huggingface import reading


def fetch(name: str, notify: Callable[[str], None], int8: bool) -> Path:
    """The model's folder. One that could not be loaded is refused before its weights come."""
    try:
        return _cached(name) or _download(name, notify, int8)
    except ByhandError:
        raise
    except Exception as error:  # the library's, the network's and the disk's
        raise ByhandError(f"{name} is not a folder here, and {_cause(error)}") from error


def _cause(error: Exception) -> str:
    from huggingface_hub import constants

    if path := getattr(error, "filename", None):
        return f"it could not be fetched into {path}: {os.strerror(error.args[0])}. See HF_HOME."
    if constants.HF_HUB_OFFLINE:
        return "it could not be fetched, because HF_HUB_OFFLINE is set."
    # With no copy in the cache, the library wraps the Hub's answer in an error of its own.
    responses = (getattr(x, "response", None) for x in (error, error.__cause__))
    status = next((x.status_code for x in responses if x is not None), 0)
    failed = "it could not be fetched from the Hugging Face Hub"
    if status == 429:
        return (
            f"{failed}, which has had too many requests from here (HTTP 429). Wait a few minutes. "
            "The limit is higher after `hf auth login`."
        )
    if status >= 500:
        return f"{failed}, which is having trouble (HTTP {status}). Try again later."
    if status:
        return f"{failed} (HTTP {status}). Check the name; a gated model needs `hf auth login`."
    first_line = str(error).strip().split("\n")[0]
    return f"{failed} ({first_line[:150]}). Check the connection."


def _cached(name: str) -> Path | None:
    """A model that has been downloaded is used as it is, with no request to the Hub."""
    from huggingface_hub import constants

    cache = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    if not (cache / "refs/main").exists():
        return None
    folder = cache / "snapshots" / (cache / "refs/main").read_text().strip()
    needed = [folder / CONFIG, folder / TOKENIZER, *reading.weight_files(folder)]
    return folder if all(file.exists() for file in needed) else None


def _download(name: str, notify: Callable[[str], None], int8: bool) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    folder = Path(snapshot_download(name, allow_patterns=list(reading.SMALL_FILES)))
    try:
        reading.checked_architecture(folder, int8)
    except ByhandError as error:
        raise ByhandError(str(error).replace(str(folder), name)) from error
    notify(f"Downloading {name} from the Hugging Face Hub. It is kept for the next time.")
    for file in reading.weight_files(folder):  # in this thread, so that Ctrl-C stops it
        try:
            hf_hub_download(name, file.name, revision=folder.name)
        except EntryNotFoundError as error:
            if isinstance(error, LocalEntryNotFoundError):  # which means no connection
                raise
            break  # reading the folder says what is missing
    return folder
