"""A tag for each word, and the entities that the tags make."""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import tensorflow as tf

from ...data import Vocabulary
from ...data.features import entities, entity_spans, entity_words, tagging
from ...data.features.entity_spans import TaggedParts
from ...data.features.sequences import Features
from ...data.io import ragged
from ...data.io.inputs import Input, line_of
from ...data.readers import token_tables
from ...data.readers.conll import Tagged
from ...data.readers.span_exports import Span
from ...data.readers.tables import Hints
from ...data.tokenization.tokenizer import as_tensor
from ...display.reporting import log
from ...interface import Card, Forward, Run, Signature, Task, chunks
from ...modeling import BertTokenClassifier
from ...options import FileOptions, InputOptions, NerOptions
from ...runtime import word_parts
from ...runtime.predictor import Row
from ...runtime.tagging import EntityFinder
from ...training import Arrays, Setup
from ..common import classes
from . import audit, distillation, reading, rehearsal, retyped
from .predictions import Comparison, has_texts

SENTENCES_AT_ONCE = 2**13


class Ner(Task):
    head, predictor = BertTokenClassifier, EntityFinder
    audit: ClassVar[Any] = audit

    @property
    def rules(self) -> entity_words.Rules:
        """The rules by which running text is split into words."""
        return entity_words.Rules(**self.settings.get("word_rules", {}))

    def read(self, path: Input, options: FileOptions) -> Tagged:
        """Without a `document_context`, each sentence stands alone, as when it is served."""
        data = reading.read_for_model(path, options, self.rules, options.needs_labels)
        has_context = data.marks_documents and options.document_context
        return dataclasses.replace(data, marks_documents=has_context)

    @classmethod
    def read_inputs(
        cls, predictor: Any, path: str, options: InputOptions
    ) -> Iterator[tuple[str, Row]]:
        """A sentence's words are given as one text, with spaces between."""
        table = token_tables.open_if_table(path, options.encoding, Hints(**options.hints()))
        if options.text_column or not (table and token_tables.has_words(table)):
            return super().read_inputs(predictor, path, options)
        sentences = token_tables.read(table, needs_tags=False, reads_tags=False).sentences
        return ((line_of(path, s.lines[0]), {"text": " ".join(s.words)}) for s in sentences)

    def evaluate(self, data: Tagged, run: Run) -> tuple[Comparison, Mapping[str, int]]:
        reading.spell_as(self.info.labels, data)
        comparison, known = self.predict(data, run), reading.types_of(self.info.labels)
        unknown = sorted(kind for *_, kind in comparison.gold if kind not in known)
        return comparison, collections.Counter(unknown)

    def has_context(self, data: Tagged) -> bool:
        return bool(self.settings.get("document_context") and data.marks_documents)

    def encode_texts(
        self, texts: tf.Tensor, pad: bool = False
    ) -> tuple[entity_words.Parts, tagging.Rows]:
        """Returns the parts of the texts' words, and the rows in which they are tagged."""
        parts = entity_words.split_parts(texts, self.rules)
        is_apart = word_parts.splits_paragraphs(self.settings)
        return parts, tagging.encode(
            self.tokenizer,
            parts.words.words,
            parts.paragraph_splits if is_apart else parts.words.text_splits,
            self.length,
            pad=pad,
            parts=(parts.word, parts.offsets),
        )

    def encode(self, data: Tagged) -> tagging.Rows:
        if isinstance(data, TaggedParts):
            return self.encode_texts(as_tensor(data.texts), pad=True)[1]
        documents = None
        if self.has_context(data):
            documents = tf.constant([sentence.document for sentence in data.sentences])
        splits = ragged.splits(tf.constant([len(sentence.words) for sentence in data.sentences]))
        words = as_tensor(data.all("words"))
        return tagging.encode(self.tokenizer, words, splits, self.length, documents, pad=True)

    def decode(self, rows: tagging.Rows, logits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        return tagging.decode(rows, logits, self.settings.get("tags_by_span", False))

    def survey(
        self, setup: Setup[NerOptions], split: str, data: Tagged, whole: bool
    ) -> tagging.Rows:
        """Encodes the whole split or its first chunk, and logs how it fits the model."""
        options, name = setup.options, split
        if not whole and (end := data.parts(SENTENCES_AT_ONCE)[0]) < len(data):
            data, name = data.where(range(end)), f"{split}, at its start"
        if self.has_context(data):
            name += ", with document context"
        elif options.document_context and "document_context" in options.given:
            log.warning(
                f"{data.path} marks no documents with -DOCSTART-, so each sentence stands alone."
            )
        rows = self.encode(data)
        setup.describe(name, rows.features, texts=data.all("words"))
        return rows

    def examples(self, setup: Setup[NerOptions], splits: Mapping[str, Tagged]) -> Arrays | None:
        """Refuses unknown tags, logs how the splits fit the model, and returns the training set."""
        labels, examples = self.info.labels, None
        for data in splits.values():
            reading.spell_as(labels, data)
        if setup.options.recipe == "paper" and isinstance(splits.get("train"), TaggedParts):
            # The paper labels only the first piece of each word.
            by_words = entity_spans.tagged(entity_spans.spans_of(splits["train"]), self.rules)
            splits = {**splits, "train": by_words}
        tag_ids = {s: entities.tag_ids(data, labels) for s, data in splits.items() if s != "test"}
        for split, data in splits.items():
            rows = self.survey(setup, split, data, whole=split == "train")
            if split == "train":
                features = tagging.with_labels(rows, tag_ids[split])
                if setup.options.teacher:
                    features = distillation.teach(setup, self, data, features, rows)
                if setup.options.retype_rows:
                    copies = retyped.features(self.tokenizer, data, tag_ids[split], self.length)
                    features = {n: tf.concat([features[n], copies[n]], 0) for n in features}
                examples = Arrays(features)
        return examples

    def results(self, splits: Mapping[str, Tagged]) -> dict[str, list[str]]:
        spans = ["predictions.jsonl"] if "test" in splits and has_texts(splits["test"]) else []
        return {
            "dev": ["eval_predictions.conll", "errors.tsv", *classes.RESULTS["dev"]],
            "test": ["predictions.conll", *spans, *classes.RESULTS["test"]],
        }

    def predict(self, data: Tagged, run: Run) -> Comparison:
        def tags(sentences: slice) -> list[str]:
            chunk = data.where(range(sentences.start, sentences.stop))
            if isinstance(chunk, TaggedParts):
                return self._tag_as_served(chunk, run)
            rows = self.encode(chunk)
            tag_ids, _ = self.decode(rows, run(rows.features)["logits"])
            return [self.info.labels[index] for index in tag_ids.numpy()]

        by_chunk = chunks.map_chunks(data.parts(SENTENCES_AT_ONCE), tags)
        absent = self.settings.get(rehearsal.SETTING, ())
        return Comparison(data, [*itertools.chain.from_iterable(by_chunk)], absent)

    def _tag_as_served(self, data: TaggedParts, run: Run) -> list[str]:
        """Returns the entities of `find_entities`, as tags on the parts of the words."""
        parts, rows = self.encode_texts(texts := as_tensor(data.texts), pad=True)
        decoded = self.decode(rows, run(rows.features)["logits"])
        columns, splits = entities.in_texts(texts, parts, *decoded, self.info.labels)
        starts, ends, types = (columns[name].numpy().tolist() for name in ("start", "end", "type"))
        spans = [*map(Span, starts, ends, map(bytes.decode, types))]
        bounds = itertools.pairwise(splits.numpy().tolist())
        return [
            tag
            for sentence, (first, last) in zip(data.sentences, bounds, strict=True)
            for tag in entity_spans.tags_of(sentence, spans[first:last])
        ]

    def signatures(self) -> dict[str, Signature]:
        return {
            "serving_default": Signature(self.find_entities, {"text": 1}),
            "words": Signature(self.tag_words, {"words": 2}),
        }

    def served_logits(
        self, forward: Forward, words: tf.Tensor, splits: tf.Tensor
    ) -> tuple[tagging.Rows, tf.Tensor]:
        rows = tagging.encode(self.tokenizer, words, splits, self.length)
        return rows, forward.in_chunks("logits")(rows.features)["logits"]

    def find_entities(self, forward: Forward, text: tf.Tensor) -> Features:
        parts, rows = self.encode_texts(text)
        decoded = self.decode(rows, forward.in_chunks("logits")(rows.features)["logits"])
        columns, splits = entities.in_texts(text, parts, *decoded, self.info.labels)
        padded = {name: ragged.padded(values, splits) for name, values in columns.items()}
        return padded | {"count": ragged.differences(splits)}

    def tag_words(self, forward: Forward, words: tf.Tensor) -> Features:
        """Shorter rows of `words` are padded with "", and so are their tags."""
        places = tf.cast(tf.where(words != ""), tf.int32)
        splits = ragged.splits(tf.math.count_nonzero(words != "", 1, dtype=tf.int32))
        rows, logits = self.served_logits(forward, tf.gather_nd(words, places), splits)
        tags, probabilities = self.decode(rows, logits)
        return {
            "tags": tf.gather(["", *self.info.labels], _scatter(places, tags + 1, words)),
            "scores": _scatter(places, probabilities, words),
        }

    def card(self) -> Card:
        return Card("finds named entities", '("Ann lives in Hue.")', "token-classification")

    def stored_vocabulary(self, vocabulary: Vocabulary) -> Vocabulary:
        return vocabulary.for_words()


def _scatter(places: tf.Tensor, values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(tf.zeros(tf.shape(like), values.dtype), places, values)
