"""NER's splits, from CoNLL files, from tables of words, or from texts with spans."""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any

from ...data.features import entity_spans
from ...data.features.entity_words import Rules
from ...data.io.inputs import Input
from ...data.readers import (
    conll,
    label_names,
    repeats,
    span_exports,
    tables,
    token_tables,
    unlabelled,
)
from ...data.readers.conll import Tagged
from ...options import FileOptions, NerOptions
from ...options.auto import Goal
from ...options.resolve import DataFacts
from ...runtime.language import is_english
from ...training import Plan, TaskData
from ..common import holdout

PAPERS_SIZE = 14_041  # a training set of this size is CoNLL-2003, and gets the paper's recipe


def read_splits(plan: Plan[NerOptions]) -> TaskData[Tagged, NerOptions]:
    """A training set also shows how running text is to be split into words."""
    options = plan.options
    splits, rules = {}, Rules(**plan.settings.get("word_rules", {}))
    for split, path in holdout.paths(plan, conll.PLACES).items():
        file = _read(path, options, needs_tags=split != "test")
        if split == "train" and options.do_train:
            rules = _learn_rules(file)
        splits[split] = _as_tagged(file, rules)
    if not options.do_train:
        return holdout.add_dev_set(plan, TaskData(splits), rows_for_holdout)

    whole = splits["train"]
    facts = DataFacts[NerOptions](
        Goal.TAGS, is_english(whole.all("words")), len(whole) == PAPERS_SIZE
    )
    data = holdout.add_dev_set(plan, TaskData(splits, facts), rows_for_holdout)
    settings = {**data.settings, **settings_for(data.splits["train"], rules)}
    return dataclasses.replace(data, settings=settings)


def settings_for(train: Tagged, rules: Rules) -> dict[str, Any]:
    """Returns the settings that make a model read raw text as it read its training set."""
    has_paragraphs = entity_spans.has_paragraphs(train)
    return {"word_rules": rules._asdict(), "splits_paragraphs": not has_paragraphs}


def rows_for_holdout(data: Tagged) -> holdout.Rows:
    """Whole documents go together, if there are enough. Every type stays in the training set."""
    inputs = [[s.source[0] if s.source else " ".join(s.words)] for s in data.sentences]
    types = [{kind.casefold() for kind in types_of(s.tags)} for s in data.sentences]
    documents = collections.defaultdict[int, list[str]](list)
    for sentence, texts in zip(data.sentences, inputs, strict=True):
        documents[sentence.document] += texts
    digests = {number: repeats.copy_digest(texts) for number, texts in documents.items()}
    if len({*digests.values()}) < holdout.FEWEST_GROUPS:
        return holdout.Rows(inputs, "sentences", labels=types)
    return holdout.Rows(inputs, "documents", [digests[s.document] for s in data.sentences], types)


def read_to_audit(path: Input, options: FileOptions) -> Tagged:
    """Entities are audited word by word, so spans are not divided into the parts of words."""
    file = _read(path, options, needs_tags=True)
    return file if isinstance(file, Tagged) else entity_spans.tagged(file, _learn_rules(file))


def read_for_model(
    path: Input, options: NerOptions | FileOptions, rules: Rules, needs_tags: bool
) -> Tagged:
    """A file that needs no tags may also be running text, with a sentence or paragraph per line."""
    return _as_tagged(
        _read(path, options, needs_tags=needs_tags, may_be_text=not needs_tags), rules
    )


def _learn_rules(file: Tagged | span_exports.Spanned) -> Rules:
    return (
        Rules.learn(file.all("words"))
        if isinstance(file, Tagged)
        else entity_spans.learn_rules(file)
    )


def _as_tagged(file: Tagged | span_exports.Spanned, rules: Rules) -> Tagged:
    return file if isinstance(file, Tagged) else entity_spans.tagged(file, rules, by_parts=True)


def _read(
    path: Input, options: NerOptions | FileOptions, *, needs_tags: bool, may_be_text: bool = False
) -> Tagged | span_exports.Spanned:
    """The one reader of entity files, for training, evaluation and the audit."""
    encoding = options.encoding
    names = label_names.read(options.label_names_file, encoding)
    table = token_tables.open_if_table(path, encoding, tables.Hints(**options.hints()))
    if not table and may_be_text and unlabelled.is_running_text(str(path), encoding):
        table = unlabelled.read_lines(str(path), encoding).table
    if not table:
        column = options.tag_column
        return conll.read(str(path), encoding, needs_tags=needs_tags, names=names, column=column)
    if token_tables.has_words(table):
        return token_tables.read(table, needs_tags=needs_tags, names=names)
    skips, units = options.skip_unlabelled, options.offset_units
    data = span_exports.read(table, needs_spans=needs_tags, skips=skips, units=units)
    if names:
        name_of = label_names.namer(names)
        for text in data.texts:
            text.spans[:] = [
                span._replace(type=name_of(span.type) or span.type) for span in text.spans
            ]
    return data


def types_of(tags: Iterable[str]) -> list[str]:
    return [*dict.fromkeys(tag[2:] for tag in tags if tag != "O")]


def spell_as(labels: Iterable[str], data: Tagged) -> None:
    """Changes the case of the data's types to that of a kept head's `labels`."""
    spellings = {kind.casefold(): kind for kind in types_of(labels)}
    changes = {
        tag: tag[:2] + spellings.get(tag[2:].casefold(), tag[2:])
        for tag in set(data.all("tags"))
        if tag[2:] not in spellings.values()
    }
    for sentence in data.sentences:
        sentence.tags = [changes.get(tag, tag) for tag in sentence.tags]
