"""Language models that score whole sentences of a model's labels: ours, and causal ones of transformers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ssl_asr.core.errors import UserError
from ssl_asr.language.automaton import Sentences
from ssl_asr.language.networks import Network
from ssl_asr.language.table import Floats
from ssl_asr.nn.device import default_device
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.vocabulary import SPACE

PADDING = -1
_TOKENS_AT_A_TIME = 1024


def padded(rows: Sequence[Sequence[int]]) -> Tensor:
    tokens = np.full((len(rows), max(map(len, rows))), PADDING)
    for target, row in zip(tokens, rows, strict=True):
        target[: len(row)] = row
    return torch.from_numpy(tokens)


def surprise(predict: Callable[[Tensor], Tensor], tokens: Tensor) -> Tensor:
    """For each padded row, minus the log-probability of all its tokens but the first."""
    logits, targets = predict(tokens[:, :-1].clamp(min=0)), tokens[:, 1:]
    each = F.cross_entropy(logits.flatten(0, 1).float(), targets.flatten(), ignore_index=PADDING, reduction="none")
    return each.view_as(targets).sum(1)


class Neural(ABC):
    @abstractmethod
    def tokens(self, labels: Sequence[int]) -> list[int]:
        """With a start and an end."""

    @abstractmethod
    def predict(self, tokens: Tensor) -> Tensor: ...

    @torch.inference_mode()
    def log_probs(self, sentences: Sentences) -> Floats:
        rows = list(map(self.tokens, sentences))
        size = max(1, _TOKENS_AT_A_TIME // max(map(len, rows)))
        batches = (padded(rows[first : first + size]).to(default_device()) for first in range(0, len(rows), size))
        return -torch.cat([surprise(self.predict, batch) for batch in batches]).double().numpy(force=True)


class OwnNetwork(Neural):
    def __init__(self, network: Network, made_for: Alphabet, alphabet: Alphabet, name: object) -> None:
        own = made_for.vocabulary.labels(made_for.normaliser) | {"": made_for.vocabulary.blank}
        if made_for.vocabulary.kind != alphabet.vocabulary.kind or not own.keys() >= set(alphabet.spellings):
            lacking = " ".join(map(repr, sorted(set(alphabet.spellings) - own.keys())[:12]))
            raise UserError(
                f"{name}: this language model was trained for a model with other labels, and lacks "
                f"{lacking or alphabet.vocabulary.kind}; `lm train` makes one that fits"
            )
        self.network, self.blank = network.to(default_device()).eval().requires_grad_(False), own[""]
        #: The network's label for each of the model's. Those that spell nothing have its blank.
        self.labels = [own[spelling] for spelling in alphabet.spellings]
        #: Heads may put it first, last or twice, where text never has it.
        self.space = own.get(SPACE, PADDING) if alphabet.vocabulary.kind == "characters" else PADDING

    def tokens(self, labels: Sequence[int]) -> list[int]:
        tokens = [self.blank]
        for token in map(self.labels.__getitem__, labels):
            if token != self.blank and not (token == self.space and tokens[-1] in (self.blank, self.space)):
                tokens.append(token)
        return [*(tokens[:-1] if tokens[-1] == self.space else tokens), self.blank]

    def predict(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.network(tokens)
        return logits


class Causal(Neural):
    """It has tokens of its own, and so can only rescore."""

    def __init__(self, folder: Path, alphabet: Alphabet, name: object) -> None:
        try:
            import transformers
        except ImportError:
            raise UserError(f"{name}: this language model needs `pip install transformers`") from None
        self.alphabet = alphabet
        try:
            config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
            if not any(kind.endswith(("ForCausalLM", "LMHeadModel")) for kind in config.architectures or []):
                raise ValueError(f"it is {', '.join(config.architectures or [config.model_type])}")
            self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            precision = "auto" if default_device().type == "cuda" else torch.float32
            model: Any = transformers.AutoModelForCausalLM.from_pretrained(
                folder, trust_remote_code=False, dtype=precision
            )
        except (OSError, ValueError, RuntimeError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise UserError(f"{name}: cannot be loaded as a causal language model: {reason}") from None
        self.model, self.longest = model.to(default_device()).eval(), getattr(config, "max_position_embeddings", None)

    def tokens(self, labels: Sequence[int]) -> list[int]:
        # Such models have read sentences, not transcripts.
        text, tokenizer = self.alphabet.text(labels), self.tokenizer
        written = tokenizer(f"{text[:1].upper()}{text[1:]}.", add_special_tokens=False, split_special_tokens=True)
        first = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        return [first, *written.input_ids][: self.longest]

    def predict(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.model(tokens, use_cache=False).logits
        return logits
