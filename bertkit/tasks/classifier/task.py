"""A class, a score or a set of labels for a text, or for a pair of texts."""

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from ...data import DataError
from ...data.features import long_texts
from ...data.features.classification import Texts
from ...data.features.sequences import Features
from ...data.io.inputs import Input
from ...data.readers import glue, label_doubts, label_names, labelled
from ...data.readers.labelled import Labelled
from ...display.reporting import listed, log
from ...errors import UsageError, flag
from ...export.card import code
from ...interface import Card, Forward, Run, Signature, Task, chunks
from ...interface.bridge import from_tensorflow
from ...modeling import BertClassifier, Pretrained
from ...modeling.activations import ACTIVATIONS
from ...modeling.base import Bert
from ...modeling.novelty import Novelty
from ...options import FileOptions, LabelledFileOptions, inheritance
from ...runtime.classifying import TextClassifier, is_sure
from ...storage import migrations
from ..common import texts
from . import audit, label_choice, label_kinds, label_order, windows
from .predictions import Labels
from .reader import Reader

# (the data, its gold, the model's best labels, their names) → whether to score by that gold
Confirm = Callable[[Labelled, np.ndarray, np.ndarray, Sequence[str]], bool]


class Classifier(Task):
    head, predictor = BertClassifier, TextClassifier
    audit: ClassVar[Any] = audit
    precedence = 1  # a checkpoint that does not name its class is most often this

    @property
    def predicts_classes(self) -> bool:
        return not self.kind.is_score

    @property
    def labels(self) -> Sequence[str]:
        """A reranker has one logit for two classes."""
        return self.settings.get("classes") or self.info.labels

    @functools.cached_property
    def kind(self) -> label_kinds.LabelKind:
        return label_kinds.of_model(len(self.info.labels), self.info.problem_type, self.settings)

    @property
    def reading(self) -> long_texts.Reading:
        names = self.settings.keys() & long_texts.Reading._fields
        return long_texts.Reading(**{name: self.settings[name] for name in names})

    @property
    def has_windows(self) -> bool:
        return self.reading.long_texts == "windows"

    def read(self, path: Input, options: FileOptions) -> Labelled:
        if isinstance(options, LabelledFileOptions):
            return self._read_glue(path, options) or self._read_to_score(path, options)
        data = texts.read(path, options, self.settings, self.settings.get("pairs"), self._has_sets)
        if not data.label_name and len(others := data.table.find(labelled.OTHER_LABEL_NAMES)) == 1:
            log.info(f"{data.table.names(others)} is taken for the label.")
            cells = data.table.cells(others[0])
            data.labels = None if "" in cells or self._has_sets else cells
        if names := label_names.read(options.label_names_file, options.encoding):
            return labelled.with_names(data, names, str(options.label_names_file))
        return self._with_model_names(data)

    @property
    def _has_sets(self) -> bool:
        return self.kind.problem_type == label_kinds.SET.problem_type

    def _read_to_score(self, path: Input, options: LabelledFileOptions) -> Labelled:
        """Reads a dev set as training does. Options that are left out are the model's."""
        reader = Reader.of(inheritance.for_reading(options, self.settings), self._has_sets)
        checks_numbers = not migrations.took_labels_literally(self.settings)
        reader = dataclasses.replace(
            reader, pairs=self.settings.get("pairs"), checks_numbers=checks_numbers
        )
        data = reader.read_dev(path)
        if reader.names:
            return data
        if not self.kind.is_score:
            numbers = list(map(str, range(len(self.labels))))
            is_by_place = label_order.is_by_place(data, self.labels)
            data = label_doubts.without_unlabelled(data, numbers if is_by_place else self.labels)
        return self._with_model_names(data)

    def _with_model_names(self, data: Labelled) -> Labelled:
        """A model that was trained with --label_names_file knows what the numbers mean."""
        if self.settings.get("numbered") and label_order.is_numbered(data):
            return labelled.with_names(data, tuple(self.labels), "The model")
        return data

    def _read_glue(self, path: Input, options: FileOptions) -> Labelled | None:
        if not (task := self._glue_task_of(path)) or options.columns:
            return None
        language = self.settings.get("xnli_language", "zh")
        try:
            return glue.read(task, path, options.encoding, language, needs_labels=True)
        except DataError:  # it is a table of the user's that has the same name
            return None

    def _glue_task_of(self, path: object) -> glue.Task | None:
        """Returns the task that the model was trained on, if the file is named like one of its."""
        if not (name := self.settings.get("glue_task")):
            return None
        task = glue.find_task(name)
        return (
            task
            if os.path.basename(str(path)) in map(os.path.basename, task.files.values())
            else None
        )

    def encode(self, text: Texts, pair: Texts | None, *, pad: bool) -> long_texts.Rows:
        return long_texts.encode(self.tokenizer, text, pair, self.reading, pad=pad)

    def of_texts(self, rows: long_texts.Rows, run: Run) -> Features:
        """Returns the logits, [texts, outputs], and any novelty: that of a text's first window."""
        outputs = dict(run(rows.features))
        if not self.has_windows:
            return outputs
        pool = functools.partial(windows.pool, how=self.reading.window_pooling)
        outputs["logits"] = from_tensorflow(pool, outputs["logits"], rows.text_of_row, rows.counts)
        if "novelty" in outputs:
            outputs["novelty"] = tf.gather(outputs["novelty"], rows.first_rows)
        return outputs

    def outputs(self, data: Labelled, run: Run) -> dict[str, np.ndarray]:
        """Returns the logits, with one for each label, and any novelty."""
        outputs: dict[str, np.ndarray] = {}

        def fill(chunk: slice) -> None:
            rows = self.encode(data.texts[chunk], data.pairs and data.pairs[chunk], pad=True)
            chunks.fill_rows(outputs, self.of_texts(rows, run), chunk, len(data))

        # Each of a text's windows takes as much memory as a whole text.
        rows_of_a_text = self.reading.max_windows if self.has_windows else 1
        chunk_size = max(chunks.ROWS_AT_ONCE // rows_of_a_text, 1)
        chunks.map_chunks(chunks.ends_of(len(data), chunk_size), fill)
        return outputs | {"logits": np.asarray(self.kind.widen(outputs["logits"]))}

    def predict(
        self, data: Labelled, run: Run, confirm: Confirm = label_order.has_same_order
    ) -> Labels:
        gold = self.kind.gold(data, self.labels, optional=True)
        outputs = self.outputs(data, run)
        if gold is not None and len(self.labels) > 1:
            gold = gold if confirm(data, gold, outputs["logits"].argmax(1), self.labels) else None
        return self.labelled(data, gold, outputs["logits"], outputs.get("novelty"))

    def labelled(
        self,
        data: Labelled,
        gold: np.ndarray | None,
        logits: np.ndarray,
        novelty: np.ndarray | None = None,
    ) -> Labels:
        """Returns the predictions that these outputs make."""
        separator = self.settings.get("label_separator")
        predictions = Labels(data, gold, logits, self.labels, self.kind, separator)
        predictions.positive = self._positive_class(data)
        predictions.sure_above, predictions.novelty = self.settings.get("sure_above"), novelty
        return predictions

    def _positive_class(self, data: Labelled) -> int:
        """For a model that has none stored, the positive class is chosen from the data."""
        if len(self.labels) != 2:
            return 1
        of_glue = self.labels[1] if "glue_task" in self.settings else None
        given = self.settings.get("positive_label") or of_glue
        return label_choice.positive_class(self.labels, given, data)

    def evaluate(self, data: Labelled, run: Run) -> tuple[Labels, Mapping[str, int]]:
        unknown = {} if self.kind.is_score else _unknown(data, self.labels)
        names, kind = [*self.labels, *unknown], self.kind
        gold = kind.gold(data, names)
        outputs = self.outputs(data, run)
        logits = outputs["logits"]
        if gold is not None and len(self.labels) > 1 and not unknown:
            label_order.require_same_order(data, gold, logits.argmax(1), self.labels)
        if unknown and (thresholds := self.settings.get("thresholds")):
            kind = label_kinds.label_set([*thresholds, *[0.5] * len(unknown)])
        logits = np.pad(logits, [(0, 0), (0, len(unknown))], constant_values=-1e4)
        predictions = self.labelled(data, gold, logits, outputs.get("novelty"))
        predictions.labels, predictions.kind, predictions.unknown = names, kind, len(unknown)
        if of_glue := self._glue_task_of(data.path):
            predictions.best_by = of_glue.best_by
        return predictions, unknown

    def signatures(self) -> dict[str, Signature]:
        signatures = super().signatures() | self.pair_if_in_doubt()
        takes_pairs = self.settings.get("pairs") is not False
        if takes_pairs and self.info.score_activation:
            signatures["relevance"] = Signature(self.relevance, {"query": 1, "passage": 1})
        if not takes_pairs and self.settings.get("text_columns"):
            signatures["columns"] = Signature(self.classify_columns, {"columns": 2})
        return signatures

    def served_outputs(self, forward: Forward, text: tf.Tensor, pair: tf.Tensor | None) -> Features:
        """Returns the logits, whether each text was truncated, and any novelty."""
        rows = self.encode(text, pair, pad=False)
        run = forward.in_chunks("logits", "novelty") if self.has_windows else forward
        return self.of_texts(rows, run) | {"truncated": rows.lost > 0}

    def serve(self, forward: Forward, text: tf.Tensor, text_pair: tf.Tensor = None) -> Features:
        outputs = self.served_outputs(forward, text, text_pair)
        outputs |= self.kind.decode(self.kind.widen(outputs.pop("logits")), self.labels)
        if "sure_above" in self.settings:
            confidence, novelty = (
                tf.reduce_max(outputs["probabilities"], 1),
                outputs.get("novelty", 0),
            )
            outputs["is_sure"] = is_sure(confidence, self.settings["sure_above"], novelty)
        return outputs

    def classify_columns(self, forward: Forward, columns: tf.Tensor) -> Features:
        """For a model that was trained on several columns, joined."""
        return self.serve(forward, tf.strings.reduce_join(columns, 1, separator=" "))

    def relevance(self, forward: Forward, query: tf.Tensor, passage: tf.Tensor) -> Features:
        outputs = self.served_outputs(forward, query, passage)
        activation = ACTIVATIONS[self.info.score_activation or "linear"]
        return {"score": activation(outputs["logits"][:, 0]), "truncated": outputs["truncated"]}

    @classmethod
    def open_model(cls, checkpoint: Pretrained, **arguments: Any) -> Bert:
        model = super().open_model(checkpoint, **arguments)
        model.novelty = Novelty.read(checkpoint)
        return model

    def card(self) -> Card:
        notes, thresholds = _notes(self.settings), self.settings.get("thresholds", ())
        if label_kinds.is_reranked(self.settings):
            call = '.rank("Who?", ["It was Ann.", "No."])'
            return Card("reranks passages", call, "text-ranking", notes)
        does = "scores texts" if self.kind.is_score else "classifies texts"
        if self._has_sets:
            does = "gives a text any number of labels"
        return Card(does, super().card().call, "text-classification", notes, thresholds)


def _unknown(data: Labelled, names: Sequence[str]) -> dict[str, int]:
    """Counts the data's labels that are not among the `names`, the most common first."""
    if label_order.is_by_place(data, names):
        return {}
    known = {labelled.plain(name).casefold() for name in names}
    labels = [labelled.plain(label) for row in data.labels_by_row() for label in row]
    spellings = {label.casefold(): label for label in reversed(labels)}
    counts = collections.Counter(
        spellings[x.casefold()] for x in labels if x.casefold() not in known
    )
    if labels and counts.total() == len(labels):
        raise UsageError(
            f"{data.path} has none of the model's labels ({listed(names)}), but "
            f"{listed([*counts])}. Check {flag('label_column')}."
        )
    return dict(counts.most_common())


def _notes(settings: Mapping[str, Any]) -> list[str]:
    notes = []
    if columns := settings.get("text_columns"):
        notes += [f"Its text is {', '.join(map(code, columns))}, joined with spaces."]
    if settings.get("long_texts", "head") != "head":
        how = "in windows" if settings["long_texts"] == "windows" else "at its start and its end"
        notes += [
            f"It reads a text of over {settings['max_seq_length']} tokens {how}. Transformers does "
            "not, and so agrees only on texts that fit."
        ]
    if positive := settings.get("positive_label"):
        notes += [f"Its f1, precision and recall are those of the class {code(positive)}."]
    if folds := settings.get("folds"):
        notes += [
            f"It was trained on all its rows, and scored by {folds}-fold cross-validation of the "
            "same recipe."
        ]
    if "temperature" in settings:
        notes += [
            f"A temperature of {settings['temperature']:.3f}, fitted to held-out rows, is in its "
            "weights."
        ]
    if "sure_above" in settings:
        notes += [
            f"An answer is sure if its probability is over {settings['sure_above']:.4f}. "
            "Transformers does not apply that threshold."
        ]
    if settings.get("has_novelty"):
        notes += [
            "Its novelty says how unlike the training rows a text is, and no answer is sure where "
            "that is over 0.5. It uses the means of groups of rows. Transformers does not compute "
            "it."
        ]
    if "thresholds" in settings:
        notes += [
            "Its thresholds were chosen on the dev set, whose scores are therefore optimistic. "
            "Transformers gives the same probabilities, but does not apply them."
        ]
    return notes
