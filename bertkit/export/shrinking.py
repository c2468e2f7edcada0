"""`bertkit shrink`: writes a model with a smaller vocabulary, if its predictions barely change.

The change is measured on text that did not choose the vocabulary. The corpus is split into folds,
and each fold is predicted with the full vocabulary, and with the one that the other folds choose.
No second model is built for this, because the trial's tokens keep their original ids.
"""

import dataclasses
import heapq
import itertools
import logging
import os
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from ..data import Tokenizer, Vocabulary
from ..data.io import files
from ..data.io.inputs import InMemory
from ..data.readers import prose
from ..data.tokenization.tokenizer import BATCH_CHARACTERS, Tokens, count_pieces
from ..data.tokenization.vocabulary_shrinking import count_uses, shrunk
from ..display.reporting import amount, log, set_level
from ..errors import UsageError, flag
from ..interface import Predictions, Task
from ..interface.forward import TimedRun
from ..interface.vocabulary_checks import require_fit, warn_of_unsuited
from ..modeling.checkpoints import sentence_modules, shrinking
from ..storage import staging, transaction
from . import agreement, formats, loading
from .bundle import add_for_other_servers
from .options import ShrinkOptions
from .saved_model import forward_of

FOLDS = 10
BATCH_SIZE = 32


@dataclasses.dataclass
class Fold:
    uses: np.ndarray  # how often each token occurs
    sample: list[str]  # a sample of the distinct sentences


def shrink(source: str, documents: Iterable[Sequence[str]], options: ShrinkOptions) -> None:
    _require_empty(folder := options.output_dir)
    if formats.is_export(source):
        raise UsageError(f"{source} is an export. Shrink the model that it was exported from.")
    checkpoint = staging.open_pretrained(source)
    shrinking.require_copyable(checkpoint)
    if not (whole := Vocabulary.find(checkpoint.folder)):
        raise UsageError(f"{source} has no vocab.txt or tokenizer.json. Add its vocabulary.")
    require_fit(whole, config := checkpoint.config())
    modules = sentence_modules.read(checkpoint)
    trial = Trial(source, options) if options.min_agreement else None

    tokenizer = trial.task.tokenizer if trial else Tokenizer(whole)
    eval_sentences = trial.eval_sentences() if trial else None
    folds = split_into_folds(tokenizer, documents, options.max_eval_rows, eval_sentences)
    warn_of_unsuited(whole, [sentence for fold in folds for sentence in fold.sample])
    uses = count_uses(tokenizer, modules.prompts.values() if modules else ())
    uses += sum(fold.uses for fold in folds)
    if trial:
        trial.require_agreement(folds, uses)
    vocabulary, ids = shrunk(whole, uses > 0)

    draft = staging.scratch()
    size = shrinking.write(checkpoint, ids.tolist(), Path(draft))
    vocabulary.write(os.path.join(draft, "vocab.txt"), whole.max_length)
    add_for_other_servers(draft, vocabulary)
    _put_in_place(draft, folder)
    saved = (config.vocab_size - len(ids)) * config.embedding_size
    log.info(
        f"Wrote {folder}. The text uses {np.count_nonzero(uses):,} of {len(whole):,} tokens, and "
        f"{len(ids):,} are kept. The weights take {amount(4 * size)}, down from "
        f"{amount(4 * (size + saved))}."
    )
    _report_splitting(tokenizer, folds[0], uses)


def _report_splitting(tokenizer: Tokenizer, fold: Fold, uses: np.ndarray) -> None:
    """Logs how much worse a held-out fold is tokenized with the smaller vocabulary."""
    without_fold = Tokenizer(shrunk(tokenizer.vocabulary, uses > fold.uses)[0])
    before, after = (
        count_pieces(split.vocabulary, split(fold.sample).ids.values.numpy(), len(fold.sample))
        for split in (tokenizer, without_fold)
    )
    growth = after["tokens"] / max(before["tokens"], 1)
    was, now = (counts["unknown"] / max(counts["tokens"], 1) for counts in (before, after))
    log.info(
        f"New text is split less well: {before['words']:,} held-out words take {growth - 1:.1%} "
        f"more tokens than with the full vocabulary, and {now:.2%} are [UNK] ({was:.2%} before)."
    )


def _require_empty(folder: str) -> None:
    transaction.recover(folder, writes=True)
    if files.is_file(folder) or any(not name.startswith(".") for name in files.list_names(folder)):
        raise UsageError(f"{folder} is not an empty folder. Choose another {flag('output_dir')}.")


def _put_in_place(draft: str, folder: str) -> None:
    _require_empty(folder)
    files.gfile.makedirs(folder)
    drafts = {name: os.path.join(draft, name) for name in staging.made_in(draft)}
    with transaction.locked(folder):
        transaction.commit(folder, drafts)


def split_into_folds(
    tokenizer: Tokenizer,
    documents: Iterable[Sequence[str]],
    sample_size: int,
    eval_sentences: Collection[str] | None = None,
) -> list[Fold]:
    """Reads the corpus once. A hash of the text chooses its fold, so duplicates share a fold.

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
    """Yields (fold number, sentence). A document stays in one fold, unless there are very few."""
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
    """Compares predictions before and after shrinking. It rejects an unsuitable model up front."""

    def __init__(self, source: str, options: ShrinkOptions) -> None:
        unchecked = f"To shrink the model without this check, give {flag('min_agreement', 0)}."
        try:
            self.task = loading.open_checkpoint(source, {})
        except UsageError as error:
            raise UsageError(f"{error} Its predictions cannot be compared. {unchecked}") from None
        self.options = options
        self.data = agreement.read_rows(self.task, options) if options.eval_file else None
        inputs = [*self.task.signatures()["serving_default"].ranks]
        if self.data is None and (inputs != ["text"] or not self.task.head.is_stock()):
            raise UsageError(
                f"{source} takes {' and '.join(inputs)}, so its predictions cannot be compared on "
                f"a corpus. Give {flag('eval_file')}, with rows like those that it will serve. "
                f"{unchecked}"
            )

    def eval_sentences(self) -> set[str] | None:
        """Returns the texts of --eval_file and their sentences, to hold out of the corpus."""
        if self.data is None:
            return None
        rows = self.data.inputs() if hasattr(self.data, "inputs") else ()
        texts = {text for row in rows for text in row}
        language = self.options.language.partition(",")[0]
        return texts.union(*(prose.sentences(text, language) for text in texts))

    def require_agreement(self, folds: Sequence[Fold], uses: np.ndarray) -> None:
        """Raises an error if too many predictions change. `uses` counts the whole corpus."""
        run = TimedRun.of_traced(forward_of(self.task).traced, BATCH_SIZE)
        agrees: list[bool] = []
        log.info("Comparing the predictions on held-out text.")
        level = set_level(logging.ERROR)  # otherwise, reading each fold would log a summary
        try:
            for fold, data in self._held_out(folds):
                exact = self.task.predict(data, run)
                other = _with_tokens(self.task, uses > fold.uses).predict(data, run)
                agrees += map(bool, exact.agree(other.answers))
        finally:
            set_level(level)
        self._judge(agrees, exact)

    def _held_out(self, folds: Sequence[Fold]) -> Iterator[tuple[Fold, Any]]:
        """Yields each fold with its rows, read by the task, up to --max_eval_rows in total."""
        if self.data is not None:
            yield folds[0], self.data
            return
        room = self.options.max_eval_rows
        # These two options describe the corpus's files, and not the rows below.
        options = dataclasses.replace(self.options, header_line=None, quotes=None)
        task = dataclasses.replace(self.task, settings=_without_columns(self.task.settings))
        for fold in folds:
            if rows := [{"text": sentence} for sentence in fold.sample[:room]]:
                yield fold, task.read(InMemory("the corpus", rows), options)
                room -= len(rows)

    def _judge(self, agrees: Sequence[bool], exact: Predictions) -> None:
        count, unit = len(agrees), f"held-out {exact.unit}"
        log.info(
            f"The predictions change on {agrees.count(False):,} of {count:,} {unit}. Two "
            f"predictions agree if they have {exact.agreement}."
        )
        agreement.require(
            float(np.mean(agrees)),
            self.options.min_agreement,
            rows=count,
            unit=unit,
            claim="The shrunk model agrees with the original",
            fix=f"Give a larger {flag('input_file')}",
            source="input_file" if self.data is None else "eval_file",
        )


def _without_columns(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Drops the names of the training columns, which a corpus does not have."""
    return {name: value for name, value in settings.items() if not name.endswith("_column")}


class _TrialTokenizer(Tokenizer):
    """Splits text with the `small` vocabulary, but returns the tokens' ids in `whole`."""

    def __init__(self, whole: Vocabulary, small: Vocabulary, old_ids: np.ndarray) -> None:
        tf.Module.__init__(self)
        self.vocabulary, self._split = whole, Tokenizer(small)
        self._old_ids = tf.constant(old_ids, tf.int32)

    def __call__(self, texts: Sequence[str] | tf.Tensor) -> Tokens:
        tokens = self._split(texts)
        return tokens._replace(
            ids=tokens.ids.with_values(tf.gather(self._old_ids, tokens.ids.values))
        )


class _RestrictedMaskedLM:
    """A masked-LM head that can predict only the tokens in `kept_ids`."""

    def __init__(self, model: Any, kept_ids: np.ndarray) -> None:
        self.config, self._model = model.config, model
        self._penalty = np.full(model.config.vocab_size, -np.inf, np.float32)
        self._penalty[kept_ids] = 0

    def word_logits(self, hidden: tf.Tensor) -> tf.Tensor:
        return self._model.word_logits(hidden) + self._penalty


def _with_tokens(task: Task, is_used: np.ndarray) -> Task:
    """Returns the task as it would be with only the used tokens and those that are always kept."""
    whole, model = task.tokenizer.vocabulary, task.model
    small, old_ids = shrunk(whole, is_used)
    if hasattr(model, "word_logits"):
        model = _RestrictedMaskedLM(model, old_ids)
    return dataclasses.replace(task, tokenizer=_TrialTokenizer(whole, small, old_ids), model=model)
