"""NER's splits, from CoNLL files, from JSON with tokens, or from texts with spans."""

from collections.abc import Iterable, Sequence
from typing import Any

from ...data.features import entities, entity_spans
from ...data.features.entity_words import Rules
from ...data.io import files
from ...data.io.inputs import InMemory, Input
from ...data.readers import conll, label_names, span_exports, tables, unlabelled
from ...data.readers.conll import Tagged
from ...errors import UsageError
from ...modeling.checkpoints import weights
from ...training import Plan
from ..common import bilstm, kept_head


def read_splits(plan: Plan[Any]) -> tuple[dict[str, Tagged], Rules]:
    """Also how running text is split into words: as the training set shows, or as it was."""
    options, splits = plan.options, {}
    names_file, rules = options.label_names_file, Rules(**plan.settings.get("word_rules", {}))
    names = label_names.read(names_file, options.encoding) if names_file else ()
    for split, path in plan.paths(conll.PLACES).items():
        how: dict[str, Any] = {"needs_tags": split != "test", "names": names}
        table = tables.read_table(path, (), options.encoding) if tables.is_json(path) else None
        if table and not conll.has_words(table):
            spanned = _read_spans(table, options, names, needs_spans=split != "test")
            rules = entity_spans.learn_rules(spanned) if split == "train" else rules
            splits[split] = entity_spans.tagged(spanned, rules)
        else:
            splits[split] = (
                conll.from_json(table, **how)
                if table
                else conll.read(path, options.encoding, column=options.tag_column, **how)
            )
            rules = Rules.learn(splits[split].all("words")) if split == "train" else rules
    return splits, rules


def read_any(path: Input, options: Any, rules: Rules) -> Tagged:
    """A file that needs no tags. It may also be running text, a sentence or a paragraph a line."""
    encoding, names_file = options.encoding, options.label_names_file
    names = label_names.read(names_file, encoding) if names_file else ()
    if isinstance(path, InMemory) or tables.is_json(path):
        table = tables.read_table(path, (), encoding)
        if conll.has_words(table):
            return conll.from_json(table, needs_tags=False, names=names)
    elif files.plain_name(path).endswith((".csv", ".xlsx")):
        table = tables.read_table(path, ["text"], encoding)
    elif unlabelled.is_running_text(path, encoding):
        table = unlabelled.read_lines(path, encoding).table
    else:
        return conll.read(path, encoding, needs_tags=False, names=names, column=options.tag_column)
    return entity_spans.tagged(_read_spans(table, options, names, needs_spans=False), rules)


def _read_spans(
    table: tables.Table, options: Any, names: Sequence[str], *, needs_spans: bool
) -> span_exports.Spanned:
    skips, units = getattr(options, "skip_unlabelled", None), options.offset_units
    data = span_exports.read(table, needs_spans=needs_spans, skips=skips, units=units)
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


def choose_labels(setup: Any, train: Any) -> tuple[str, ...]:
    """The checkpoint's tags and any new ones, unless most of the training set's types are new."""
    needed, checkpoint = entities.label_names(train) if train else ("O",), setup.checkpoint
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
