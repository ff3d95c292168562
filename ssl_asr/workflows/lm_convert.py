"""`lm convert`: between an ARPA file and our own folder."""

from pathlib import Path

from ssl_asr.checkpoints.alphabets import read_alphabet
from ssl_asr.checkpoints.language_models import locate_language_model
from ssl_asr.checkpoints.locate import locate
from ssl_asr.checkpoints.ngram_folder import load_ngram
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, plain_suffix, require_unused
from ssl_asr.language.arpa import write_arpa


def convert(lm: PathLike, out: PathLike, *, model: PathLike | None = None, language: str | None = None) -> Path:
    """Writes our n-gram as ARPA, if `out` ends in `.arpa` or `.arpa.gz`. Otherwise it makes a folder for `model`."""
    require_unused(path := Path(out).expanduser())
    source = locate_language_model(lm)
    if source.kind not in ("ngram", "arpa"):
        raise UserError(f"{lm}: this is a neural language model, and only n-grams can be converted")
    if plain_suffix(path) == ".arpa":
        if source.kind == "arpa":
            raise UserError(f"{lm} is an ARPA file already; for a folder, give an --out without .arpa")
        write_arpa(load_ngram(source.path), path)
    elif model is None:
        raise UserError("give --model, for whose alphabet the folder is; or an --out that ends in .arpa")
    else:
        source.copy_to(path, read_alphabet(locate(model, language), language))
    return path
