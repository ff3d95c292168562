"""The JSON files of a transformers checkpoint, in both directions."""

from pathlib import Path

from pydantic import BaseModel, Field, ValidationError

from ssl_asr.checkpoints.alphabets import read_vocabulary
from ssl_asr.checkpoints.layout import CONFIG
from ssl_asr.checkpoints.transformers_families import FAMILIES, PREPROCESSOR, Json
from ssl_asr.config.recipes import nest
from ssl_asr.config.settings import explain, parse_json_file
from ssl_asr.core.errors import UserError
from ssl_asr.encoders.encoder import EncoderConfig
from ssl_asr.encoders.filterbanks import KaldiConfig
from ssl_asr.heads.ctc import CtcConfig
from ssl_asr.models.model import ModelConfig
from ssl_asr.objectives.contrastive import ContrastiveConfig
from ssl_asr.objectives.quantiser import QuantiserConfig
from ssl_asr.text.vocabulary import SPACE, Vocabulary

_PREPROCESSOR_CONFIG = "preprocessor_config.json"


class _Quantiser(BaseModel):
    num_codevector_groups: int = Field(2, gt=0)
    num_codevectors_per_group: int = 320
    codevector_dim: int = 256
    proj_codevector_dim: int = 256


class _Processor(BaseModel):
    feature_extractor: Json = {}


def read_encoder(folder: Path) -> EncoderConfig:
    theirs = parse_json_file(Json, path := folder / CONFIG)
    if (family := theirs.get("model_type")) not in list(FAMILIES):
        raise UserError(f"{path}: model_type is {family!r}; {', '.join(FAMILIES)} can be loaded")
    theirs |= {PREPROCESSOR + key: value for key, value in _read_preprocessor(folder).items()}
    try:
        return EncoderConfig(**nest(FAMILIES[str(family)].read(theirs)), family=family)
    except ValueError as error:
        raise UserError(f"{path}: {explain(error) if isinstance(error, ValidationError) else error}") from None


def _read_preprocessor(folder: Path) -> Json:
    if (path := folder / _PREPROCESSOR_CONFIG).exists():
        return parse_json_file(Json, path)
    if (path := folder / "processor_config.json").exists():
        return parse_json_file(_Processor, path).feature_extractor
    return {}


def read_model(
    folder: Path, encoder: EncoderConfig, labels: int, has_quantiser: bool, adapted_to: str | None
) -> ModelConfig:
    """`labels` are those of its CTC head, or 0."""
    theirs = parse_json_file(_Quantiser, folder / CONFIG)
    groups = theirs.num_codevector_groups
    try:
        quantiser = QuantiserConfig(
            groups=groups, codes=theirs.num_codevectors_per_group, code_width=theirs.codevector_dim // groups
        )
        objective = ContrastiveConfig(quantiser=quantiser, projection=theirs.proj_codevector_dim)
        return ModelConfig(
            encoder=encoder,
            objective=objective if has_quantiser else None,
            head=CtcConfig() if labels else None,
            vocabulary=read_vocabulary(folder, adapted_to, labels) if labels else None,
        )
    except ValidationError as error:
        raise UserError(f"{folder / CONFIG}: {explain(error)}") from None


def describe(config: ModelConfig, family: str, architecture: str) -> dict[str, Json]:
    """The files that transformers needs beside the weights, by name."""
    described = nest(FAMILIES[family].write(config.encoder) | {"model_type": family, "architectures": [architecture]})
    preprocessor, front_end = described.pop(PREPROCESSOR.rstrip(".")), config.encoder.front_end
    if isinstance(front_end, KaldiConfig):
        processor = "Wav2Vec2BertProcessor"
        preprocessor |= {"feature_extractor_type": "SeamlessM4TFeatureExtractor", "feature_size": front_end.bands}
        described["feature_projection_input_dim"] = front_end.width
    else:
        processor, masks = "Wav2Vec2Processor", described.get("feat_extract_norm") != "group"
        preprocessor |= {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "return_attention_mask": masks}
    if family == "wav2vec2-conformer":  # it holds a positional convolution that it never runs
        described |= {"num_conv_pos_embeddings": 1, "num_conv_pos_embedding_groups": config.encoder.width}
    files = {CONFIG: described, _PREPROCESSOR_CONFIG: preprocessor}
    if isinstance(objective := config.objective, ContrastiveConfig):
        described |= {
            "num_codevector_groups": objective.quantiser.groups,
            "num_codevectors_per_group": objective.quantiser.codes,
            "codevector_dim": objective.quantiser.groups * objective.quantiser.code_width,
            "proj_codevector_dim": objective.projection,
            "num_negatives": objective.negatives,
            "contrastive_logits_temperature": objective.logit_temperature,
            "diversity_loss_weight": objective.diversity_weight,
        }
    if vocabulary := config.vocabulary:
        described |= {"vocab_size": len(vocabulary.tokens), "pad_token_id": vocabulary.blank}
        files |= _describe_tokenizer(vocabulary, processor)
    return files


def _describe_tokenizer(vocabulary: Vocabulary, processor: str) -> dict[str, Json]:
    delimiter = "<space>" if "|" in vocabulary.tokens else "|"
    names = [delimiter if token == SPACE else token or f"<{n}>" for n, token in enumerate(vocabulary.tokens)]
    names[vocabulary.blank] = "<pad>"
    settings = {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "processor_class": processor,
        "word_delimiter_token": delimiter,
        "pad_token": "<pad>",
        "unk_token": "<unk>",
        "bos_token": None,
        "eos_token": None,
        "clean_up_tokenization_spaces": False,
    }
    return {"vocab.json": {name: label for label, name in enumerate(names)}, "tokenizer_config.json": settings}
