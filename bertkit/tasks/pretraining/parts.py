"""What --input_file and --eval_file name: each source is text, or else records."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from ...data.io import files
from ...data.io.inputs import InMemory, Input
from ...data.pretraining import record_opening
from ...data.readers import corpus
from ...data.readers.corpus import Source
from ...errors import UsageError, flag
from ...options import PretrainingOptions
from ...storage import run_info
from . import corpora

FOR_A_NEW_VOCABULARY = {"vocab_size", "strip_accents", "keep_underscores"}
FOR_TEXT = FOR_A_NEW_VOCABULARY | {
    *("input_format", "language", "text_key", "wikipedia", "encoding", "header_line", "quotes"),
    *("holdout_fraction", "pack_documents", "short_seq_prob", "dupe_factor", "add_tokens"),
    *("trim_pairs", "keep_repeats"),
}


class Part(NamedTuple):
    """One source of a split: either `text`, or the records at the path `name`."""

    name: str
    text: Source | None = None


class Named(NamedTuple):
    """A source's name for the user, and the path of its records."""

    source: str
    records: str


def find_parts(
    options: PretrainingOptions, train: Input | None, dev: Input | None
) -> tuple[list[Part], list[Part]]:
    """Returns the sources of the training set, and those of the dev set."""
    is_output = _written_in([options.output_dir, options.resume_from, options.init_checkpoint])
    train_names, dev_names = corpora.names_in(train), corpora.names_in(dev)
    train_texts = [name for name in train_names if _is_text(name, is_output)]
    dev_texts = [name for name in dev_names if _is_text(name, is_output)]
    if not train_texts and (train or not dev_texts):
        _require_no_text_flags(options, scores_text=bool(dev_texts))
    if not train_texts and not dev_texts:
        return [Part(str(name)) for name in train_names], [Part(str(name)) for name in dev_names]

    count = len(corpora.names_in(options.input_file))  # even if this run does not read it
    forms = options.forms(count, len(dev_names))
    train_parts = _parts(train_names, train_texts, forms[:count], options.encoding, is_output)
    dev_parts = _parts(dev_names, dev_texts, forms[count:], options.encoding, is_output)
    corpus.require_usable(texts_in(train_parts + dev_parts))
    _require_apart(train_parts, dev_parts)
    if options.holdout_fraction and (dev or not train_texts):
        raise UsageError(
            f"{flag('holdout_fraction')} is for text with no {flag('eval_file')}. Leave one out."
        )
    return train_parts, dev_parts


def texts_in(parts: Iterable[Part]) -> list[Source]:
    return [part.text for part in parts if part.text]


def _is_text(name: Input, is_output: Callable[[str], bool]) -> bool:
    if isinstance(name, InMemory):
        return True
    return not is_output(name) and not record_opening.are_records(
        name, lambda: files.find_each([name], skip=is_output)[0]
    )


def _require_no_text_flags(options: PretrainingOptions, scores_text: bool) -> None:
    """For a run that trains on records. Text that is only scored is made in one pass."""
    unused = options.given & ({"dupe_factor"} if scores_text else FOR_TEXT)
    if not options.pack_documents:
        unused -= {"pack_documents"}
    if unused:
        hint = (
            f" After a flag file, add {flag('pack_documents', False)}."
            if options.pack_documents
            else ""
        )
        raise UsageError(
            f"{flag(min(unused))} is for text, and records are made already. Give it to "
            f"create_pretraining_data.py, and leave it out here.{hint}"
        )


def _parts(
    names: Sequence[Input],
    text_names: Sequence[Input],
    forms: Sequence[Mapping[str, Any]],
    encoding: str,
    is_output: Callable[[str], bool],
) -> list[Part]:
    """A text source is left out if earlier sources have all its files."""
    form_of, sources = dict(zip(names, forms, strict=False)), {}
    if text_names:
        text_forms = [form_of[name] for name in text_names]
        sources = {
            s.name: s for s in corpora.sources_of(text_names, text_forms, encoding, is_output)
        }
    kept = (
        str(name) for name in dict.fromkeys(names) if str(name) in sources or name not in text_names
    )
    return [Part(name, sources.get(name)) for name in kept]


def _require_apart(train: Sequence[Part], dev: Sequence[Part]) -> None:
    """Scoring exactly the training text is allowed. Training on a part of the dev text is not."""
    train_paths, dev_paths = (
        {files.resolved(path) for source in texts_in(parts) for path in source.paths}
        for parts in (train, dev)
    )
    if train_paths != dev_paths and (shared := train_paths & dev_paths):
        raise UsageError(
            f"{flag('input_file')} takes in the held-out {min(shared)}. Name the training text "
            "alone."
        )


def _written_in(folders: Iterable[str | None]) -> Callable[[str], bool]:
    """Returns a test for the files of these runs, which may lie inside a folder of text."""
    prefixes = tuple(
        f"{files.resolved(folder)}/{name}/"
        for folder in folders
        if folder and (stored := run_info.near(folder))
        for name in ("run.json", run_info.RECORDS, *stored.get("results", []))
    )
    return lambda path: bool(prefixes) and f"{files.resolved(path)}/".startswith(prefixes)
