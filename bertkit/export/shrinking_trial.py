"""What a smaller vocabulary does to a model's answers, on text that did not choose it.

The corpus is split into folds. Each fold is answered with the whole vocabulary, and with the one
that the other folds choose. No second model is built: a trial's tokens keep their old ids.
"""

import copy
import dataclasses
import heapq
import itertools
import logging
import types
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ..data import Tokenizer, Vocabulary
from ..data.io.inputs import InMemory
from ..data.readers import prose
from ..data.tokenization.tokenizer import BATCH_CHARACTERS, Tokens
from ..data.tokenization.vocabulary_shrinking import count_uses, shrunk
from ..display.reporting import log, set_level
from ..errors import UsageError, flag
from ..interface import Predictions, Task
from ..interface.forward import TimedRun
from . import agreement, loading
from .saved_model import forward_of

FOLDS = 10
BATCH_SIZE = 32


@dataclasses.dataclass
class Fold:
    uses: np.ndarray  # of each token
    sample: list[str]  # of its distinct sentences


def split_into_folds(
    tokenizer: Tokenizer,
    documents: Iterable[Sequence[str]],
    sample_size: int,
    eval_sentences: Collection[str] | None = None,
) -> list[Fold]:
    """Reads the corpus once. Copies share a fold, since a hash of the text chooses it.

    With `eval_sentences`, the first fold is those sentences and the second is the rest of the
    corpus. Otherwise no fold is empty.
    """
    folds = [Fold(np.zeros(len(tokenizer.vocabulary), np.int64), []) for _ in range(FOLDS)]
    waiting: list[list[str]] = [[] for _ in folds]
    sizes = [0] * FOLDS

    def count(number: int) -> None:
        fold = folds[number]
        fold.uses += count_uses(tokenizer, waiting[number])
        fold.sample = _sample([*fold.sample, *waiting[number]], sample_size)
        waiting[number], sizes[number] = [], 0

    for number, sentence in _numbered(documents):
        if eval_sentences is not None:
            number = 0 if sentence in eval_sentences else 1
        waiting[number].append(sentence)
        sizes[number] += len(sentence)
        if sizes[number] >= BATCH_CHARACTERS:
            count(number)
    for number in range(FOLDS):
        count(number)
    if not any(fold.sample for fold in folds):
        raise UsageError(f"{flag('input_file')} has no text. Check the files.")
    if eval_sentences is None:
        return [fold for fold in folds if fold.sample]
    return [Fold(folds[0].uses, _sample(eval_sentences, sample_size)), folds[1]]


def _numbered(documents: Iterable[Sequence[str]]) -> Iterator[tuple[int, str]]:
    """Each sentence after its fold's number. Documents stay whole, unless they are very few."""
    documents = iter(documents)
    firsts = [*itertools.islice(documents, FOLDS)]
    if len(firsts) < FOLDS:
        firsts = [[sentence] for document in firsts for sentence in document]
    for document in itertools.chain(firsts, documents):
        number = _hash("\n".join(document)) % FOLDS
        yield from ((number, sentence) for sentence in document)


def _sample(texts: Iterable[str], size: int) -> list[str]:
    return heapq.nsmallest(size, dict.fromkeys(texts), key=_hash)


def _hash(text: str) -> int:
    return zlib.crc32(text.encode("utf-8", "replace"))


class Trial:
    """`options` are those of `bertkit shrink`. It refuses what it cannot try before any work."""

    def __init__(self, source: str, options: Any) -> None:
        unchecked = f"to shrink it unchecked, give {flag('min_agreement', 0)}."
        try:
            self.task = loading.open_checkpoint(source, {})
        except UsageError as error:
            raise UsageError(f"{error} Its answers cannot be compared; {unchecked}") from None
        self.options = options
        self.data = agreement.read_rows(self.task, options) if options.eval_file else None
        inputs = [*self.task.signatures()["serving_default"].ranks]
        if self.data is None and (inputs != ["text"] or not self.task.head.is_stock()):
            raise UsageError(
                f"{source} takes {' and '.join(inputs)}, so its answers cannot be compared on a "
                f"corpus. Give {flag('eval_file')}, with rows like those that it will serve; or, "
                f"{unchecked}"
            )

    def eval_sentences(self) -> set[str] | None:
        """The texts of --eval_file and their sentences, which the corpus may have too."""
        if self.data is None:
            return None
        rows = self.data.inputs() if hasattr(self.data, "inputs") else ()
        texts = {text for row in rows for text in row}
        language = self.options.language.partition(",")[0]
        return texts.union(*(prose.sentences(text, language) for text in texts))

    def require_agreement(self, folds: Sequence[Fold], uses: np.ndarray) -> None:
        """`uses` are those of each token in the whole corpus."""
        run = TimedRun.of_traced(forward_of(self.task).traced, BATCH_SIZE)
        agrees: list[bool] = []
        log.info("Comparing the answers on held-out text.")
        level = set_level(logging.ERROR)  # or each fold would be described as it is read
        try:
            for fold, data in self._held_out(folds):
                exact = self.task.predict(data, run)
                other = _with_tokens(self.task, uses > fold.uses).predict(data, run)
                agrees += map(bool, exact.agree(other.answers))
        finally:
            set_level(level)
        self._judge(agrees, exact)

    def _held_out(self, folds: Sequence[Fold]) -> Iterator[tuple[Fold, Any]]:
        """Folds with their rows as the task reads them, up to --max_eval_rows in all."""
        if self.data is not None:
            yield folds[0], self.data
            return
        options, room = copy.copy(self.options), self.options.max_eval_rows
        options.header_line = options.quotes = None  # which are the corpus's
        task = dataclasses.replace(self.task, settings=_without_columns(self.task.settings))
        for fold in folds:
            if rows := [{"text": sentence} for sentence in fold.sample[:room]]:
                yield fold, task.read(InMemory("the corpus", rows), options)
                room -= len(rows)

    def _judge(self, agrees: Sequence[bool], exact: Predictions) -> None:
        count, unit = len(agrees), f"held-out {exact.unit}"
        log.info(
            f"The answers change on {agrees.count(False):,} of {count:,} {unit}. To agree is to "
            f"give {exact.agreement}."
        )
        agreement.require(
            float(np.mean(agrees)),
            self.options.min_agreement,
            rows=count,
            unit=unit,
            claim="The shrunk model agrees with the whole one",
            fix=f"Give a larger {flag('input_file')}",
            source="input_file" if self.data is None else "eval_file",
        )


def _without_columns(settings: Any) -> dict[str, Any]:
    """A corpus does not have the columns that the model was trained on."""
    return {name: value for name, value in settings.items() if not name.endswith("_column")}


class _TrialTokenizer(Tokenizer):
    """Splits text with the `small` vocabulary, and gives its tokens' ids in `whole`."""

    def __init__(self, whole: Vocabulary, small: Vocabulary, old_ids: np.ndarray) -> None:
        tf.Module.__init__(self)
        self.vocabulary, self._split = whole, Tokenizer(small)
        self._old_ids = tf.constant(old_ids, tf.int32)

    def __call__(self, texts: Sequence[str] | tf.Tensor) -> Tokens:
        tokens = self._split(texts)
        return tokens._replace(
            ids=tokens.ids.with_values(tf.gather(self._old_ids, tokens.ids.values))
        )


def _with_tokens(task: Task, is_used: np.ndarray) -> Task:
    """The task as it would be with only these tokens, and those that are always kept."""
    whole, model = task.tokenizer.vocabulary, task.model
    small, old_ids = shrunk(whole, is_used)
    if hasattr(model, "word_logits"):  # a token that is left out can no longer fill a mask
        penalty = np.full(model.config.vocab_size, -np.inf, np.float32)
        penalty[old_ids] = 0
        model = types.SimpleNamespace(
            config=model.config, word_logits=lambda x: task.model.word_logits(x) + penalty
        )
    return dataclasses.replace(task, tokenizer=_TrialTokenizer(whole, small, old_ids), model=model)
