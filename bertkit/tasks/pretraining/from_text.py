"""Text that run_pretraining.py is given: it becomes records in the output folder, once.

A file there is named after all that it depends on, so one that is whole can be used again.
"""

import collections
import dataclasses
import hashlib
import itertools
import logging
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

from ...data import Vocabulary
from ...data.io import files
from ...data.pretraining import holding_out, manifest, record_making, record_opening
from ...data.pretraining.record_making import Mapper
from ...data.pretraining.record_opening import PretrainingRecords
from ...data.pretraining.shards import Recipe
from ...data.readers import repeats
from ...data.readers.corpus import Source
from ...data.tokenization.vocabulary_learning import learn_vocabulary
from ...display.reporting import log, report_fit, set_level
from ...errors import UsageError, flag
from ...options.corpus import MASKING
from ...training import Plan, Setup, run_info
from ...training.dry_run import size_of
from . import corpora, text_options
from .parts import FOR_A_NEW_VOCABULARY, Named, Part
from .sampling import Reading

HOLDOUT_FRACTION = 0.05
HOLDOUT_BYTES = 2**21  # at most, so that scoring a large corpus stays quick


def write(
    plan: Plan[Any], train: list[Part], dev: list[Part], mapper: Mapper
) -> tuple[Setup[Any], list[Named], list[Named]]:
    """Opens the model, and gives the records of each split. With no `dev`, text is held out."""
    peeked = [[record_opening.peek(p.name) for p in parts if not p.text] for parts in (train, dev)]
    records = [*peeked[0], *peeked[1]]
    texts = [part.text for part in train if part.text]
    options = text_options.resolve(plan, records, peeked[0], bool(texts))
    holds_out = not dev and len(texts) == len(train) and options.holdout_fraction != 0
    if texts and (dev or holds_out):
        options = text_options.keeping_the_best(plan.folder, options)
    plan = dataclasses.replace(plan, options=options)
    vocabulary = next((r.vocabulary for r in records if r.vocabulary), None)
    if vocabulary or plan.checkpoint or plan.options.vocab_file:
        if unused := plan.options.given & FOR_A_NEW_VOCABULARY:
            raise UsageError(
                f"{flag(min(unused))} is for a new vocabulary, and this run has one. Leave it out."
            )
    elif not texts or records:
        raise UsageError(
            f"The records do not say which vocabulary made them. Give {flag('vocab_file')}."
        )
    elif plan.options.add_tokens:
        raise UsageError(f"{flag('add_tokens')} is for a checkpoint's vocabulary. Leave it out.")
    else:
        vocabulary = _learn(plan, texts)
    setup = plan.open(plan.options.model_size or "tiny", vocabulary)
    options = setup.options

    def recipe(beside: Sequence[PretrainingRecords], is_dynamic: bool) -> Recipe:
        """Text is made like the records of its split. The seed decides nothing of it."""
        usual = Recipe.of(setup.tokenizer.vocabulary, options.but(seed=None))
        if beside:
            like = {"max_predictions_per_seq": beside[0].max_predictions_per_seq}
            like |= {"next_sentence": beside[0].next_sentence}
            usual, is_dynamic = dataclasses.replace(usual, **like), not beside[0].has_masks  # type: ignore[arg-type]
        if is_dynamic:  # so that other masks use the same records
            plain = {n: getattr(Recipe, n) for n in (*MASKING, "max_predictions_per_seq")}
            usual = dataclasses.replace(usual, **plain)
        once = (is_dynamic or usual.left_to_right) and not options.is_given("dupe_factor")
        passes = 1 if once else usual.dupe_factor
        trims = options.trim_pairs
        trims = not (is_dynamic or usual.left_to_right) if trims is None else trims
        return dataclasses.replace(
            usual, dynamic_masking=is_dynamic, dupe_factor=passes, trim_pairs=trims
        )

    is_masked = options.objective == "masked_lm"
    for_train = recipe(peeked[0], bool(options.dynamic_masking))
    for_dev = recipe(peeked[1], is_masked and options.dynamic_masking is not False)
    if options.holdout_fraction and not holds_out:
        raise UsageError(
            f"Only text can be held out, and some sources are records. Give {flag('eval_file')}."
        )
    named, held_out = [], []
    with corpora.without_repeats(options, [[text] for text in texts], for_train) as onces:
        readings = [Reading(s, options.dry_run, own) for s, own in zip(texts, onces, strict=True)]
        paths = _records(setup, "train", readings, for_train, holds_out, mapper)
    for part in train:
        path = paths.get(part.name, part.name)
        named.append(Named(part.name, path))
        held_out += [Named(part.name, record_making.holdout_name(path))] if holds_out else []
    scored = [Reading(part.text, options.dry_run) for part in dev if part.text]
    for_dev = dataclasses.replace(for_dev, dupe_factor=1)
    paths = _records(setup, "eval", scored, for_dev, False, mapper)
    held_out += [Named(part.name, paths.get(part.name, part.name)) for part in dev]
    return setup, named, held_out


def count_shared(setup: Setup[Any], train: Sequence[Part], dev: Sequence[Part]) -> int | None:
    """How many documents of --eval_file are mostly in --input_file too, if both are text."""
    sources = [[part.text for part in parts if part.text] for parts in (train, dev)]
    if not train or not dev or sum(map(len, sources)) < len(train) + len(dev):
        return None
    path = _place(setup, "shared-{}.json", [*sources[0], *sources[1]], len(train))
    _reserve(setup, [path], are_made=True)
    if not files.is_file(path):
        dry_run = setup.options.dry_run
        level = set_level(logging.ERROR)  # reading them the first time said all that there is
        try:
            trained, scored = (
                ([repeats.digest([x]) for x in d] for s in own for d in Reading(s, dry_run))
                for own in sources
            )
            documents = [*scored]
            new = {*itertools.chain.from_iterable(documents)}
            new.difference_update(itertools.chain.from_iterable(trained))
            shared = (2 * sum(map(new.__contains__, own)) < len(own) for own in documents)
            files.write_json(path, sum(shared))
        finally:
            set_level(level)
    return int(files.read_json(path))


def _fraction(options: Any, source: Source) -> float:
    size = sum(files.version(path)[0] for path in source.paths)
    return float(options.holdout_fraction or min(HOLDOUT_FRACTION, HOLDOUT_BYTES / max(size, 1)))


def _place(step: Plan[Any] | Setup[Any], pattern: str, sources: Sequence[Source], how: Any) -> str:
    """A path for what these sources give in this way. Only a run that trains keeps it."""
    stamps = [
        (files.resolved(p), files.version(p), s.form, s.encoding) for s in sources for p in s.paths
    ]
    name = pattern.format(hashlib.sha256(ascii([stamps, how]).encode()).hexdigest()[:12])
    if step.options.do_train and step.folder.writes:
        return step.folder.path(run_info.RECORDS, name)
    return os.path.join(step.folder.scratch(step.devices), name)


def _reserve(step: Plan[Any] | Setup[Any], paths: Iterable[str], are_made: bool = False) -> None:
    if step.options.do_train and step.folder.writes:
        names = [f"{run_info.RECORDS}/{os.path.basename(path)}" for path in paths]
        if not are_made:
            step.folder.prepare(step.options, step.head.__name__, names)
        step.folder.reserve(names)


def _learn(plan: Plan[Any], sources: Sequence[Source]) -> Vocabulary:
    options = plan.options
    size = options.vocab_size
    if options.bert_config_file and not options.is_given("vocab_size"):
        size = files.read_json(options.bert_config_file).get("vocab_size", size)
    how = size, bool(options.do_lower_case), options.strip_accents, options.keep_underscores
    path = _place(plan, "vocab-{}.json", sources, how)
    _reserve(plan, [path])
    if not files.is_file(path):
        log.info(
            f"There is no checkpoint or {flag('vocab_file')}, so a vocabulary is learned first."
        )
        documents = (d for s in sources for d in Reading(s, options.dry_run))
        files.write_json(path, learn_vocabulary((s for d in documents for s in d), *how).to_json())
    vocabulary = Vocabulary.from_json(files.read_json(path))
    log.info(f"The vocabulary has {len(vocabulary):,} tokens ({vocabulary.casing}).")
    return vocabulary


def _records(
    setup: Setup[Any],
    split: str,
    readings: Sequence[Reading],
    recipe: Recipe,
    holds_out: bool,
    mapper: Mapper,
) -> dict[str, str]:
    """By the source's name. What is held out of one, or dropped, depends on those before it."""
    options, paths, sources = setup.options, {}, [reading.source for reading in readings]
    seen = holding_out.Seen() if holds_out and options.holdout_method != "any" else None
    unread: list[tuple[Reading, float]] = []
    for count, (source, reading) in enumerate(zip(sources, readings, strict=True)):
        fraction = _fraction(options, source) if holds_out else 0.0
        drops = reading.once and ("own repeats" if options.input_weights else "repeats")
        inputs = sources[0 if seen or drops else count : count + 1]
        how = recipe, fraction, bool(seen), *filter(None, [drops])
        paths[source.name] = path = _place(setup, f"{split}-{{}}.tfrecord", inputs, how)
        outputs = [path, *([record_making.holdout_name(path)] if holds_out else [])]
        _reserve(setup, [name + ending for name in outputs for ending in ("", manifest.SUFFIX)])
        is_unfinished = files.gfile.isdir(path + manifest.UNFINISHED_SUFFIX)
        if all(map(_is_whole, outputs)) and not is_unfinished:
            log.info(f"The records of {source.name} are made already.")
            if seen or drops:
                unread.append((reading, fraction))
        else:
            for earlier, share in unread:
                sided = holding_out.sides(
                    earlier, [earlier.source], share, recipe.seed, seen, never_none=True
                )
                collections.deque(sided, 0)
            unread = []
            _make(setup, reading, path, recipe, fraction, seen, mapper)
        found = filter(None, map(manifest.Manifest.find, outputs))
        _reserve(setup, (file.path for own in found for file in own.files), are_made=True)
    corpora.report_copies(seen)
    return paths


def _is_whole(name: str) -> bool:
    found = manifest.Manifest.find(name)
    return found is not None and all(
        files.is_file(file.path) and files.version(file.path)[0] == file.size
        for file in found.files
    )


def _make(
    setup: Setup[Any],
    reading: Reading,
    path: str,
    recipe: Recipe,
    fraction: float,
    seen: holding_out.Seen | None,
    mapper: Mapper,
) -> None:
    dry_run, began = setup.folder.dry_run, time.monotonic()
    before = size_of(setup.folder.name) if dry_run else 0
    source = reading.source
    documents = corpora.checked(reading, source, recipe)
    sided = holding_out.sides(documents, [source], fraction, recipe.seed, seen, never_none=True)
    written, _ = record_making.write_records([sided], path, recipe, fraction > 0, mapper)
    is_new = not (setup.checkpoint or setup.options.vocab_file)
    report_fit(f"{source.name} ({recipe.vocabulary.casing})", written[path], is_new)
    for name, counts in written.items():
        shown = "a scratch folder" if dry_run or setup.options.is_temporary else name
        what = corpora.summary(shown, counts, recipe.left_to_right)
        log.info(what if name == path else f"Held out: {what[0].lower()}{what[1:].splitlines()[0]}")
    if recipe.has_next_sentence:
        corpora.warn_of_one_document(f"The text of {source.name}", written[path], source)
    if dry_run and (more := reading.scale - 1):
        log.info(f"That is a sample of {1 / reading.scale:.1%} of {source.name}.")
        seconds = time.monotonic() - began - reading.seconds_after
        dry_run.skipped_seconds += more * seconds - reading.seconds_after
        dry_run.skipped_bytes += round(more * (size_of(setup.folder.name) - before))
        dry_run.scales[source.name] = reading.scale
