"""Text that run_pretraining.py is given: it becomes records in the output folder, once.

A file there is named after all that it depends on, so one that is whole can be used again.
"""

import bisect
import collections
import dataclasses
import hashlib
import itertools
import logging
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ... import staging
from ...data import Vocabulary
from ...data.io import files
from ...data.io.inputs import InMemory, Input
from ...data.pretraining import holding_out, manifest, record_making, record_opening
from ...data.pretraining.record_making import Mapper
from ...data.pretraining.record_opening import PretrainingRecords
from ...data.pretraining.shards import Recipe
from ...data.readers import corpus, repeats
from ...data.readers.corpus import Document, Source
from ...data.tokenization.vocabulary_learning import learn_vocabulary
from ...errors import UsageError, flag
from ...modeling import BertConfig
from ...options.corpus import MASKING
from ...reporting import log, report_fit, set_level
from ...training import Plan, Setup, recipes, run_info
from ...training.dry_run import size_of
from ...training.folder import OutputFolder
from ...training.start import fit_length
from . import corpora

HOLDOUT_FRACTION = 0.05
HOLDOUT_BYTES = 2**21  # at most, so that scoring a large corpus stays quick
SAMPLE_CHARACTERS = 2**24  # of each source, which a dry run takes for the whole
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


def write(
    plan: Plan[Any], train: list[Part], dev: list[Part], mapper: Mapper
) -> tuple[Setup[Any], list[Named], list[Named]]:
    """Opens the model, and gives the records of each split. With no `dev`, text is held out."""
    peeked = [[record_opening.peek(p.name) for p in parts if not p.text] for parts in (train, dev)]
    records = [*peeked[0], *peeked[1]]
    texts = [part.text for part in train if part.text]
    options = _resolve(plan, records, peeked[0], bool(texts))
    holds_out = not dev and len(texts) == len(train) and options.holdout_fraction != 0
    if texts and (dev or holds_out):
        options = _keeping_the_best(plan.folder, options)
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
    with corpora.without_repeats(options, texts, for_train) as onces:
        readings = [_Reading(s, options.dry_run, own) for s, own in zip(texts, onces, strict=True)]
        paths = _records(setup, "train", readings, for_train, holds_out, mapper)
    for part in train:
        path = paths.get(part.name, part.name)
        named.append(Named(part.name, path))
        held_out += [Named(part.name, record_making.holdout_name(path))] if holds_out else []
    scored = [_Reading(part.text, options.dry_run) for part in dev if part.text]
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
                ([repeats.digest([x]) for x in d] for s in own for d in _Reading(s, dry_run))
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


def _keeping_the_best(folder: OutputFolder, options: Any) -> Any:
    """A small corpus is soon learned by heart. Its pairs are learned sooner still, while the words
    go on improving, so the next-sentence loss has no say."""
    begun = run_info.read(folder.name) if folder.has_begun and not options.overwrite else {}
    if not options.do_train or options.is_given("keep_best"):
        return options
    if begun and not begun["options"]["keep_best"]:
        return options
    word_task = "masked_lm" if options.objective == "masked_lm" else "next_token"
    return options.but(keep_best=True, best_by=f"{word_task}_loss")


def require_next_sentence(options: Any, config: BertConfig) -> None:
    if options.next_sentence and not config.traits.has_next_sentence:
        raise UsageError(
            f"A {config.family} has no next-sentence task. Leave out {flag('next_sentence')}."
        )


def predictions_for(options: Any) -> int:
    """Enough for the longest example. Records with masks have Google's 20, if that will do."""
    most = max(options.masked_lm_prob, options.final_masked_lm_prob or 0)
    needed = max(round(options.max_seq_length * most), 1)
    return needed if options.dynamic_masking else max(needed, Recipe.max_predictions_per_seq)


def _resolve(
    plan: Plan[Any],
    records: Sequence[PretrainingRecords],
    to_train: Sequence[PretrainingRecords],
    has_text: bool,
) -> Any:
    """What is left out follows the records beside the text, or else the model."""
    options, checkpoint = plan.options, plan.checkpoint
    if "," in options.output_dir:
        raise UsageError(
            f"Records cannot be written to a folder with a comma. Rename {flag('output_dir')}."
        )
    given = options.bert_config_file and BertConfig.from_json_file(
        staging.local_file(options.bert_config_file)
    )
    preset = BertConfig.from_preset(
        options.model_size or "tiny", family=options.architecture or "bert"
    )
    config = checkpoint.config(given or None) if checkpoint else given or preset
    may_have = checkpoint and checkpoint.field("next_sentence", True) and options.next_sentence
    if checkpoint and may_have and "cls.seq_relationship.weight" not in checkpoint.weights:
        choice = recipes.Choice(False, f"since {checkpoint} has no such head")
        options = recipes.apply(options, {"next_sentence": choice})
    has_task = [config.traits.has_next_sentence, *(r.next_sentence for r in records)]
    has_task += [checkpoint.field("next_sentence", True)] if checkpoint else []
    if records:
        options = options.filled(
            {n: getattr(records[0], n) for n in ("objective", "max_seq_length")}
        )
    elif checkpoint and checkpoint.field("left_to_right"):
        options = options.filled({"objective": "left_to_right"})
    is_masked = options.objective == "masked_lm"
    options = options.filled({"next_sentence": all(has_task) and is_masked})
    require_next_sentence(options, config)
    if not is_masked:
        options.require_no_masks()
    elif not (to_train and to_train[0].has_masks):
        options = options.filled({"dynamic_masking": True})
    options.require_packable()
    if has_text and not options.resume_from:
        warmup = min(options.num_warmup_steps, options.num_train_steps // 10)
        options = options.filled({"num_warmup_steps": warmup})

    # The lengths are settled now, since the folder compares them before a vocabulary is learned.
    options = fit_length(options, config)
    predictions = predictions_for(options) if is_masked else options.max_seq_length - 1
    if to_train and to_train[0].has_masks and not options.dynamic_masking:
        predictions = to_train[0].max_predictions_per_seq
    return options.filled({"max_predictions_per_seq": predictions})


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
        documents = (d for s in sources for d in _Reading(s, options.dry_run))
        files.write_json(path, learn_vocabulary((s for d in documents for s in d), *how).to_json())
    vocabulary = Vocabulary.from_json(files.read_json(path))
    log.info(f"The vocabulary has {len(vocabulary):,} tokens ({vocabulary.casing}).")
    return vocabulary


class _Reading:
    """A source's documents. A dry run takes a sample, and learns by what to `scale` it."""

    def __init__(self, source: Source, samples: bool, once: repeats.Once | None = None) -> None:
        self.source, self.samples, self.once, self.scale = source, samples, once, 1.0
        self.seconds_after = 0.0  # spent on counting the rest

    def __iter__(self) -> Iterator[Document]:
        if not self.samples:
            yield from self.source.documents(self.once)
            return
        sizes = {path: files.version(path)[0] for path in self.source.paths}
        paths = _spread(sizes, SAMPLE_CHARACTERS)
        documents, kept = self.source._replace(paths=paths).documents(self.once), 0
        for document in documents:
            yield document
            if (kept := kept + sum(map(len, document))) > SAMPLE_CHARACTERS:
                break
        began = time.monotonic()
        rest = sum(len(sentence) for document in documents for sentence in document)
        self.seconds_after = time.monotonic() - began
        self.scale = (
            (1 + rest / max(kept, 1)) * sum(sizes.values()) / sum(map(sizes.__getitem__, paths))
        )


def _spread(sizes: dict[Input, int], wanted: int) -> list[Input]:
    """Files of about `wanted` bytes in all: those at evenly spaced bytes of the whole."""
    paths, ends = [*sizes], [*itertools.accumulate(sizes.values())]
    if ends[-1] <= 2 * wanted:
        return paths
    count = max(len(paths) * wanted // ends[-1], 1)
    places = (bisect.bisect(ends, (i + 0.5) * ends[-1] / count) for i in range(count))
    return [paths[place] for place in dict.fromkeys(places)]


def _records(
    setup: Setup[Any],
    split: str,
    readings: Sequence[_Reading],
    recipe: Recipe,
    holds_out: bool,
    mapper: Mapper,
) -> dict[str, str]:
    """By the source's name. What is held out of one, or dropped, depends on those before it."""
    options, paths, sources = setup.options, {}, [reading.source for reading in readings]
    seen = holding_out.Seen() if holds_out and options.holdout_method != "any" else None
    unread: list[tuple[_Reading, float]] = []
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
    reading: _Reading,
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
