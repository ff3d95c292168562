"""`lm bundle`: a language model as part of a model."""

import shutil
from pathlib import Path

from ssl_asr.checkpoints.alphabets import read_alphabet
from ssl_asr.checkpoints.language_models import locate_language_model
from ssl_asr.checkpoints.layout import BUNDLED
from ssl_asr.checkpoints.locate import locate
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, atomically, require_unused


def bundle(model: PathLike, lm: PathLike, *, out: PathLike | None = None, language: str | None = None) -> Path:
    """Copies `lm`, with its tuned weights, into the model's folder, or into a new copy of it at `out`."""
    folder, source = locate(model, language), locate_language_model(lm)
    alphabet = read_alphabet(folder, language)
    if source.kind == "causal":
        raise UserError(f"{lm}: only n-grams and what `lm train` made can be bundled; give this one to --rescore")
    if out is None:
        if not Path(model).expanduser().exists():
            raise UserError(f"{model} is not a folder of yours; give --out, for a copy of it with the language model")
        if (folder / BUNDLED).exists():
            raise UserError(f"{folder / BUNDLED} is bundled already, and is never overwritten; remove it or give --out")
        source.copy_to(folder / BUNDLED, alphabet)
        return folder
    require_unused(copy := Path(out).expanduser())
    with atomically(copy) as partial:
        source.copy_to(partial / BUNDLED, alphabet)
        for file in filter(Path.is_file, folder.iterdir()):
            shutil.copyfile(file, partial / file.name)
    return copy
