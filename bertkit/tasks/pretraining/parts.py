"""What --input_file and --eval_file name: each source is text, or else records."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from ...data.io import files
from ...data.io.inputs import InMemory, Input
from ...data.pretraining import record_opening
from ...data.readers import corpus
from ...data.readers.corpus import Source
from ...errors import UsageError, flag
from ...training import Plan, run_info
from . import corpora

FOR_A_NEW_VOCABULARY = {"vocab_size", "strip_accents", "keep_underscores"}
FOR_TEXT = FOR_A_NEW_VOCABULARY | {
    *("input_format", "language", "text_key", "wikipedia", "encoding", "header_line", "quotes"),
    *("holdout_fraction", "pack_documents", "short_seq_prob", "dupe_factor", "add_tokens"),
    *("trim_pairs", "holdout_method", "keep_repeats"),
}


class Part(NamedTuple):
    """A source of a split: text, or else the records that have its name."""

    name: str
    text: Source | None = None


class Named(NamedTuple):
    """What to call a source, and the name of its records."""

    source: str
    records: str


def find_parts(plan: Plan[Any], train: Input | None, dev: Input | None) -> list[list[Part]]:
    """Those of --input_file, and those of --eval_file."""
    options = plan.options
    written = _written_in([options.output_dir, options.resume_from, options.init_checkpoint])
    splits = [corpora.names_in(train), corpora.names_in(dev)]

    def is_text(name: Input) -> bool:
        if isinstance(name, InMemory):
            return True
        return not written(name) and not record_opening.are_records(
            name, lambda: files.find_each([name], skip=written)[0]
        )

    texts = [[name for name in names if is_text(name)] for names in splits]
    for_text = {"dupe_factor"} if any(texts) else FOR_TEXT  # what is scored has one pass
    for_text = for_text - (set() if options.pack_documents else {"pack_documents"})
    if (train or not any(texts)) and not texts[0] and (unused := options.given & for_text):
        raise UsageError(
            f"{flag(min(unused))} is for text, and records are made already. Give it to "
            "create_pretraining_data.py, and leave it out here."
            + (f" After a flag file, add {flag('pack_documents', False)}." * options.pack_documents)
        )
    if not any(texts):
        return [[Part(str(name)) for name in names] for names in splits]

    listed = len(corpora.names_in(options.input_file))  # even if this run does not read it
    forms = options.forms(listed, len(splits[1]))
    parts, found = [], []
    for names, own, of_each in zip(splits, texts, (forms[:listed], forms[listed:]), strict=True):
        form_of = dict(zip(names, of_each, strict=False))
        sources = (
            corpora.sources_of(own, [form_of[n] for n in own], options.encoding, written)
            if own
            else []
        )
        by_name = {source.name: source for source in sources}
        kept = (n for n in dict.fromkeys(names) if str(n) in by_name or n not in own)
        parts.append([Part(name, by_name.get(name)) for name in map(str, kept)])
        found.append({files.resolved(path) for source in sources for path in source.paths})
    corpus.require_usable([part.text for own in parts for part in own if part.text])
    if found[0] != found[1] and (shared := found[0] & found[1]):
        raise UsageError(
            f"{flag('input_file')} takes in the held-out {min(shared)}. Name the training text "
            "alone."
        )
    if options.holdout_fraction and (dev or not texts[0]):
        raise UsageError(
            f"{flag('holdout_fraction')} is for text with no {flag('eval_file')}. Leave one out."
        )
    return parts


def _written_in(folders: Iterable[str | None]) -> Callable[[str], bool]:
    """Tells the files of these runs, for a folder of text that has their output in it."""
    own = tuple(
        f"{files.resolved(folder)}/{name}/"
        for folder in folders
        if folder and (stored := run_info.near(folder))
        for name in ("run.json", run_info.RECORDS, *stored.get("results", []))
    )
    return lambda path: bool(own) and f"{files.resolved(path)}/".startswith(own)
