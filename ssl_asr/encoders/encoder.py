"""The encoder of wav2vec2, HuBERT, WavLM, w2v-BERT and their kin."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self, cast

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ssl_asr.config.settings import Settings
from ssl_asr.core.errors import UserError
from ssl_asr.core.frames import Frames, Packing
from ssl_asr.core.geometry import SAMPLE_RATE
from ssl_asr.encoders.attention import Attention, AttentionConfig, GatedConfig, PlainConfig
from ssl_asr.encoders.conformer import ConformerConfig, LightConfig
from ssl_asr.encoders.context import Context, DropoutConfig, Shape
from ssl_asr.encoders.distortion import ANOTHER_VOICE, DistortionConfig
from ssl_asr.encoders.filterbanks import KaldiConfig, LogMelConfig, LogMelFrontEnd
from ssl_asr.encoders.positions import ConvolutionConfig, PositionConfig
from ssl_asr.encoders.streaming import StreamingConfig
from ssl_asr.encoders.transformer import TransformerConfig
from ssl_asr.encoders.waveform import WaveformConfig
from ssl_asr.nn.chunks import Chunks, Past
from ssl_asr.nn.kernels import Linear
from ssl_asr.nn.norm import LayerNorm
from ssl_asr.nn.random import dropout

_NO_DROPOUT = DropoutConfig()

Family = Literal["wav2vec2", "hubert", "wavlm", "data2vec-audio", "wav2vec2-conformer", "wav2vec2-bert"]
FrontEndConfig = Annotated[WaveformConfig | LogMelConfig | KaldiConfig, Field(discriminator="kind")]
BlockConfig = Annotated[TransformerConfig | ConformerConfig | LightConfig, Field(discriminator="kind")]


class EncoderConfig(Settings):
    """The architecture. The defaults are wav2vec2 BASE."""

    family: Family = "wav2vec2"  # what it is exported as, where several have its architecture
    front_end: FrontEndConfig = WaveformConfig()
    feature_norm: bool = True
    position: PositionConfig = ConvolutionConfig()
    block: BlockConfig = TransformerConfig()
    attention: AttentionConfig = PlainConfig()
    width: PositiveInt = 768
    layers: int = Field(12, gt=0, le=256)
    heads: PositiveInt = 12
    feed_forward: PositiveInt = 3072
    norm_eps: PositiveFloat = 1e-5
    streaming: StreamingConfig | None = None

    @model_validator(mode="after")
    def _width_divides(self) -> Self:
        if self.width % self.heads or self.width % getattr(self.position, "groups", 1):
            raise ValueError("width must be a multiple of heads and of position.groups")
        if self.attention.kind in ("rotary", "sinusoid") and self.width // self.heads % 2:
            raise ValueError(f"{self.attention.kind} positions need heads of an even width")
        return self

    @property
    def pre_norm(self) -> bool:
        return self.block.outer_norm != "before"

    @property
    def is_small(self) -> bool:
        """Such encoders train for minutes, and want other settings than the published ones."""
        return self.width < 512

    @property
    def middle_layer(self) -> int:
        return (self.layers + 1) // 2

    @property
    def usual_distortion(self) -> dict[str, float]:
        """Only the log-mel front end can do any."""
        return ANOTHER_VOICE if isinstance(self.front_end, LogMelConfig) else {}

    def frames_in(self, seconds: float) -> int:
        return round(seconds * SAMPLE_RATE / self.front_end.geometry.stride)

    def build(self) -> "Encoder":
        """An encoder with random weights."""
        encoder = Encoder(self)
        encoder.initialise()
        return encoder


@dataclass(frozen=True)
class Encoded:
    output: Frames
    features: Tensor  # the front end's, normalised and never masked
    hidden_states: list[Tensor]  # the input of the first block, then each block's output


class Encoder(nn.Module):
    """`encoder(encoder.features(waveforms))`: two calls, so that frozen features can be cached."""

    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        self.config = config
        self.geometry = config.front_end.geometry
        self.dropout = _NO_DROPOUT
        self.recompute_blocks = False
        self.run_dropped_blocks = False  # where processes hold shards of a block, and all must call it together
        features, width, eps = config.front_end.width, config.width, config.norm_eps
        self.front_end = config.front_end.build()
        self.feature_norm = LayerNorm(features, eps) if config.feature_norm else nn.Identity()
        self.projection = Linear(features, width)
        self.mask_embedding = nn.Parameter(torch.zeros(width))
        self.position = config.position.build(width)
        self.norm = nn.Identity() if config.block.outer_norm == "none" else LayerNorm(width, eps)
        attention, shape = config.attention, Shape(width, config.heads, config.feed_forward, eps)
        gated = isinstance(attention, GatedConfig) and attention
        self.bucket_bias = nn.Parameter(torch.zeros(gated.buckets, config.heads)) if gated else None
        self.blocks = nn.ModuleList(config.block.build(shape, attention) for _ in range(config.layers))
        if isinstance(last := getattr(self.blocks[-1], "attention", None), Attention):
            last.qkv.repays_precision = True  # its errors go into an exponent, and then straight to the output

    def features(self, waveforms: Sequence[Tensor], past: Past | None = None) -> Frames:
        """With a `past`, the one waveform goes on where the last whole chunk ended."""
        if not (streaming := self.config.streaming):
            return cast(Frames, self.front_end(waveforms))
        chunks, pool = streaming.cut(waveforms, self.geometry, past)
        frames: Frames = self.front_end(chunks, pool)
        return replace(frames, packing=pool.utterances(frames.packing))

    def forward(
        self,
        features: Frames,
        time_mask: Tensor | None = None,
        channel_mask: Tensor | None = None,
        layers: int | None = None,
        past: Past | None = None,
    ) -> Encoded:
        """`time_mask` is [rows] and `channel_mask` is [utterances, width]; true hides. It stops after `layers`."""
        rates, packing = self._rates, features.packing
        normalised = self.feature_norm(features.values)
        x = dropout(self.projection(normalised), rates.input)
        if time_mask is not None:
            x = torch.where(time_mask[:, None], self.mask_embedding.to(x.dtype), x)
        if channel_mask is not None:
            x = x.masked_fill(channel_mask[packing.owner], 0.0)
        if self.position:
            x = x + self.position(x, self._context(packing, past))
        x = dropout(x if self.config.pre_norm else self.norm(x), rates.hidden)
        states = self.through_blocks(features.with_values(x), slice(layers), past)
        return Encoded(features.with_values(self.read_out(states[-1])), normalised, states)

    def through_blocks(self, state: Frames, which: slice, past: Past | None = None) -> list[Tensor]:
        """That state, and then each of those blocks' output."""
        rates, states = self._rates, [x := state.values]
        context = self._context(state.packing, past)
        for block in list(self.blocks)[which]:
            if rates.layer and torch.rand(()) < rates.layer:
                x = x + 0 * block(x, context) if self.run_dropped_blocks else x
            elif self.recompute_blocks and self.training:
                x = checkpoint(block, x, context, use_reentrant=False)
            else:
                x = block(x, context)
            states.append(x)
        return states

    def _context(self, packing: Packing, past: Past | None) -> Context:
        streaming = self.config.streaming
        chunks = Chunks(packing, streaming.chunk, streaming.left, past) if streaming else None
        return Context(packing, self._rates, self.bucket_bias, chunks)

    @property
    def _rates(self) -> DropoutConfig:
        return self.dropout if self.training else _NO_DROPOUT

    def encode(self, waveforms: Sequence[Tensor], past: Past | None = None) -> Encoded:
        encoded: Encoded = self(self.features(waveforms, past), past=past)
        if past:
            past.frames += len(encoded.features)
        return encoded

    def distort_with(self, distortion: DistortionConfig) -> None:
        if isinstance(self.front_end, LogMelFrontEnd):
            self.front_end.distortion = distortion
        elif distortion:
            raise UserError("distortion: only the log_mel front end can do this; leave it unset, or use another recipe")

    @property
    def distorts(self) -> bool:
        """Whether the front end now gives other features each time."""
        return self.training and isinstance(self.front_end, LogMelFrontEnd) and bool(self.front_end.distortion)

    def read_out(self, state: Tensor) -> Tensor:
        """The encoder's output, if the block that gave `state` were its last."""
        return self.norm(state) if self.config.pre_norm else state

    def keep_lower_layers(self, count: int) -> None:
        self.config = self.config.changed(layers=count)
        self.blocks = self.blocks[:count]

    def freeze_lower_layers(self, count: int) -> None:
        """Those blocks and everything below them, so that the backward pass ends there."""
        below = self.front_end, self.feature_norm, self.projection, self.position, self.mask_embedding
        for part in (*below, self.bucket_bias, *self.blocks[:count], *([] if self.config.pre_norm else [self.norm])):
            if part is not None:
                part.requires_grad_(False)

    @torch.no_grad()
    def initialise(self) -> None:
        """The distributions of the original wav2vec 2.0, where they differ from the modules' own."""
        for module in self.blocks.modules():
            if isinstance(module, nn.Linear):
                module.weight.normal_(std=0.02)
                if module.bias is not None:
                    module.bias.zero_()
        self.mask_embedding.uniform_()
