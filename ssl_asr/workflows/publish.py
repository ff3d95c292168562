"""`publish`: a model and its card, to the hub."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ssl_asr.checkpoints.layout import BUNDLED, SEEN
from ssl_asr.checkpoints.lineage import CARD, LINEAGE, UNKNOWN, Terms, is_non_commercial, lineage_of
from ssl_asr.checkpoints.locate import load_model, locate, run_file
from ssl_asr.checkpoints.publishing import stage
from ssl_asr.checkpoints.uploading import require_access, upload
from ssl_asr.core.errors import UserError
from ssl_asr.core.files import PathLike, atomically, require_unused
from ssl_asr.core.log import log
from ssl_asr.core.summary import Publication
from ssl_asr.metrics.scores import Evaluation
from ssl_asr.reports.card import Card
from ssl_asr.workflows.evaluate import evaluate


def publish(
    model: PathLike,
    repo_id: str,
    *,
    licence: str | None = None,
    public: bool = False,
    with_lm: bool = False,
    test: PathLike | None = None,
    language: str | None = None,
    origin: str | None = None,
    consent: str | None = None,
    dry_run: bool = False,
    out: PathLike | None = None,
) -> Publication:
    """Uploads the weights, the tokenizer and a card in one commit, to a repository that is private unless `public`.

    The card scores what is uploaded on the run's dev set and on `test`. `origin` and `consent` describe the data. With
    `out`, the files also stay in that new folder; a `dry_run` only writes it.
    """
    if not re.fullmatch(r"[A-Za-z0-9_][\w.-]{0,95}/[A-Za-z0-9_][\w.-]{0,95}", repo_id, re.ASCII):
        raise UserError(f"{repo_id}: expected a repository's id, as owner/name")
    if dry_run and out is None:
        raise UserError("a dry run writes the files to a folder; give --out")
    if out is not None:
        require_unused(Path(out).expanduser())
    lineage = lineage_of(source := locate(model, language))
    _require_terms(licence := licence and licence.strip().lower(), lineage.terms, dry_run)
    if with_lm and not (source / BUNDLED).is_dir():
        raise UserError(f"with_lm: {model} has no language model of its own; `lm bundle` gives it one")
    if not dry_run:
        require_access(repo_id, public)
    loaded = load_model(source, language)
    spoken = language or loaded.config.normaliser.language
    languages = [spoken] if spoken else list(dict.fromkeys(code for one in lineage.stages for code in one.languages))
    with _folder(out) as folder:
        in_transformers = stage(loaded, folder, source / BUNDLED if with_lm else None)
        results = _scores(folder, source, test) if loaded.head else {}
        size = sum(parameter.numel() for parameter in loaded.parameters())
        card = Card(
            repo_id,
            loaded.config,
            size,
            lineage,
            languages,
            licence,
            origin,
            consent,
            results,
            with_lm,
            in_transformers,
        )
        (folder / CARD).write_text(str(card), encoding="utf-8", errors="replace")
        (folder / LINEAGE).write_text(lineage.model_dump_json(indent=2), encoding="utf-8")
        files = sorted(file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file())
        url = None if dry_run else upload(folder, repo_id, public)
    if missing := [
        name for name, given in {"--language": languages, "--origin": origin, "--consent": consent}.items() if not given
    ]:
        log.warning("the card has nothing for %s", ", ".join(missing))
    return Publication(url=url, folder=out and str(out), public=public, files=files)


def _require_terms(licence: str | None, terms: Terms, dry_run: bool) -> None:
    carried = "".join(f"\n  {name}: {own}" for name, own in terms.items())
    if not (licence or dry_run):
        raise UserError(
            f"licence: choose one, such as --licence apache-2.0.{' It must respect:' * bool(terms)}{carried}"
        )
    if licence and not re.fullmatch(r"[a-z0-9][a-z0-9.+_-]*", licence):
        raise UserError(f"licence: expected the hub's id for one, such as apache-2.0 or cc-by-nc-4.0, not {licence!r}")
    if licence and any(map(is_non_commercial, terms.values())) and not is_non_commercial(licence):
        raise UserError(f"licence: {licence} allows commercial use, which this model's ancestors do not:{carried}")
    if unknown := [name for name, own in terms.items() if UNKNOWN in own]:
        log.warning("no licence is on record for %s; check that you may publish this", " or ".join(unknown))


@contextmanager
def _folder(out: PathLike | None) -> Iterator[Path]:
    """A place for a new folder."""
    if out is None:
        with tempfile.TemporaryDirectory() as temporary:
            yield Path(temporary, "model")
    else:
        with atomically(Path(out).expanduser()) as partial:
            yield partial


def _scores(folder: Path, source: Path, test: PathLike | None) -> dict[str, Evaluation]:
    """The fingerprints of the training data tell which score is which, and then stay at home."""
    if (source / SEEN).is_file():
        shutil.copyfile(source / SEEN, folder / SEEN)
    results = {}
    if dev := run_file(source, "dev.jsonl"):
        try:
            results["dev"] = evaluate(folder, dev)
        except UserError as error:
            log.warning("the card has no dev score: %s", error)
    if test := test or run_file(source, "test.jsonl"):
        results["test"] = evaluate(folder, test)
        if (role := results["test"].split) != "test":
            raise UserError(f"{test}: this was {role} data for the model, so the card cannot call it a test set")
    (folder / SEEN).unlink(missing_ok=True)
    return results
