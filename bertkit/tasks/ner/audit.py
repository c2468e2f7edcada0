"""The entities that are probably wrong or missing, by taggers that were trained without them."""

import bisect
import collections
import itertools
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
from .reading import read_tagged as read

__all__ = ["judge", "read"]
FOLDS = 3
FEWEST_ENTITIES = 3  # of a type whose entities are judged
SENTENCES_AT_ONCE = 2**11


def judge(data: Tagged, options: Any) -> Suspects:
    types = ["O", *dict.fromkeys(label[2:] for label in entities.label_names(data) if label != "O")]
    firsts = [0, *itertools.accumulate(len(sentence.words) for sentence in data.sentences)]
    chances = _out_of_fold(data, types, options)
    gold, found = entities.in_file(data), Suspects()
    kinds = chances.argmax(1)
    for start, end, _ in gold:
        kinds[start:end] = 0
    unmarked = entities.find(
        [f"I-{types[k]}" if k else "O" for k in kinds], np.diff(firsts).tolist()
    )
    counts = collections.Counter(label for *_, label in gold)
    if rare := sorted(label for label, count in counts.items() if count < FEWEST_ENTITIES):
        log.info(f"Too few entities to judge, so none is suspected: {listed(rare)}.")
    judged = [entity for entity in gold if entity[2] not in rare]
    for start, end, label in [*judged, *((start, end, "O") for start, end, _ in unmarked)]:
        mean = chances[start:end].mean(0)
        if (suggested := types[mean.argmax()]) == label:
            continue
        row = bisect.bisect(firsts, start) - 1
        sentence, start, end = data.sentences[row], start - firsts[row], end - firsts[row]
        words = sentence.words
        shown = [
            *words[max(start - 5, 0) : start],
            f"[{' '.join(words[start:end])}]",
            *words[end : end + 30],
        ]
        line = None if isinstance(data.path, InMemory) else sentence.lines[start]
        row = row if line else sentence.lines[start] - 1
        score = 1 - float(mean[types.index(label)])
        found.append(Suspect(row, label, suggested, score, text=" ".join(shown), line=line))
    found.sort(key=lambda suspect: -suspect.score)
    found.conflicts = _conflicts(data)
    return found


def _conflicts(data: Tagged) -> list[list[Suspect]]:
    """The copies of each sentence that is tagged in more than one way."""
    copies = collections.defaultdict(list)
    for row, one in ((row, one) for row, one in enumerate(data.sentences) if one.words):
        line = None if isinstance(data.path, InMemory) else one.lines[0]
        row, tags = row if line else one.lines[0] - 1, " ".join(one.tags)
        suspect = Suspect(row, tags, "", 0.0, text=" ".join(one.words), line=line)
        copies[repeats.digest(one.words)].append(suspect)
    return [own for own in copies.values() if len({suspect.label for suspect in own}) > 1]


def _out_of_fold(data: Tagged, types: list[str], options: Any) -> np.ndarray:
    """[words, types]: their probabilities. Copies of a sentence are in one fold."""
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
    chances = np.zeros((len(of_words), len(types)), np.float32)
    for fold in range(FOLDS):
        log.info(f"Training tagger {fold + 1} of {FOLDS}.")
        others = data.where(np.flatnonzero(folds != fold).tolist()).sentences
        rows = [{"tokens": s.words, "ner_tags": s.tags} for s in others if s.words]
        start = options.init_checkpoint
        model = bertkit.train("ner", rows, init_checkpoint=start, do_eval=False).model
        own = data.where(np.flatnonzero(folds == fold).tolist())
        chances[of_words == fold] = _by_type(model, own, types, options.batch_size)
    return chances


def _by_type(model: Any, data: Tagged, types: list[str], batch_size: int) -> np.ndarray:
    task, run = model.origin.task(), model.origin.timed("ids", batch_size)
    is_of_type = np.array(
        [
            [(tag[2:] or tag).casefold() == kind.casefold() for kind in types]
            for tag in task.model.labels
        ]
    )
    data.marks_documents = False  # as it was trained

    def of(some: slice) -> np.ndarray:
        rows = task.encode(data.where(range(some.start, some.stop)))
        logits = tf.gather_nd(run(rows.features)["logits"], rows.places)
        return np.asarray(tf.nn.softmax(logits).numpy() @ is_of_type)

    return np.concatenate(chunks.each(chunks.ends_of(len(data), SENTENCES_AT_ONCE), of))
