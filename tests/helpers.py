"""A toy language whose letters are tones, small models, and ways to run the command."""

import json
import random
import subprocess
import sys
from itertools import pairwise

import numpy as np
import soundfile
import torch
import transformers

from ssl_asr.core.geometry import FrameGeometry
from ssl_asr.core.task import Batch, Example
from ssl_asr.encoders.encoder import EncoderConfig
from ssl_asr.language.reading import Reader
from ssl_asr.text.alphabet import Alphabet
from ssl_asr.text.vocabulary import Vocabulary

PITCHES = {"a": 300, "b": 600, "c": 1100, "d": 1900, "e": 3000, " ": 4500, "_": 0}  # _ is a pause
SMALL_ENCODER = {
    "front_end": {"kind": "log_mel", "bands": 32, "channels": 4, "kernel": 3, "stride": 2},
    "width": 32,
    "layers": 2,
    "heads": 2,
    "feed_forward": 64,
    "block": {"kind": "transformer", "pre_norm": True},
    "position": {"kind": "convolution", "kernel": 5, "groups": 2},
    "attention": {"kind": "plain"},
}
# Overrides for runs of a second or two.
QUICK = {"batch.seconds": 3, "batch.update_seconds": 6, "trackers": [], "precision": "fp32"}
SMALL = QUICK | {"encoder": SMALL_ENCODER}


def speak(text, seed=0):
    time = np.arange(1600) / 16000
    tones = [0.3 * np.sin(2 * np.pi * PITCHES[letter] * time) * np.hanning(1600) for letter in f"_{text}_"]
    samples = np.concatenate(tones)
    return (samples + np.random.default_rng(seed).normal(0, 0.003, len(samples))).astype(np.float32)


def toy_words(count, seed=0):
    generator = random.Random(seed)
    return ["".join(generator.sample("abcde", generator.randint(2, 4))) for _ in range(count)]


def assert_in_order(words, seconds):
    times = [time for word in words for time in (word.start, word.end)]
    assert all(earlier <= later for earlier, later in pairwise([0, *times, seconds]))


def write_manifest(path, rows):
    lines = (row if isinstance(row, str) else json.dumps(row, ensure_ascii=False) for row in rows)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def rewritten(corpus, path, change):
    return write_manifest(path, [row | {"text": change(row["text"])} for row in read_jsonl(corpus)])


def first_cer(run):
    return read_jsonl(run / "validation.jsonl")[0]["cer"]


def write_corpus(folder, count, seed=0):
    folder.mkdir(parents=True, exist_ok=True)
    generator, rows = random.Random(seed), []
    for number in range(count):
        words = ["".join(generator.sample("abcde", generator.randint(2, 4))) for _ in range(generator.randint(1, 3))]
        rows.append({"audio": str(folder / f"{seed}-{number}.wav"), "text": " ".join(words)})
        soundfile.write(rows[-1]["audio"], speak(rows[-1]["text"], number), 16000)
    return write_manifest(folder / "data.jsonl", rows)


LETTERS = Alphabet(vocabulary=Vocabulary.of_characters("abcde"))


def sentences_of(count, seed=0):
    """Short words are common and long ones rare, as in any language."""
    generator = random.Random(seed)

    def word():
        return "".join(generator.choices("abcde", [9, 5, 3, 2, 1], k=generator.choice([1, 1, 2, 2, 3, 4])))

    return [" ".join(word() for _ in range(generator.randint(1, 7))) for _ in range(count)]


def text_of(sentences, alphabet=LETTERS):
    return Reader(alphabet).read(sentences).text


def sentences_in(text, between=" "):
    return [between.join(text.symbols[n] for n in ids[:-1]) for ids in np.split(text.ids, text.ends + 1)[:-1]]


def batch_of(texts, geometry=None):
    """Each frame's unit is the tone that sounds in it."""
    examples, geometry = [], FrameGeometry(720, 320) if geometry is None else geometry
    for text in texts:
        starts = np.arange(geometry.frames(len(samples := speak(text)))) * geometry.stride
        units = np.array([list(PITCHES).index(letter) for letter in f"_{text}_"], np.int16)[(starts + 160) // 1600]
        examples.append(Example(torch.from_numpy(samples), text, text, units))
    return Batch(examples)


def small_encoder(**changes):
    return EncoderConfig(**SMALL_ENCODER | changes).build()


def transformers_model(kind, **changes):
    """Small, with every weight random: zero biases and unit norms would hide mistakes."""
    settings = {
        "hidden_size": 32,
        "num_hidden_layers": 3,
        "num_attention_heads": 4,
        "intermediate_size": 48,
        "conv_dim": [16] * 7,
        "num_conv_pos_embeddings": 16,
        "num_conv_pos_embedding_groups": 4,
        "num_codevectors_per_group": 4,
        "codevector_dim": 12,
        "proj_codevector_dim": 10,
        "vocab_size": 9,
        **dict.fromkeys(["hidden_dropout", "attention_dropout", "activation_dropout", "layerdrop"], 0.0),
    }
    model_class = getattr(transformers, kind)
    model = model_class(model_class.config_class(**settings | changes)).eval()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.1 * torch.randn_like(parameter))
        for name, buffer in model.named_buffers():
            if "running_" in name:
                buffer.uniform_(0.5, 1.5)
    return model


LARGE = {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True}
_FEW_BUCKETS = {"num_buckets": 32, "max_bucket_distance": 100}
#: The class without its `Model` or `ForCTC`, and its settings.
ARCHITECTURES = {
    "base": ("Wav2Vec2", {}),
    "large and XLS-R": ("Wav2Vec2", LARGE),
    "MMS": ("Wav2Vec2", LARGE | {"adapter_attn_dim": 6}),
    "group norm, pre-norm, bias": ("Wav2Vec2", {"do_stable_layer_norm": True, "conv_bias": True}),
    "layer norm, post-norm, odd kernel": ("Wav2Vec2", {"feat_extract_norm": "layer", "num_conv_pos_embeddings": 7}),
    "other strides": ("Wav2Vec2", {"conv_dim": [8, 12, 16], "conv_kernel": [9, 8, 2], "conv_stride": [4, 3, 3]}),
    "hubert base": ("Hubert", {}),
    "hubert large": ("Hubert", LARGE),
    "hubert without feature norm": ("Hubert", {"feat_proj_layer_norm": False}),
    "wavlm base": ("WavLM", {}),
    "wavlm large": ("WavLM", LARGE | _FEW_BUCKETS),
    "data2vec": ("Data2VecAudio", {"num_conv_pos_embeddings": 5}),
    "conformer, relative": ("Wav2Vec2Conformer", LARGE | {"hidden_act": "swish"}),
    "conformer, rotary": ("Wav2Vec2Conformer", {"position_embeddings_type": "rotary", "rotary_embedding_base": 500}),
    "conformer, no positions": ("Wav2Vec2Conformer", {"position_embeddings_type": None}),
    "w2v-bert": ("Wav2Vec2Bert", {}),
    "w2v-bert, relative": ("Wav2Vec2Bert", {"position_embeddings_type": "relative", "conv_depthwise_kernel_size": 5}),
    "w2v-bert, rotary": ("Wav2Vec2Bert", {"position_embeddings_type": "rotary", "hidden_act": "gelu"}),
}


def save_with_processor(model, folder, normalise=True, **options):
    model.save_pretrained(folder, **options)
    if model.config.model_type == "wav2vec2-bert":
        transformers.SeamlessM4TFeatureExtractor().save_pretrained(folder)
    else:
        transformers.Wav2Vec2FeatureExtractor(do_normalize=normalise).save_pretrained(folder)
    tokens = ["<pad>", "<s>", "<unk>", "|", *"EDCBA"]
    (folder / "vocab.json").write_text(json.dumps({token: label for label, token in enumerate(tokens)}))
    return folder


def as_arguments(overrides):
    return [f"{key}={value if isinstance(value, str) else json.dumps(value)}" for key, value in overrides.items()]


def command(*arguments, processes=1):
    launcher = ["-m", "torch.distributed.run", "--nnodes=1", f"--nproc-per-node={processes}", *_LOOPBACK]
    return [sys.executable, *(launcher if processes > 1 else []), "-m", "ssl_asr", *map(str, arguments)]


_LOOPBACK = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]


def run(*arguments, processes=1, environment=None, code=0):
    call = command(*arguments, processes=processes)
    done = subprocess.run(call, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == code, done.stderr
    return done
