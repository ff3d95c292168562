"""Downloads from the model hub."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ssl_asr.core.errors import UserError

_LONGEST_WAIT = 86_400  # seconds. Where HF_HUB_ETAG_TIMEOUT says "for ever" in weeks or more, the client overflows


def download(repo_id: str, patterns: Sequence[str], failure: str) -> Path:
    """The folder with those of its files. They are fetched once. `failure` starts the message if that fails."""
    from huggingface_hub import constants, snapshot_download  # slow to import
    from huggingface_hub.utils.tqdm import tqdm

    class Patient(tqdm):
        """Shows nothing for files that are cached already."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 2})  # type: ignore[no-untyped-call]

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    try:
        return Path(snapshot_download(repo_id, allow_patterns=list(patterns), tqdm_class=Patient))
    except Exception as error:  # the client raises its own errors, its HTTP library's and the system's
        reason = str(error).strip().partition("\n")[0]
        raise UserError(f"{repo_id}: {failure}: {reason}") from None
