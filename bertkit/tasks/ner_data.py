"""NER's splits, from CoNLL files, from JSON with tokens, or from texts with spans."""

import bisect
import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..data.features import entities, entity_spans
from ..data.features.entity_words import Rules
from ..data.io import files
from ..data.readers import conll, label_names, span_exports, tables, unlabelled
from ..data.readers.conll import Tagged
from ..errors import UsageError
from ..training import Plan


def read_splits(plan: Plan[Any]) -> tuple[dict[str, Tagged], Rules]:
    """Also how running text is split into words: as the training set shows, or as it was."""
    options, splits = plan.options, {}
    names_file, rules = options.label_names_file, Rules(**plan.settings.get("word_rules", {}))
    names = label_names.read(names_file, options.encoding) if names_file else ()
    for split, path in plan.paths(conll.PLACES).items():
        how: dict[str, Any] = {"needs_tags": split != "test", "names": names}
        table = tables.read_table(path, (), options.encoding) if tables.is_json(path) else None
        if table and not conll.has_words(table):
            spanned = _named(span_exports.read(table, needs_spans=split != "test"), names)
            rules = entity_spans.learn_rules(spanned) if split == "train" else rules
            splits[split] = entity_spans.tagged(spanned, rules)
        else:
            splits[split] = (
                conll.from_json(table, **how)
                if table
                else conll.read(path, options.encoding, **how)
            )
            rules = Rules.learn(splits[split].all("words")) if split == "train" else rules
    return splits, rules


def read_any(path: str, options: Any, rules: Rules) -> Tagged:
    """A file that needs no tags. It may also be running text, a sentence or a paragraph a line."""
    encoding, names_file = options.encoding, options.label_names_file
    names = label_names.read(names_file, encoding) if names_file else ()
    if tables.is_json(path):
        table = tables.read_table(path, (), encoding)
        if conll.has_words(table):
            return conll.from_json(table, needs_tags=False, names=names)
    elif files.plain_name(path).endswith((".csv", ".xlsx")):
        table = tables.read_table(path, ["text"], encoding)
    elif unlabelled.is_running_text(path, encoding):
        table = unlabelled.read_lines(path, encoding).table
    else:
        return conll.read(path, encoding, needs_tags=False, names=names)
    return entity_spans.tagged(_named(span_exports.read(table, needs_spans=False), names), rules)


def _named(data: span_exports.Spanned, names: Sequence[str]) -> span_exports.Spanned:
    name_of = label_names.namer(names)
    for text in data.texts if names else ():
        text.spans[:] = [span._replace(type=name_of(span.type) or span.type) for span in text.spans]
    return data


def has_texts(data: Tagged) -> bool:
    return data.sentences[0].source is not None


def span_lines(data: Tagged, tags: Sequence[str]) -> Iterator[str]:
    """Each text with its predicted spans, in a form that is read here too."""
    lengths = [len(sentence.words) for sentence in data.sentences]
    found, firsts = entities.find(tags, lengths), [0, *itertools.accumulate(lengths)]
    for sentence, (first, last) in zip(data.sentences, itertools.pairwise(firsts), strict=True):
        assert sentence.source
        text, starts, ends = sentence.source
        own = found[bisect.bisect_left(found, (first,)) : bisect.bisect_left(found, (last,))]
        spans = [
            {
                "start": (a := starts[start - first]),
                "end": (b := ends[end - first - 1]),
                "label": kind,
                "text": text[a:b],
            }
            for start, end, kind in own
        ]
        yield json.dumps({"text": text, "spans": spans}, ensure_ascii=False) + "\n"


def choose_labels(job: Any, train: Any) -> tuple[str, ...]:
    """The checkpoint's tags, unless the training set has types that they lack."""
    needed = entities.label_names(train) if train else ("O",)
    stored = job.checkpoint.labels(job.head.architecture)
    if stored and {label[2:] for label in needed} <= {label[2:] for label in stored}:
        return tuple(stored)
    if not train:
        raise UsageError(
            f"{job.checkpoint} has no tagging head with named tags. "
            + job.folder.how_to_get_a_head(job.head.__name__)
        )
    return needed
