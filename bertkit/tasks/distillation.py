"""Distillation (Hinton et al. 2015): a teacher's logits for the training rows, and unlabelled ones.

The teacher reads the text with its own tokenizer. Its logits are kept in the output folder, a part
at a time, so that no rerun computes them again.
"""

import dataclasses
import hashlib
import io
import random
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from .. import migrations
from ..data.features import tagging
from ..data.features.entity_words import Rules
from ..data.features.sequences import Features
from ..data.io import files, ragged
from ..data.readers import labelled, unlabelled
from ..data.readers.conll import Tagged
from ..data.readers.labelled import Labelled
from ..data.readers.tables import Hints
from ..data.tokenization.tokenizer import as_tensor
from ..errors import UsageError
from ..modeling import BertClassifier, BertTokenClassifier
from ..modeling.activations import ACTIVATIONS
from ..reporting import listed, log, progress
from ..scoring import label_kinds, label_order
from ..serving import loading, signatures
from ..serving.export import make_signatures
from ..training import Setup, run_info
from . import ner_data

ROWS_IN_A_PART, ROWS_AT_ONCE = 2048, 32
ROWS_TO_CHECK = 1024  # on which the order of numbered labels is tried
PREFIXES = {"S": "B", "U": "B", "E": "I", "L": "I", "M": "I"}  # of other schemes, in IOB2


class Teacher:
    def __init__(self, setup: Setup[Any], head: type) -> None:
        self.setup, self.name = setup, setup.options.teacher
        with setup.devices.here():
            self.model, tokenizer, self.settings = loading.open_checkpoint(self.name, {})
        if not isinstance(self.model, head):
            what = "classifies texts" if head is BertClassifier else "tags words"
            raise UsageError(
                f"The teacher {self.name} is no model that {what}. Name one that is fine-tuned for "
                "this task."
            )
        self.parts = signatures.Parts(
            self.model,
            make_signatures(self.model, None, {})["ids"],
            tokenizer,
            self.settings,
        )
        self.labels = tuple(self.settings.get("classes") or self.model.labels)

    def mismatch(self, what: str, ours: Sequence[str], theirs: Sequence[str]) -> UsageError:
        is_kept = bool(
            self.setup.checkpoint and self.setup.checkpoint.labels(self.model.architecture)
        )
        return UsageError(
            f"The teacher {self.name} has the {what} {listed(theirs)}, and the "
            f"{'student' if is_kept else 'training set'} has "
            f"{listed(ours)}. They are matched by name: rename them, or choose another --teacher."
            + (
                " Those that only --init_checkpoint has go with --keep_head=never."
                if is_kept
                else ""
            )
        )

    def logits(
        self, rows: Sequence[Any], compute: Callable[[Sequence[Any]], list[np.ndarray]]
    ) -> np.ndarray:
        """`compute` gives [outputs, labels] for each of some rows. They are joined end to end."""
        setup, folder = self.setup, self.setup.folder
        parts = [rows[at : at + ROWS_IN_A_PART] for at in range(0, len(rows), ROWS_IN_A_PART)]
        names = self._file_names(parts)
        if folder.writes:
            folder.prepare(setup.options, setup.head.__name__, names)
            folder.reserve(names)
        found: list[Any] = [_read(folder.path(name)) for name in names]
        left = sum(len(part) for part, known in zip(parts, found, strict=True) if known is None)
        log.info(
            f"The teacher has {left:,} of {len(rows):,} rows left to read."
            if left
            else "The teacher's outputs are all stored."
        )
        missing = [index for index, known in enumerate(found) if known is None]
        with progress("Running the teacher", left, "row") as bar, setup.devices.here():
            for index in missing:
                found[index] = self._computed(parts[index], compute, bar)
                if folder.writes:
                    np.save(content := io.BytesIO(), found[index])
                    files.write_bytes(folder.path(names[index]), content.getvalue())
        return np.concatenate(found)

    def _file_names(self, parts: Sequence[Any]) -> list[str]:
        """By the digest of the teacher and the rows. A run that has begun keeps its own."""

        def names(config: str) -> list[str]:
            key = [config, self.parts.tokenizer.vocabulary.to_json()]
            known = hashlib.sha256(ascii(key).encode())
            for weight in self.model.weights:
                known.update(weight.numpy().tobytes())
            digests = (hashlib.sha256(known.digest() + ascii(part).encode()) for part in parts)
            return [f"{run_info.RECORDS}/teacher-{own.hexdigest()[:16]}.npy" for own in digests]

        configs = migrations.teacher_configs(self.model.config_json(**self.settings))
        stored = {
            f"{run_info.RECORDS}/{n}"
            for n in files.list_names(self.setup.folder.path(run_info.RECORDS))
        }
        found = (own for own in map(names, configs if stored else ()) if stored.intersection(own))
        return next(found, None) or names(configs[0])

    def _computed(
        self, rows: Sequence[Any], compute: Callable[[Sequence[Any]], list[np.ndarray]], bar: Any
    ) -> np.ndarray:
        """Rows of like length go together. A dry run computes a few batches, for their time."""
        order, dry_run = (
            sorted(range(len(rows)), key=lambda row: len(str(rows[row]))),
            self.setup.folder.dry_run,
        )
        batches = [order[at : at + ROWS_AT_ONCE] for at in range(0, len(order), ROWS_AT_ONCE)]
        found = [
            np.zeros((len(row) if isinstance(row, list) else 1, len(self.labels)), np.float32)
            for row in rows
        ]
        for batch in (
            dry_run.pace(batches[len(batches) // 2 :] + batches[: len(batches) // 2])
            if dry_run
            else batches
        ):
            for row, logits in zip(batch, compute([rows[row] for row in batch]), strict=True):
                found[row] = logits
            bar.update(len(batch))
        return np.concatenate(found)


def _read(path: str) -> np.ndarray | None:
    """None if it is not there, or is damaged."""
    try:
        return np.load(io.BytesIO(files.read_start(path, -1))) if files.is_file(path) else None
    except (ValueError, EOFError):
        return None


def _shares(options: Any, labelled: int, count: int) -> np.ndarray:
    """Of each row's loss, what is the teacher's."""
    return np.where(np.arange(count) < labelled, options.teacher_weight, 1).astype(np.float32)


def for_classifier(
    setup: Setup[Any], train: Labelled, labels: Sequence[str], kind: label_kinds.LabelKind
) -> tuple[Labelled, dict[str, np.ndarray]]:
    """The training texts and then the unlabelled ones, and their further features."""
    options, has_pairs, texts = setup.options, train.pairs is not None, train
    if options.unlabelled_file:
        header = [name.strip() for name in options.columns.split(",")] if options.columns else []
        columns = labelled.Columns(
            options.text_column, options.text_pair_column, options.label_column, header
        )
        hints = Hints(None, options.quotes)
        more = unlabelled.read_texts(
            options.unlabelled_file, columns, options.encoding, pairs=has_pairs, hints=hints
        )
        if more.labels:
            log.info(f"The labels of {more.path} are not used: the teacher gives its own.")
        texts = dataclasses.replace(
            train,
            texts=train.texts + more.texts,
            pairs=train.pairs and train.pairs + (more.pairs or []),
        )
    teacher = Teacher(setup, BertClassifier)
    if teacher.settings.get("pairs") not in (None, has_pairs):
        raise UsageError(
            f"The teacher {teacher.name} {'takes no' if has_pairs else 'needs'} pairs of texts. "
            "Choose another --teacher."
        )
    columns_of = _columns(teacher, labels, kind)

    @tf.function(input_signature=[tf.TensorSpec([None, 1 + has_pairs], tf.string)], autograph=False)
    def read(rows: tf.Tensor) -> tf.Tensor:
        pairs = rows[:, 1] if has_pairs else None
        logits, _ = signatures.logits_of(teacher.parts, rows[:, 0], pairs)
        return (
            label_kinds.RELEVANCE.widen(logits) if len(teacher.labels) > logits.shape[1] else logits
        )

    def compute(rows: Sequence[Any]) -> list[np.ndarray]:
        return [
            *read(
                tf.reshape(as_tensor([text for row in rows for text in row]), [len(rows), -1])
            ).numpy()[:, None]
        ]

    rows = [*texts.inputs()]
    if not kind.is_score and label_order.is_numbered(train) and not train.names:
        some = sorted(random.Random(0).sample(range(len(train)), min(len(train), ROWS_TO_CHECK)))
        with setup.devices.here():
            chunks = (some[at : at + ROWS_AT_ONCE] for at in range(0, len(some), ROWS_AT_ONCE))
            found = [x[0] for chunk in chunks for x in compute([rows[row] for row in chunk])]
        gold, theirs = (
            kind.supervision.targets(train, labels),
            [teacher.labels[c] for c in columns_of],
        )
        answers, by_place = np.array(found)[:, columns_of].argmax(1), not _has_numbers(teacher)
        label_order.require_fit(
            train.path, gold[some], answers, labels, theirs, needs_proof=by_place
        )
    logits = teacher.logits(rows, compute)
    return texts, {
        "teacher_logits": _on_our_scale(teacher, logits, kind)
        if kind.is_score
        else logits[:, columns_of],
        "teacher_share": _shares(options, len(train), len(texts)),
    }


def _on_our_scale(teacher: Teacher, logits: np.ndarray, kind: label_kinds.LabelKind) -> np.ndarray:
    """A regression learns the scores that its teacher gives, and a reranker a reranker's logits."""
    activation, grades = teacher.model.score_activation, teacher.settings.get("grades")
    if kind is not label_kinds.SCORE:
        return logits
    scores = label_kinds.graded(*grades).values if grades else ACTIVATIONS[activation or "linear"]
    return np.asarray(scores(logits))


def _plain_labels(teacher: Teacher) -> list[str]:
    return [re.sub(r"^LABEL_(?=\d+$)", "", label) for label in teacher.labels]


def _has_numbers(teacher: Teacher) -> bool:
    return any(map(labelled.INTEGER.fullmatch, _plain_labels(teacher)))


def _columns(teacher: Teacher, labels: Sequence[str], kind: label_kinds.LabelKind) -> list[int]:
    """The teacher's output for each of our labels."""
    if teacher.model.score_activation and not kind.is_score and len(teacher.labels) == 1:
        teacher.labels = tuple(labels) if label_kinds.are_no_and_yes(labels) else ("0", "1")
    theirs = _plain_labels(teacher)
    own = label_kinds.of_head(
        len(theirs), teacher.model.problem_type if teacher.model.multi_label else None
    )
    if own.problem_type != kind.problem_type:
        raise UsageError(
            f"The teacher {teacher.name} is for {own.problem_type}, and the training set for "
            f"{kind.problem_type}. Choose another --teacher."
        )
    ours, folded = (
        [labelled.plain(name).casefold() for name in names] for names in (labels, theirs)
    )
    if kind.is_score and kind is not label_kinds.SCORE and not teacher.model.score_activation:
        raise UsageError(
            f"The student is a reranker, and the teacher {teacher.name} is a regression. Give "
            "--regression, to make the student one too."
        )
    if kind.is_score or sorted(ours) == sorted(folded):
        return [0] if kind.is_score else [*map(folded.index, ours)]
    # As in any file: where no class is named by a number, 0, 1, … are places.
    if sorted(ours) == sorted(map(str, range(len(theirs)))) and not _has_numbers(teacher):
        return [*map(int, ours)]
    raise teacher.mismatch("labels", labels, teacher.labels)


def for_tagger(
    setup: Setup[Any],
    train: Tagged,
    examples: Features,
    rows: tagging.Rows,
    labels: Sequence[str],
    rules: Rules,
    encode: Callable[[Tagged], tagging.Rows],
) -> Features:
    """Adds the unlabelled sentences to the `examples` of those `rows`, and the teacher's logits."""
    options, sets, each = setup.options, [train], [(rows, examples)]
    if options.unlabelled_file:
        sets.append(more := ner_data.read_any(options.unlabelled_file, options, rules))
        if more.has_tags:
            log.info(f"The tags of {more.path} are not used: the teacher gives its own.")
        each.append(
            (own := encode(more), tagging.with_labels(own, tf.zeros_like(own.places[:, 0])))
        )
    teacher = Teacher(setup, BertTokenClassifier)
    merged = _tags(teacher, labels)

    @tf.function(
        input_signature=[tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int32)],
        autograph=False,
    )
    def read(words: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        own = tagging.encode(
            teacher.parts.tokenizer, words, ragged.splits(lengths), teacher.parts.length
        )
        return tf.gather_nd(
            teacher.parts.run_in_chunks(own.features, ["logits"])["logits"], own.places
        )

    def compute(sentences: Sequence[list[str]]) -> list[np.ndarray]:
        lengths = [*map(len, sentences)]
        logits = read(as_tensor([word for words in sentences for word in words]), lengths).numpy()
        return np.split(logits, np.cumsum(lengths)[:-1])

    logits = teacher.logits([s.words for data in sets for s in data.sentences if s.words], compute)
    logits = np.log(np.maximum(tf.nn.softmax(logits).numpy() @ merged, 1e-30))
    for (own, features), by_word in zip(each, np.split(logits, [len(rows.places)]), strict=False):
        features["teacher_logits"] = tf.scatter_nd(
            own.places, by_word, [*features["input_ids"].shape, len(labels)]
        )
    joined = {name: tf.concat([features[name] for _, features in each], 0) for name in examples}
    return joined | {
        "teacher_share": _shares(options, len(examples["input_ids"]), len(joined["input_ids"]))[
            :, None
        ]
    }


def _tags(teacher: Teacher, labels: Sequence[str]) -> np.ndarray:
    """[the teacher's tags, ours]: 1 where they mean the same, in whichever scheme."""

    def types(tags: Sequence[str]) -> list[str]:
        return sorted({tag[2:] for tag in tags if tag != "O"})

    if {*map(str.casefold, types(labels))} != {*map(str.casefold, types(teacher.labels))}:
        raise teacher.mismatch("types", types(labels), types(teacher.labels))
    places, merged = (
        {tag.casefold(): i for i, tag in enumerate(labels)},
        np.zeros((len(teacher.labels), len(labels)), np.float32),
    )
    for index, tag in enumerate(teacher.labels):
        wishes = [tag, *(prefix + tag[1:] for prefix in (PREFIXES.get(tag[0], "I"), "I", "B"))]
        merged[index, next(places[w.casefold()] for w in wishes if w.casefold() in places)] = 1
    return merged
