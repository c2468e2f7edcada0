"""NER's splits, from CoNLL files, from tables of words, or from texts with spans."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from ...data.features import entities, entity_spans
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
from ...errors import UsageError
from ...modeling.checkpoints import weights
from ...training import Plan
from ..common import bilstm, holdout, kept_head


def read_splits(plan: Plan[Any]) -> tuple[dict[str, Tagged], Rules]:
    """Also how running text is split into words: as the training set shows, or as it was."""
    splits, rules = {}, Rules(**plan.settings.get("word_rules", {}))
    for split, path in holdout.paths(plan, conll.PLACES).items():
        data = _read(path, plan.options, needs_tags=split != "test")
        learns = split == "train" and plan.options.do_train
        if isinstance(data, Tagged):
            rules = Rules.learn(data.all("words")) if learns else rules
        else:
            rules = entity_spans.learn_rules(data) if learns else rules
            data = entity_spans.tagged(data, rules, by_parts=True)
        splits[split] = data
    return splits, rules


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


def settings_for(train: Tagged, rules: Rules) -> dict[str, Any]:
    """What makes a model read raw text as it read its training set."""
    has_paragraphs = entity_spans.has_paragraphs(train)
    return {"word_rules": rules._asdict(), "splits_paragraphs": not has_paragraphs}


def read_tagged(path: Input, options: Any) -> Tagged:
    data = _read(path, options, needs_tags=True)
    return (
        data
        if isinstance(data, Tagged)
        else entity_spans.tagged(data, entity_spans.learn_rules(data))
    )


def read_any(path: Input, options: Any, rules: Rules) -> Tagged:
    """A file that needs no tags. It may also be running text, a sentence or a paragraph a line."""
    needs_tags = getattr(options, "needs_labels", False)
    data = _read(path, options, needs_tags=needs_tags, may_be_text=not needs_tags)
    return data if isinstance(data, Tagged) else entity_spans.tagged(data, rules, by_parts=True)


def _read(
    path: Input, options: Any, *, needs_tags: bool, may_be_text: bool = False
) -> Tagged | span_exports.Spanned:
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
    skips, units = getattr(options, "skip_unlabelled", None), options.offset_units
    data = span_exports.read(table, needs_spans=needs_tags, skips=skips, units=units)
    name_of = label_names.namer(names)
    for text in data.texts if names else ():
        text.spans[:] = [span._replace(type=name_of(span.type) or span.type) for span in text.spans]
    return data


def types_of(tags: Iterable[str]) -> list[str]:
    return [*dict.fromkeys(tag[2:] for tag in tags if tag != "O")]


def spell_as(labels: Sequence[str], data: Tagged) -> None:
    """A kept head may write its types in another case."""
    own = {kind.casefold(): kind for kind in types_of(labels)}
    changes = {
        tag: tag[:2] + own.get(tag[2:].casefold(), tag[2:])
        for tag in {*data.all("tags")}
        if tag[2:] not in own.values()
    }
    for sentence in data.sentences:
        sentence.tags = [changes.get(tag, tag) for tag in sentence.tags]


def untaught(setup: Any, train: Tagged | None, labels: Sequence[str]) -> tuple[int, ...]:
    """O and the tags of a kept head's types that the training set lacks, if it lacks any."""
    if not train or setup.options.keep_head == "same_labels":
        return ()
    present = {kind.casefold() for kind in types_of({*train.all("tags")})}
    absent = [i for i, tag in enumerate(labels) if tag != "O" and tag[2:].casefold() not in present]
    return (labels.index("O"), *absent) if absent and "O" in labels else ()


def stored_labels(setup: Any) -> tuple[str, ...]:
    """The checkpoint's tags, if it has any. `choose_labels` may add to them."""
    stored = setup.checkpoint and setup.checkpoint.labels(setup.head.architecture)
    return tuple(stored or ())


def choose_labels(setup: Any, train: Any) -> tuple[str, ...]:
    """The checkpoint's tags and any new ones, unless most of the training set's types are new."""
    needed, checkpoint = entities.label_names(train) if train else ("O",), setup.checkpoint
    if not checkpoint:
        return needed
    stored, how = checkpoint.labels(setup.head.architecture), setup.options.keep_head
    is_unknown = how is None and not stored  # nothing shows which of its rows is which tag
    if train and not setup.options.resume_from and (how == "never" or is_unknown):
        weights.drop_head(checkpoint)
        return needed
    if train and stored and bilstm.choose(setup) == setup.head.features_of(checkpoint):
        added = kept_head.extend(setup, types_of(needed), types_of(stored), "types")
        if added is not None:
            prefixes = dict.fromkeys(tag[:2] for tag in stored if tag != "O")  # in its scheme
            return kept_head.add_rows(setup, [p + kind for kind in added for p in prefixes])
    if stored and {*types_of(needed)} <= {*types_of(stored)}:
        return tuple(stored)
    if not train:
        raise UsageError(
            f"{setup.checkpoint} has no tagging head with named tags. "
            + setup.folder.how_to_get_a_head(setup.head.__name__)
        )
    return needed
