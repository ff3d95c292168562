"""Heads turn an encoder's frames into labels. A new one is a file here, and a member of `HeadConfig`."""

from typing import Annotated

from pydantic import Field

from ssl_asr.heads.ctc import CtcConfig

HeadConfig = Annotated[CtcConfig, Field(discriminator="kind")]
