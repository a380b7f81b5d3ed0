"""Public data sets that can be asked for by name. Each is downloaded once, and checked."""

import os
from collections.abc import Callable
from pathlib import Path

from byhand.errors import ByhandError

# Andrej Karpathy's tiny Shakespeare, from char-rnn. The plays are in the public domain.
DOWNLOADS = {
    "shakespeare.txt": (
        "https://raw.githubusercontent.com/karpathy/char-rnn/"
        "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare/input.txt",
        "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
    ),
}


def locate(data: str, notify: Callable[[str], None]) -> Path:
    """The path that a DATA argument means. A file of the user's own comes before a data set."""
    path = Path(data).expanduser()
    if path.exists() or f"{data}.txt" not in DOWNLOADS:
        return path
    return download(f"{data}.txt", notify)


def download(name: str, notify: Callable[[str], None]) -> Path:
    import pooch

    address, checksum = DOWNLOADS[name]
    folder = Path(os.environ.get("BYHAND_CACHE") or pooch.os_cache("byhand"))
    if not (folder / name).exists():
        notify(f"Downloading {name} to {folder}.")
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(address, f"sha256:{checksum}", name, folder))
    except ValueError as error:
        raise ByhandError(f"The download from {address} has the wrong checksum.") from error
    except OSError as error:
        raise ByhandError(
            f"Could not download {address} to {folder} ({type(error).__name__}). Check the "
            "connection, or fetch the file yourself and give its path."
        ) from error
