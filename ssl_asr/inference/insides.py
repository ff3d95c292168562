"""What a model sees and attends to in one utterance."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ssl_asr.audio.samples import Samples
from ssl_asr.decoding.hypotheses import Word
from ssl_asr.encoders.attention import Attention
from ssl_asr.encoders.spectra import log_mel
from ssl_asr.heads.attending import AttendingHead
from ssl_asr.inference.recogniser import Recogniser

_NEAR_SECONDS = 0.2  # further off, the same letter of another word would show


class Insides(NamedTuple):
    """Each picture has time from left to right."""

    words: list[Word]
    spectra: Tensor
    alignment: Tensor | None  # [labels heard, frames]: CTC's probability of each, near its own time
    self_attention: Tensor | None  # [queries, keys], in the middle block, over all its heads
    decoder_attention: Tensor | None  # [labels heard, frames]


@torch.inference_mode()
def look_inside(recogniser: Recogniser, samples: Samples) -> Insides:
    model, config, seen = recogniser.model, recogniser.encoder.config, list[Tensor]()

    def watch(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if isinstance(module, Attention) and config.attention.kind in ("plain", "rotary") and not config.streaming:
            seen.append(module.weights(*inputs))

    block = recogniser.encoder.blocks[config.middle_layer - 1]
    with getattr(block, "attention", block).register_forward_pre_hook(watch):
        frames = recogniser.encode_samples([samples])
    best = recogniser.search_frames(frames, several=False)[0].hypotheses[0]
    labels, frames = best.labels, frames.with_values(frames.values.float())
    starts = torch.tensor([one.start for one in best.emissions])[:, None]
    near = (torch.arange(len(frames.values)) - starts).abs() <= config.frames_in(_NEAR_SECONDS)
    return Insides(
        model.words(best),
        log_mel([torch.from_numpy(samples)], 64).values.T.flip(0),
        recogniser.label_scores(frames).values.exp()[:, labels].T.cpu() * near if model.ctc and labels else None,
        seen[0] if seen else None,
        model.head.attention(frames, labels) if isinstance(model.head, AttendingHead) and labels else None,
    )
