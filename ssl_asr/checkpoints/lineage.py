"""Where a model came from: what it was trained on, and whose terms it carries. It names no path."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ssl_asr.checkpoints.layout import CONFIG, require_known_format
from ssl_asr.config.recipes import parse_yaml
from ssl_asr.config.settings import parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import read_text

LINEAGE, CARD = "lineage.json", "README.md"
UNKNOWN = "unknown"

Terms = dict[str, str]  # each model's licence

_MMS = "cc-by-nc-4.0"
_DOWNLOADED = re.compile(r"models--(.+?)--(.+)")


class Stage(BaseModel):
    command: str
    audio_seconds: float  # of the corpus, however often it was heard
    model_labelled_seconds: float
    speakers: int
    languages: list[str]
    steps: int
    seconds: float
    device: str
    processes: int


class Lineage(BaseModel):
    format_version: Literal[1] = 1
    base_model: str | None = None  # the last on the hub that it started from
    terms: Terms = {}  # of every model that it started from or was taught by; none if it learned from scratch
    stages: list[Stage] = []


def lineage_of(folder: Path) -> Lineage:
    """Of any model, as one that starts from it inherits that."""
    downloaded = _DOWNLOADED.fullmatch(folder.parent.parent.name)
    hub_id = downloaded and f"{downloaded[1]}/{downloaded[2]}"
    run = [folder.parent.parent / LINEAGE] if folder.parent.name == "checkpoints" else []
    if path := next(filter(Path.is_file, [folder / LINEAGE, *run]), None):
        require_known_format(path)
    lineage = parse_json_file(Lineage, path) if path else Lineage()
    if hub_id or not path or (folder / CARD).is_file():
        own = {hub_id or "a checkpoint that is not on the hub": _licence(folder, hub_id or "")}
        lineage.terms = merged(lineage.terms, own)
    lineage.base_model = hub_id or lineage.base_model
    return lineage


def _licence(folder: Path, hub_id: str) -> str:
    """As its card says. Only MMS has language adapters, and a copy of it keeps its terms."""
    has_adapters = (folder / CONFIG).is_file() and re.search(r'"adapter_attn_dim":\s*\d', read_text(folder / CONFIG))
    if hub_id.lower().startswith("facebook/mms") or (has_adapters and not (folder / LINEAGE).is_file()):
        return _MMS
    try:
        header = re.match(r"\s*---\s*\n(.*?)\n---", read_text(folder / CARD), re.DOTALL)
        line = header and re.search(r"(?m)^license:.*(\n\s*-.*)*", header[1])
        stated = parse_yaml(line[0], folder / CARD)["license"] if line else None
    except UserError:
        return UNKNOWN
    return " and ".join(map(str, stated)) if isinstance(stated, list) else str(stated or UNKNOWN).lower()


def terms_as_text(terms: Terms) -> str | None:
    """As a manifest's line holds them."""
    return "; ".join(f"{name}: {licence.replace(';', ',')}" for name, licence in terms.items()) or None


def terms_from_text(text: str) -> Terms:
    return {
        name.strip(): licence.strip() or UNKNOWN for name, _, licence in (one.partition(":") for one in text.split(";"))
    }


def merged(*each: Terms) -> Terms:
    """Checkpoints that are not on the hub share a name, and none of their licences may be lost."""
    licences: dict[str, list[str]] = {}
    for name, licence in (item for terms in each for item in terms.items()):
        licences.setdefault(name, []).extend(licence.split(" and "))
    return {name: " and ".join(dict.fromkeys(own)) for name, own in licences.items()}


def is_non_commercial(licence: str) -> bool:
    return bool(re.search(r"\bnc\b|non-?commercial", licence, re.IGNORECASE))
