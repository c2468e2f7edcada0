"""Makes run_pretraining.py's text into records, once, in the output folder's records/.

Each file there is named by a digest of all that it depends on, so a complete file can be reused.
"""

import collections
import dataclasses
import hashlib
import itertools
import logging
import os
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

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
from ...options import PretrainingOptions
from ...options.corpus import MASKING
from ...storage import run_info
from ...storage.output_folder import OutputFolder
from ...training import Plan, Setup
from . import corpora
from .parts import FOR_A_NEW_VOCABULARY, Named, Part, texts_in
from .sampling import Reading

HOLDOUT_FRACTION = 0.05
HOLDOUT_BYTES = 2**21  # at most, so that evaluating a large corpus stays quick
Options = PretrainingOptions


class Made(NamedTuple):
    """Each source's records. `scales` is as in `Data`."""

    train: list[Named]
    dev: list[Named]
    scales: dict[str, float]


class Cache:
    """Where the files go. Only a run that trains in an output folder keeps them."""

    def __init__(self, run: Plan[Options] | Setup[Options], options: Options) -> None:
        self.run, self.options, self.folder = run, options, None
        if isinstance(run.output, OutputFolder) and run.output.writes and options.do_train:
            self.folder = run.output

    def path(self, pattern: str, sources: Sequence[Source], how: Any) -> str:
        """Returns the path of what these sources give when they are processed in this way."""
        stamps = [
            (files.resolved(p), files.version(p), s.form, s.encoding)
            for s in sources
            for p in s.paths
        ]
        name = pattern.format(hashlib.sha256(ascii([stamps, how]).encode()).hexdigest()[:12])
        if self.folder:
            return self.folder.path(run_info.RECORDS, name)
        return os.path.join(self.run.devices.scratch(self.run.output), name)

    def prepare(self, paths: Iterable[str]) -> None:
        """Checks that the folder may be used, before these files are written."""
        if self.folder:
            self.folder.prepare_records(self.options, self.run.head.__name__, _entries(paths))

    def add(self, paths: Iterable[str]) -> None:
        if self.folder:
            self.folder.reserve_records(_entries(paths))


def _entries(paths: Iterable[str]) -> list[str]:
    return [f"{run_info.RECORDS}/{os.path.basename(path)}" for path in paths]


def peek(parts: Sequence[Part]) -> list[PretrainingRecords]:
    """Opens the start of each part that is records already."""
    return [record_opening.peek(part.name) for part in parts if not part.text]


def vocabulary_for(
    plan: Plan[Options],
    texts: Sequence[Source],
    records: Sequence[PretrainingRecords],
    options: Options,
) -> Vocabulary | None:
    """Returns the records' vocabulary, or learns one. None leaves it to the model's files."""
    vocabulary = next((opened.vocabulary for opened in records if opened.vocabulary), None)
    if vocabulary or plan.checkpoint or options.vocab_file:
        if unused := options.given & FOR_A_NEW_VOCABULARY:
            raise UsageError(
                f"{flag(min(unused))} is for a new vocabulary, and this run has one. Leave it out."
            )
        return vocabulary
    if not texts or records:
        raise UsageError(
            f"The records do not say which vocabulary made them. Give {flag('vocab_file')}."
        )
    if options.add_tokens:
        raise UsageError(f"{flag('add_tokens')} is for a checkpoint's vocabulary. Leave it out.")
    return _learn_vocabulary(plan, options, texts)


def _learn_vocabulary(
    plan: Plan[Options], options: Options, sources: Sequence[Source]
) -> Vocabulary:
    size, cache = options.vocab_size, Cache(plan, options)
    if options.bert_config_file and not options.is_given("vocab_size"):
        size = files.read_json(options.bert_config_file).get("vocab_size", size)
    how = size, bool(options.do_lower_case), options.strip_accents, options.keep_underscores
    path = cache.path("vocab-{}.json", sources, how)
    cache.prepare([path])
    if not files.is_file(path):
        log.info(
            f"There is no checkpoint or {flag('vocab_file')}, so a vocabulary is learned first."
        )
        documents = itertools.chain(*(Reading(source, plan.pacer.skips_work) for source in sources))
        files.write_json(
            path, learn_vocabulary(itertools.chain.from_iterable(documents), *how).to_json()
        )
    vocabulary = Vocabulary.from_json(files.read_json(path))
    log.info(f"The vocabulary has {len(vocabulary):,} tokens ({vocabulary.casing}).")
    return vocabulary


def write(
    setup: Setup[Options], train: list[Part], dev: list[Part], holds_out: bool, mapper: Mapper
) -> Made:
    """Makes the records of every text. With `holds_out`, the dev set is a part of each text."""
    options, texts, samples = setup.options, texts_in(train), setup.pacer.skips_work
    recipe = _recipe(setup, peek(train), is_dynamic=bool(options.dynamic_masking))
    with corpora.without_repeats(options, [[text] for text in texts], recipe) as filters:
        readings = [Reading(text, samples, once) for text, once in zip(texts, filters, strict=True)]
        train_paths = _RecordWriter(setup, recipe, holds_out, mapper).write("train", readings)
    train_records = [Named(part.name, train_paths.get(part.name, part.name)) for part in train]

    is_dynamic = options.objective == "masked_lm" and options.dynamic_masking is not False
    recipe = dataclasses.replace(_recipe(setup, peek(dev), is_dynamic), dupe_factor=1)
    dev_readings = [Reading(text, samples) for text in texts_in(dev)]
    dev_paths = _RecordWriter(setup, recipe, False, mapper).write("eval", dev_readings)
    dev_records = [Named(part.name, dev_paths.get(part.name, part.name)) for part in dev]
    if holds_out:
        dev_records = [
            Named(name, record_making.holdout_name(path)) for name, path in train_records
        ]
    return Made(
        train_records, dev_records, {reading.source.name: reading.scale for reading in readings}
    )


def _recipe(
    setup: Setup[Options], beside: Sequence[PretrainingRecords], is_dynamic: bool
) -> Recipe:
    """Text is made like any records `beside` it in its split. --seed has no effect on it."""
    options = setup.options
    recipe = dataclasses.replace(Recipe.of(setup.tokenizer.vocabulary, options), seed=Recipe.seed)
    if beside:
        first, is_dynamic = beside[0], not beside[0].has_masks
        recipe = dataclasses.replace(
            recipe,
            max_predictions_per_seq=first.max_predictions_per_seq,
            next_sentence=first.next_sentence,
        )
    if is_dynamic:  # the masking flags do not shape these records, so runs that differ share them
        unmasked = {name: getattr(Recipe, name) for name in (*MASKING, "max_predictions_per_seq")}
        recipe = dataclasses.replace(recipe, **unmasked)
    has_stored_masks = not (is_dynamic or recipe.left_to_right)
    return dataclasses.replace(
        recipe,
        dynamic_masking=is_dynamic,
        dupe_factor=recipe.dupe_factor
        if has_stored_masks or options.is_given("dupe_factor")
        else 1,
        trim_pairs=has_stored_masks if options.trim_pairs is None else options.trim_pairs,
    )


class _RecordWriter:
    """What is held out of a source, or dropped as a duplicate, depends on the sources before it."""

    def __init__(
        self, setup: Setup[Options], recipe: Recipe, holds_out: bool, mapper: Mapper
    ) -> None:
        self.setup, self.recipe, self.holds_out, self.mapper = setup, recipe, holds_out, mapper
        self.cache = Cache(setup, setup.options)
        excludes_copies = holds_out and setup.options.holdout_method != "any"
        self.seen = holding_out.Seen() if excludes_copies else None

    def write(self, split: str, readings: Sequence[Reading]) -> dict[str, str]:
        """Returns the path of each source's records, by the source's name."""
        paths, skipped = {}, list[Reading]()
        for count, reading in enumerate(readings, 1):
            path = paths[reading.source.name] = self._path(split, readings[:count])
            outputs = [path, record_making.holdout_name(path)] if self.holds_out else [path]
            self.cache.prepare(
                name + ending for name in outputs for ending in ("", manifest.SUFFIX)
            )
            is_unfinished = files.gfile.isdir(path + manifest.UNFINISHED_SUFFIX)
            if all(map(_is_complete, outputs)) and not is_unfinished:
                log.info(f"The records of {reading.source.name} are made already.")
                skipped.append(reading)
            else:
                self._catch_up(skipped)
                self._make(reading, path, outputs)
            self.cache.add(file.path for file in _shards(outputs))
        corpora.report_copies(self.seen)
        return paths

    def _path(self, split: str, readings: Sequence[Reading]) -> str:
        """Returns the path for the last of these readings."""
        last = readings[-1]
        how: tuple[object, ...] = (self.recipe, self._fraction(last.source), bool(self.seen))
        if last.once:
            how += ("own repeats" if self.setup.options.input_weights else "repeats",)
        inputs = readings if self.seen or last.once else [last]
        return self.cache.path(
            f"{split}-{{}}.tfrecord", [reading.source for reading in inputs], how
        )

    def _fraction(self, source: Source) -> float:
        if not self.holds_out:
            return 0.0
        size = sum(files.version(path)[0] for path in source.paths)
        default = min(HOLDOUT_FRACTION, HOLDOUT_BYTES / max(size, 1))
        return float(self.setup.options.holdout_fraction or default)

    def _sides(self, documents: Iterable[Any], source: Source) -> Any:
        fraction, seed = self._fraction(source), self.recipe.seed
        return holding_out.sides(documents, [source], fraction, seed, self.seen, never_none=True)

    def _catch_up(self, skipped: list[Reading]) -> None:
        """Reads the sources whose records were reused, so that their duplicates are recognized."""
        for reading in skipped:
            if self.seen or reading.once:
                collections.deque(self._sides(reading, reading.source), 0)
        skipped.clear()

    def _make(self, reading: Reading, path: str, outputs: Sequence[str]) -> None:
        setup, recipe, source, began = self.setup, self.recipe, reading.source, time.monotonic()
        documents = self._sides(corpora.checked(reading, source, recipe), source)
        written, _ = record_making.write_records(
            [documents], path, recipe, self.holds_out, self.mapper
        )
        has_new_vocabulary = not (setup.checkpoint or setup.options.vocab_file)
        report_fit(f"{source.name} ({recipe.vocabulary.casing})", written[path], has_new_vocabulary)
        is_kept = self.cache.folder and not setup.pacer.skips_work
        for name, counts in written.items():
            summary = corpora.summary(
                name if is_kept else "a scratch folder", counts, recipe.left_to_right
            )
            log.info(summary if name == path else f"Held out: w{summary[1:].splitlines()[0]}")
        if recipe.has_next_sentence:
            corpora.warn_of_one_document(f"The text of {source.name}", written[path], source)
        if more := reading.scale - 1:
            log.info(f"That is a sample of {1 / reading.scale:.1%} of {source.name}.")
            seconds = time.monotonic() - began - reading.seconds_after
            size = sum(file.size for file in _shards(outputs))
            setup.pacer.count_skipped(more * seconds - reading.seconds_after, round(more * size))


def _shards(names: Iterable[str]) -> list[Any]:
    return [
        file for listed in map(manifest.Manifest.find, names) if listed for file in listed.files
    ]


def _is_complete(name: str) -> bool:
    listed = manifest.Manifest.find(name)
    return listed is not None and all(
        files.is_file(file.path) and files.version(file.path)[0] == file.size
        for file in listed.files
    )


def count_shared(setup: Setup[Options], train: Sequence[Part], dev: Sequence[Part]) -> int | None:
    """Counts the dev documents that are mostly in the training set too, if both are all text."""
    sources = texts_in([*train, *dev])
    if not train or not dev or len(sources) < len(train) + len(dev):
        return None
    cache = Cache(setup, setup.options)
    path = cache.path("shared-{}.json", sources, len(train))
    cache.add([path])
    if not files.is_file(path):
        level = set_level(logging.ERROR)  # any warning was given when they were first read
        try:
            files.write_json(
                path, _count_shared(texts_in(train), texts_in(dev), setup.pacer.skips_work)
            )
        finally:
            set_level(level)
    return int(files.read_json(path))


def _count_shared(train: Sequence[Source], dev: Sequence[Source], samples: bool) -> int:
    def digests(sources: Sequence[Source]) -> Iterable[list[int]]:
        for source in sources:
            for document in Reading(source, samples):
                yield [repeats.digest([sentence]) for sentence in document]

    documents = list(digests(dev))
    unseen = set(itertools.chain.from_iterable(documents))
    unseen.difference_update(itertools.chain.from_iterable(digests(train)))
    return sum(
        2 * sum(map(unseen.__contains__, document)) < len(document) for document in documents
    )
