"""Reading from the hub."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

from ssl_asr.core.errors import UserError

_LONGEST_WAIT = 86_400  # seconds. Where HF_HUB_ETAG_TIMEOUT says "for ever" in weeks or more, the client overflows


def download(repo_id: str, patterns: Sequence[str], failure: str, kind: str = "model") -> Path:
    """The folder with those of its files. They are fetched once. `failure` starts the message if that fails."""
    from huggingface_hub import snapshot_download  # slow to import
    from huggingface_hub.utils.tqdm import tqdm

    class Patient(tqdm):
        """Shows nothing for files that are cached already."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 2})  # type: ignore[no-untyped-call]

    with _asking(repo_id, failure):
        return Path(snapshot_download(repo_id, repo_type=kind, allow_patterns=list(patterns), tqdm_class=Patient))


def hub_path(path: str) -> str | None:
    """`hf://datasets/…`, also where `Path` has taken a slash out of it."""
    return re.sub("^hf:/+", "hf://", path) if path.startswith("hf:/") else None


def dataset_files(url: str, failure: str) -> list[str]:
    from huggingface_hub import HfFileSystem

    with _asking(url.removeprefix("hf://datasets/"), failure):
        files: Any = HfFileSystem()
        if not (found := [url.removeprefix("hf://")] if files.isfile(url) else files.find(url)):
            raise FileNotFoundError("no files")
        return sorted(f"hf://{file}" for file in found)


def open_on_hub(url: str) -> IO[bytes]:
    """Only what is read is fetched, and none of it is stored."""
    from huggingface_hub import HfFileSystem

    return cast(IO[bytes], HfFileSystem().open(url, "rb", block_size=2**16))


@contextmanager
def _asking(name: str, failure: str) -> Iterator[None]:
    from huggingface_hub import constants

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    try:
        yield
    except Exception as error:  # the client raises its own errors, its HTTP library's and the system's
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"{name}: {failure}: {reason}") from None
