"""Heads turn an encoder's frames into labels. A new one is a file here, and a member of `HeadConfig`."""

from typing import Annotated

from pydantic import Field

from ssl_asr.heads.ctc import CtcConfig
from ssl_asr.heads.gru import GruConfig
from ssl_asr.heads.hybrid import HybridConfig
from ssl_asr.heads.segmental import SegmentalConfig
from ssl_asr.heads.transducer import TransducerConfig

HeadConfig = Annotated[
    CtcConfig | HybridConfig | GruConfig | TransducerConfig | SegmentalConfig, Field(discriminator="kind")
]
