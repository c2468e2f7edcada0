"""Finds entities that are probably wrong or missing, with taggers trained on other sentences."""

import bisect
import collections
import itertools
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import tensorflow as tf

import bertkit

from ...analysis.suspects import Suspect, Suspects
from ...data.features import entities
from ...data.io.inputs import InMemory
from ...data.readers import repeats
from ...data.readers.conll import Tagged
from ...display.reporting import listed, log
from ...errors import UsageError
from ...interface import chunks
from ...options import AuditOptions
from .reading import read_to_audit as read
from .reading import types_of

__all__ = ["judge", "read"]
FOLDS = 3
FEWEST_ENTITIES = 3  # of a type whose entities are judged
SENTENCES_AT_ONCE = 2**11
Entity = tuple[int, int, str]  # its first word, the word after its last, and its type


def judge(data: Tagged, options: AuditOptions) -> Suspects:
    types = ["O", *types_of(entities.label_names(data))]
    lengths = [len(sentence.words) for sentence in data.sentences]
    firsts = [0, *itertools.accumulate(lengths)]  # each sentence's first word, among all words
    probabilities = _out_of_fold(data, types, options)
    gold, suspects = entities.in_file(data), Suspects()
    unmarked = _unmarked_entities(probabilities, gold, types, lengths)
    for start, end, label in [*_of_common_types(gold), *unmarked]:
        mean = probabilities[start:end].mean(0)
        if (suggested := types[mean.argmax()]) == label:
            continue
        index = bisect.bisect(firsts, start) - 1
        start, end = start - firsts[index], end - firsts[index]
        row, line = _location(data, index, start)
        score, text = 1 - float(mean[types.index(label)]), _in_context(data, index, start, end)
        suspects.append(Suspect(row, label, suggested, score, text=text, line=line))
    suspects.sort(key=lambda suspect: -suspect.score)
    suspects.conflicts = _conflicts(data)
    return suspects


def _unmarked_entities(
    probabilities: np.ndarray, gold: Iterable[Entity], types: list[str], lengths: list[int]
) -> list[Entity]:
    """Returns the entities that the taggers find among the words that are tagged O."""
    best = probabilities.argmax(1)
    for start, end, _ in gold:
        best[start:end] = 0
    tags = [f"I-{types[index]}" if index else "O" for index in best]
    return [(start, end, "O") for start, end, _ in entities.find(tags, lengths)]


def _of_common_types(gold: Collection[Entity]) -> list[Entity]:
    counts = collections.Counter(label for *_, label in gold)
    if rare := sorted(label for label, count in counts.items() if count < FEWEST_ENTITIES):
        log.info(f"Too few entities to judge, so none is suspected: {listed(rare)}.")
    return [entity for entity in gold if entity[2] not in rare]


def _location(data: Tagged, index: int, word: int) -> tuple[int, int | None]:
    """Returns a sentence's row, and its word's line if the data is a file."""
    line = data.sentences[index].lines[word]
    return (line - 1, None) if isinstance(data.path, InMemory) else (index, line)


def _in_context(data: Tagged, index: int, start: int, end: int) -> str:
    words = data.sentences[index].words
    entity = f"[{' '.join(words[start:end])}]"
    return " ".join([*words[max(start - 5, 0) : start], entity, *words[end : end + 30]])


def _conflicts(data: Tagged) -> list[list[Suspect]]:
    """Returns the copies of each sentence that is tagged in more than one way."""
    copies = collections.defaultdict(list)
    for index, sentence in enumerate(data.sentences):
        if sentence.words:
            (row, line), tags = _location(data, index, 0), " ".join(sentence.tags)
            suspect = Suspect(row, tags, "", 0.0, text=" ".join(sentence.words), line=line)
            copies[repeats.digest(sentence.words)].append(suspect)
    return [group for group in copies.values() if len({suspect.label for suspect in group}) > 1]


def _out_of_fold(data: Tagged, types: list[str], options: AuditOptions) -> np.ndarray:
    """Returns probabilities as [words, types]. Copies of a sentence are in one fold."""
    numbers: dict[int, int] = {}
    folds = np.array(
        [
            numbers.setdefault(repeats.copy_digest([" ".join(s.words)]), len(numbers))
            for s in data.sentences
        ]
    )
    if len(numbers) < 2 * FOLDS:
        raise UsageError(f"{data.path} has too few sentences to judge each by the others.")
    folds %= FOLDS
    of_words = np.repeat(folds, [len(sentence.words) for sentence in data.sentences])
    probabilities = np.zeros((len(of_words), len(types)), np.float32)
    for fold in range(FOLDS):
        log.info(f"Training tagger {fold + 1} of {FOLDS}.")
        others = data.where(np.flatnonzero(folds != fold).tolist()).sentences
        rows = [{"tokens": s.words, "ner_tags": s.tags} for s in others if s.words]
        start = options.init_checkpoint
        model = bertkit.train("ner", rows, init_checkpoint=start, do_eval=False).model
        left_out = data.where(np.flatnonzero(folds == fold).tolist())
        probabilities[of_words == fold] = _by_type(model, left_out, types, options.batch_size)
    return probabilities


def _by_type(model: Any, data: Tagged, types: list[str], batch_size: int) -> np.ndarray:
    task, run = model.origin.task(), model.origin.timed("ids", batch_size)
    is_of_type = np.array(
        [
            [(tag[2:] or tag).casefold() == kind.casefold() for kind in types]
            for tag in task.info.labels
        ]
    )
    data.marks_documents = False  # as it was trained

    def of(chunk: slice) -> np.ndarray:
        rows = task.encode(data.where(range(chunk.start, chunk.stop)))
        logits = tf.gather_nd(run(rows.features)["logits"], rows.places)
        return np.asarray(tf.nn.softmax(logits).numpy() @ is_of_type)

    return np.concatenate(chunks.map_chunks(chunks.ends_of(len(data), SENTENCES_AT_ONCE), of))
