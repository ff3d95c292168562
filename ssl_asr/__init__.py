"""Self-supervised speech recognition: pretrain, fine-tune, transcribe.

Each verb is imported when it is first used, so that `ssl-asr --help` and `score` never wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ssl_asr.core.errors import Interrupted, TrainingError, UserError

if TYPE_CHECKING:
    from ssl_asr import lm
    from ssl_asr.workflows.align import align
    from ssl_asr.workflows.demo import demo
    from ssl_asr.workflows.evaluate import evaluate
    from ssl_asr.workflows.export import export
    from ssl_asr.workflows.finetune import finetune
    from ssl_asr.workflows.inspect import inspect
    from ssl_asr.workflows.load import load
    from ssl_asr.workflows.pretrain import pretrain
    from ssl_asr.workflows.pseudolabel import pseudolabel
    from ssl_asr.workflows.publish import publish
    from ssl_asr.workflows.report import report
    from ssl_asr.workflows.run import run
    from ssl_asr.workflows.score import score
    from ssl_asr.workflows.segment import segment
    from ssl_asr.workflows.stream import stream
    from ssl_asr.workflows.transcribe import transcribe
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name == "lm":
            return import_module("ssl_asr.lm")
        return getattr(import_module(f"ssl_asr.workflows.{name}"), name)


__version__ = "0.1.0"
__all__ = [
    "Interrupted",
    "TrainingError",
    "UserError",
    "align",
    "demo",
    "evaluate",
    "export",
    "finetune",
    "inspect",
    "lm",
    "load",
    "pretrain",
    "pseudolabel",
    "publish",
    "report",
    "run",
    "score",
    "segment",
    "stream",
    "transcribe",
]
