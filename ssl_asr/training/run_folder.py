"""A run's folder: whose it is, and what it holds."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel

from ssl_asr.checkpoints.layout import BUNDLED, require_known_format
from ssl_asr.config.recipes import Tree, flatten, parse_yaml, to_yaml
from ssl_asr.config.settings import parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PARTIAL_SUFFIX, read_text, remove, write_text, writing
from ssl_asr.core.summary import Summary
from ssl_asr.training.checkpoints import Checkpoints
from ssl_asr.training.config import LoopConfig, may_change_on_resume

_FORMAT_VERSION = 1


class Identity(BaseModel):
    """What makes two commands the same run."""

    format_version: Literal[1] = 1
    command: str
    request: dict[str, Any]  # what was asked for, by dotted key
    data: str = ""  # a digest of the utterances

    def differences(self, other: "Identity") -> list[str]:
        if self.command != other.command:
            return [f"it is a {self.command} run"]
        then, now = self.request, json.loads(json.dumps(other.request))
        keys = sorted(key for key in then.keys() | now.keys() if not may_change_on_resume(key))
        found = [
            f"{key} was {then.get(key, 'not set')}, and is now {now.get(key, 'not set')}"
            for key in keys
            if then.get(key) != now.get(key)
        ]
        return found or (["it was given other data"] if other.data not in ("", self.data) else [])


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoints = Checkpoints(path / "checkpoints")
        self.model = path / "model"
        self._identity = path / "run.json"
        self._config = path / "config.yaml"
        self._summary = path / "summary.json"

    def check(self, identity: Identity) -> None:
        """Refuses a folder that holds anything but this very run."""
        if self._identity.exists():
            require_known_format(self._identity, _FORMAT_VERSION)
            if differences := parse_json_file(Identity, self._identity).differences(identity):
                reasons = "; ".join(differences[:5])
                raise UserError(
                    f"{self.path} holds another run: {reasons}. Repeat its command, or choose another --out"
                )
        elif self.path.exists() and (
            self.path.is_file() or any(not p.name.startswith(".") for p in self.path.iterdir())
        ):
            raise UserError(f"{self.path} already exists and is not a run, so it is left alone; choose another --out")

    @contextmanager
    def locked(self) -> Iterator[None]:
        lock = FileLock(self.path / ".lock", timeout=0)
        with writing(self.path):
            try:
                self.path.mkdir(parents=True, exist_ok=True)
                lock.acquire()
            except Timeout:
                raise UserError(f"{self.path} is in use by another command") from None
        try:
            write_text(self.path / ".pid", f"{os.getpid()}\n")  # where a job script sends SIGUSR1
            yield
        finally:
            remove(self.path / ".pid")
            lock.release()

    def stored_settings(self) -> Tree | None:
        """The resolved settings, by dotted key, if there is a checkpoint to go on from."""
        return flatten(parse_yaml(read_text(self._config), self._config)) if self.checkpoints.steps() else None

    def summary(self) -> Summary | None:
        if not (self._summary.exists() and self.model.exists()):
            return None
        return parse_json_file(Summary, self._summary).model_copy(update={"model": str(self.model)})

    def begin(self, identity: Identity, config: LoopConfig, notes: Mapping[str, str]) -> None:
        """`notes` are more files, by name."""
        write_text(self._identity, identity.model_dump_json(indent=2))
        remove(self._summary)
        write_text(self._config, to_yaml(config.model_dump(mode="json", by_alias=True)))
        for name, text in notes.items():
            write_text(self.path / name, text)
        for leftover in self.path.glob(f".*{PARTIAL_SUFFIX}"):
            remove(leftover)

    def finish(self, summary: Summary) -> None:
        """Puts the staged model in place."""
        with writing(self.model):
            if (self.model / BUNDLED).is_dir():
                shutil.copytree(self.model / BUNDLED, self.staged_model / BUNDLED)
            remove(self.model)  # of this run under a smaller budget
            self.staged_model.rename(self.model)
        write_text(self._summary, summary.model_dump_json(indent=2))

    @property
    def staged_model(self) -> Path:
        return self.path / f".model{PARTIAL_SUFFIX}"
