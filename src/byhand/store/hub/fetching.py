"""Find a model of the Hugging Face Hub on this computer, or else download it."""

import re
from collections.abc import Callable
from pathlib import Path

from byhand.errors import ByhandError
from byhand.store.folder import CONFIG, TOKENIZER
from byhand.store.hub import reading


def is_hub_id(name: str) -> bool:
    """Such as owner/model. A slip in the path of one's own model is not sent anywhere."""
    owner = name.partition("/")[0]
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII)) and not Path(owner).exists()


def fetch(name: str, notify: Callable[[str], None], check: Callable[[Path], object]) -> Path:
    """The model's folder. `check` sees it first, before any weights are downloaded."""
    try:
        return _cached(name) or _download(name, notify, check)
    except ByhandError:
        raise
    except Exception as error:  # the library's, the network's and the disk's
        cause = str(error).strip().split("\n")[0]
        raise ByhandError(
            f"{name} is not a folder here, and could not be fetched from the Hugging Face Hub "
            f"({cause}). Check the name and the connection; a gated model needs `hf auth login`."
        ) from error


def _cached(name: str) -> Path | None:
    """A model that has been downloaded is used as it is, with no request to the Hub."""
    from huggingface_hub import constants

    cache = Path(constants.HF_HUB_CACHE, "--".join(["models", *name.split("/")]))
    if not (cache / "refs/main").exists():
        return None
    folder = cache / "snapshots" / (cache / "refs/main").read_text().strip()
    needed = [folder / CONFIG, folder / TOKENIZER, *reading.weight_files(folder)]
    return folder if all(file.exists() for file in needed) else None


def _download(name: str, notify: Callable[[str], None], check: Callable[[Path], object]) -> Path:
    from huggingface_hub import snapshot_download

    folder = Path(snapshot_download(name, allow_patterns=list(reading.SMALL_FILES)))
    try:
        check(folder)
    except ByhandError as error:
        raise ByhandError(str(error).replace(str(folder), name)) from error
    notify(f"Downloading {name} from the Hugging Face Hub. It is kept for the next time.")
    weights = [file.name for file in reading.weight_files(folder)]
    return Path(snapshot_download(name, revision=folder.name, allow_patterns=weights))
