"""A model's card for the hub."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jinja2
from huggingface_hub import CardData

from ssl_asr.checkpoints.lineage import UNKNOWN, Lineage, is_non_commercial
from ssl_asr.config.recipes import SHIPPED
from ssl_asr.core.log import spoken_duration
from ssl_asr.metrics.scores import Evaluation
from ssl_asr.models.model import ModelConfig

_TASK = "automatic-speech-recognition"


class _Markdown(str):
    """Text that needs no escaping."""


@dataclass(frozen=True)
class Card:
    repo_id: str
    config: ModelConfig
    parameters: int
    lineage: Lineage
    languages: list[str]
    licence: str | None
    origin: str | None
    consent: str | None
    results: Mapping[str, Evaluation]  # for dev and test
    with_lm: bool
    in_transformers: bool

    def __str__(self) -> str:
        templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader(SHIPPED / "model_cards"),
            finalize=_as_text,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        templates.filters |= {"duration": spoken_duration, "code": _Markdown}
        templates.tests |= {"non_commercial": is_non_commercial, "unknown": lambda licence: UNKNOWN in licence}
        header = CardData(**self._metadata()).to_yaml()  # as YAML 1.1, which would read a bare `no` as false
        return f"---\n{header}\n---\n\n{templates.get_template('template.md').render(vars(self))}"

    def _metadata(self) -> dict[str, Any]:
        metadata = {
            "language": self.languages,
            "license": self.licence,
            "base_model": self.lineage.base_model,
            "library_name": "transformers" if self.in_transformers else "ssl-asr",
            "pipeline_tag": _TASK if self.config.head else "feature-extraction",
            "tags": ["ssl-asr"],
            "model-index": self.results and [{"name": self.repo_id.partition("/")[2], "results": self._results()}],
        }
        return {key: value for key, value in metadata.items() if value}

    def _results(self) -> list[dict[str, Any]]:
        def metric(kind: str, value: float, interval: tuple[float, float], split: str) -> dict[str, Any]:
            name = f"{split} {kind.upper()}{' with the language model' * self.with_lm}"
            return {
                "type": kind,
                "name": name,
                "value": round(value, 2),
                "args": {"interval_95": [round(end, 2) for end in interval]},
            }

        return [
            {
                "task": {"type": _TASK},
                "dataset": {"type": "private", "name": f"the publisher's {split} set", "split": split},
                "metrics": [
                    metric("wer", one.wer, one.wer_interval, split),
                    metric("cer", one.cer, one.cer_interval, split),
                ],
            }
            for split, one in self.results.items()
        ]


def _as_text(value: object) -> str:
    """On one line, with whatever Markdown or HTML would act on turned into character references."""
    if isinstance(value, _Markdown):
        return value
    markup = r"[\\`*_\[\]<>|#&~$]|:(?=//)|(?<=www)\.|@|^[-+=]"
    return re.sub(markup, lambda found: f"&#{ord(found[0])};", " ".join(str(value).split()))
