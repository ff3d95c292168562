"""The verbs for language models. As in the package, each is imported when it is first used."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ssl_asr.workflows.lm_bundle import bundle
    from ssl_asr.workflows.lm_convert import convert
    from ssl_asr.workflows.lm_train import train
    from ssl_asr.workflows.lm_tune import tune
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"ssl_asr.workflows.lm_{name}"), name)


__all__ = ["bundle", "convert", "train", "tune"]
