"""Self-supervised objectives. A new one is a file here, and a member of `ObjectiveConfig`."""

from typing import Annotated

from pydantic import Field

from ssl_asr.objectives.bestrq import BestRqConfig
from ssl_asr.objectives.contrastive import ContrastiveConfig
from ssl_asr.objectives.hubert import HubertConfig

ObjectiveConfig = Annotated[HubertConfig | ContrastiveConfig | BestRqConfig, Field(discriminator="kind")]
