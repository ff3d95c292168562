"""From an LM argument to a language model, and the weights that were tuned for it."""

import hashlib
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch
from pydantic import BaseModel

from ssl_asr.checkpoints.layout import BUNDLED, CONFIG, DESCRIPTION, WEIGHTS, language_model_kind, require_known_format
from ssl_asr.checkpoints.locate import fetch, require_finished
from ssl_asr.checkpoints.ngram_folder import load_ngram, read_passages, save_ngram
from ssl_asr.checkpoints.weights import filled, read_weights
from ssl_asr.config.settings import parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, atomically, write_text
from ssl_asr.decoding.fusion import LanguageModel
from ssl_asr.decoding.weights import Weights
from ssl_asr.language.adapting import adapt
from ssl_asr.language.arpa import read_arpa
from ssl_asr.language.neural import Causal, OwnNetwork
from ssl_asr.language.ngram import Ngram
from ssl_asr.models.language import NetworkDescription
from ssl_asr.models.model import Model
from ssl_asr.text.alphabet import Alphabet

TUNING = "tuning.json"
_TOKENIZER_FILES = "merges.txt", "tokenizer.model"


class Tuned(BaseModel):
    weights: Weights
    dev: list[str] = []  # fingerprints of the audio that chose them


class Tuning(BaseModel):
    format_version: Literal[1] = 1
    by_use: dict[str, Tuned] = {}


@dataclass(frozen=True)
class Stored:
    """A language model that has been found, but not loaded."""

    name: str
    path: Path  # an ARPA file or a folder
    kind: str  # arpa, causal, or one of ours
    tuning_file: Path

    @property
    def mark(self) -> str:
        """Tells it from one that has taken its place."""
        files = [self.path] if self.kind == "arpa" else self.path.glob("model*.safetensors")
        return str(sum(file.stat().st_size for file in files))

    def load(self, alphabet: Alphabet) -> LanguageModel:
        if self.kind == "ngram":
            return load_ngram(self.path, alphabet)
        if self.kind == "arpa":
            return adapt(*read_arpa(self.path, alphabet.vocabulary.kind != "tokens"), alphabet, self.name)
        if self.kind == "causal":
            return Causal(self.path, alphabet, self.name)
        described = parse_json_file(NetworkDescription, self.path / DESCRIPTION)
        with torch.device("meta"):
            network = described.build()
        return OwnNetwork(
            filled(network, read_weights(self.path / WEIGHTS), self.path), described.alphabet, alphabet, self.name
        )

    def copy_to(self, folder: Path, alphabet: Alphabet) -> None:
        """In our own format, with its tuned weights, if it suits the alphabet."""
        with atomically(folder) as partial:
            if isinstance(model := self.load(alphabet), Ngram):
                save_ngram(model, alphabet, partial, read_passages(self.path))
            else:
                shutil.copytree(self.path, partial, copy_function=shutil.copyfile)
            copy = Stored(self.name, partial, "copy", partial / TUNING)
            for use, tuned in self.tuning().by_use.items():
                copy.store(use.replace(f"-{self.mark}", f"-{copy.mark}", 1), tuned)

    def tuning(self) -> Tuning:
        """What the folder came with, under what was tuned here."""
        merged = Tuning()
        for file in filter(Path.is_file, (self.path / TUNING, self.tuning_file)):
            require_known_format(file)
            merged.by_use |= parse_json_file(Tuning, file).by_use
        return merged

    def use(self, model: Model, after: "Stored | None" = None) -> str:
        """Weights hold for one model, and in rescoring for one first language model."""
        assert model.head is not None
        digest = hashlib.blake2b(digest_size=6)
        for _, tensor in sorted(model.head.state_dict().items()):
            digest.update(tensor.numpy(force=True).tobytes())
        return "-".join([digest.hexdigest(), self.mark, *([after.mark] if after else [])])

    def store(self, use: str, tuned: Tuned) -> None:
        write_text(self.tuning_file, Tuning(by_use=self.tuning().by_use | {use: tuned}).model_dump_json(indent=2))


def locate_language_model(lm: PathLike) -> Stored:
    """An ARPA file; or the folder or hub id of a language model, of its run, or of a model that has one bundled."""
    name, given = os.fspath(lm), Path(lm).expanduser()
    if given.is_file():
        return Stored(name, given, "arpa", given.with_name(f"{given.name}.{TUNING}"))
    path = fetch(lm, "a language model is a folder, an ARPA file or a hub id (owner/name)", _TOKENIZER_FILES)
    folders = path, path / "model", path / BUNDLED, path / "model" / BUNDLED
    folder, kind = next(((one, kind) for one in folders if (kind := language_model_kind(one))), (path, "causal"))
    if kind == "causal" and not (path / CONFIG).is_file():
        if any((one / DESCRIPTION).is_file() for one in folders):
            raise UserError(f"{lm}: this is a speech model, and no language model is bundled with it")
        require_finished(path)
        raise UserError(f"{lm}: not a language model; `lm train` makes one from text")
    return Stored(name, folder, kind, (folder if given.exists() else _beside_downloads(name)) / TUNING)


def _beside_downloads(hub_id: str) -> Path:
    from huggingface_hub import cached_assets_path  # slow to import

    return cached_assets_path("ssl-asr", hub_id)
