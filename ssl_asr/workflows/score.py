"""`score`: error rates from files of transcripts."""

from pathlib import Path

from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike
from ssl_asr.core.log import log
from ssl_asr.data.corpus import MODEL_LABELLED, common_language
from ssl_asr.data.transcripts import Transcripts, read_transcripts
from ssl_asr.metrics import scores
from ssl_asr.text.normaliser import Normaliser


def score(
    reference: PathLike,
    hypothesis: PathLike,
    second: PathLike | None = None,
    *,
    language: str | None = None,
    alphabet: str = "",
    verbatim: bool = False,
) -> scores.Comparison:
    """Lines are matched by id where both files have ids, and otherwise by position.

    With a `second` hypothesis, a paired bootstrap tells whether the two really differ. `verbatim` keeps case and
    punctuation, as phones need.
    """
    said = read_transcripts(Path(reference))
    if any(row.labelled_by for row in said.rows.values()):
        raise UserError(f"{reference}: {MODEL_LABELLED}")
    language = language or common_language(row.language for row in said.rows.values())
    normaliser = Normaliser(language=language, alphabet=alphabet, verbatim=verbatim)
    references = [scores.Reference(row.text or "", row.speaker, row.audio, row.language) for row in said.rows.values()]
    if not any(normaliser(one.text) for one in references):
        raise UserError(f"{reference}: holds no words, so there is no error rate")
    systems = [_matched(said, Path(path)) for path in (hypothesis, second) if path is not None]
    result = scores.Comparison(**dict(scores.score(references, systems[0], normaliser)))
    if second is not None:
        result.second = scores.score(references, systems[1], normaliser)
        result.difference = scores.compare(references, systems[0], systems[1], normaliser)
    return result


def _matched(said: Transcripts, path: Path) -> list[str]:
    heard = read_transcripts(path)
    texts = {name: row.text or "" for name, row in heard.rows.items()}
    if not (said.by_id and heard.by_id):
        return _by_position([row.text or "" for row in said.rows.values()], list(texts.values()), path)
    missing, extra = (
        [name for name in one if name not in other] for one, other in ((said.rows, texts), (texts, said.rows))
    )
    if len(missing) == len(said.rows):
        raise UserError(f"{path}: none of its ids (such as {extra[0]!r}) is in the reference (such as {missing[0]!r})")
    if missing:
        log.warning("%s lacks %d ids, such as %r; their words count as deletions", path, len(missing), missing[0])
    if extra:
        log.warning("%s has %d ids that the reference lacks, such as %r; they are ignored", path, len(extra), extra[0])
    return [texts.get(name, "") for name in said.rows]


def _by_position(said: list[str], heard: list[str], path: Path) -> list[str]:
    """Blank lines at the end of either file do not count."""
    if any(said[len(heard) :]) or any(heard[len(said) :]):
        raise UserError(
            f"{path}: has {len(heard)} lines and the reference {len(said)}; without ids they must be as many"
        )
    return (heard + [""] * len(said))[: len(said)]
