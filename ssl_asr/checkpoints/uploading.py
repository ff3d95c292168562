"""A folder as one commit on the hub."""

import time
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token
from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError
from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]

from ssl_asr.core.errors import UserError
from ssl_asr.core.log import log

# What an earlier model may have left there, and would be loaded with this one.
_OURS = (
    "lm/*",
    "model*.safetensors*",
    "pytorch_model*",
    "adapter.*",
    "config.json",
    "*processor_config.json",
    "tokenizer_config.json",
    "vocab.json",
)
_TRIES, _LONGEST_WAIT = 4, 600


def require_access(repo_id: str, public: bool) -> None:
    """Before any slow work."""
    if not get_token():
        raise UserError("publishing needs a token that may write: run `hf auth login`, or set HF_TOKEN")

    def is_open() -> bool:
        HfApi().whoami()
        try:
            return not HfApi().model_info(repo_id).private
        except RepositoryNotFoundError:
            return False

    if _patiently(is_open, repo_id) and not public:
        raise UserError(f"{repo_id} exists and is public; give --public to publish there, or choose another name")


def upload(folder: Path, repo_id: str, public: bool) -> str:
    """Returns the repository's address."""
    api, files = (
        HfApi(),
        {file.relative_to(folder).as_posix(): file for file in sorted(folder.rglob("*")) if file.is_file()},
    )

    def commit() -> str:
        url = api.create_repo(repo_id, private=not public, exist_ok=True)
        stale = [n for n in api.list_repo_files(repo_id) if n not in files and any(fnmatch(n, own) for own in _OURS)]
        changes = [
            *(CommitOperationAdd(name, file) for name, file in files.items()),
            *map(CommitOperationDelete, stale),
        ]
        api.create_commit(repo_id, changes, commit_message="Publish with ssl-asr")  # type: ignore[arg-type]
        if public and api.model_info(repo_id).private:
            api.update_repo_settings(repo_id, private=False)
        return str(url)

    return _patiently(commit, repo_id)


def _patiently[Result](request: Callable[[], Result], repo_id: str) -> Result:
    """The client itself retries uploads, but not the creation of a repository or a commit."""
    for tries_left in reversed(range(_TRIES)):
        try:
            return request()
        except Exception as error:  # the client raises its own errors, its HTTP library's and the system's
            cause = error.__cause__ if isinstance(error, RuntimeError) and error.__cause__ else error
            response = cause.response if isinstance(cause, HfHubHTTPError) else None
            if response is None or response.status_code != 429 or not tries_left:
                raise UserError(
                    f"{repo_id}: {_explained(cause, response.status_code if response is not None else None)}"
                ) from None
            limit, after = parse_ratelimit_headers(response.headers), response.headers.get("Retry-After", "")
            wait = min(_LONGEST_WAIT, limit.reset_in_seconds if limit else int(after) if after.isdigit() else 10)
            log.info("the hub limits the rate of requests; trying again in %d s", wait)
            time.sleep(wait)
    raise AssertionError


def _explained(error: BaseException, status: int | None) -> str:
    if status in (401, 403):
        return "the hub refused the token; it must be valid, and may write under this name. `hf auth login` sets one"
    reason = " ".join(str(error).split())[:400] or type(error).__name__
    cause = "the hub still limits the rate of requests" if status == 429 else reason
    return f"publishing failed: {cause}. No half of a model is there; the same command tries again"
