"""Self-supervised objectives. A new one is a file here, and a member of `ObjectiveConfig`."""

from typing import Annotated

from pydantic import Field

from ssl_asr.objectives.contrastive import ContrastiveConfig

ObjectiveConfig = Annotated[ContrastiveConfig, Field(discriminator="kind")]
