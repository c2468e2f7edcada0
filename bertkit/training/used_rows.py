"""Training only the rows of the word table that the data uses, on TensorFlow.

Fine-tuning data uses few of the word table's rows. Any other row has no gradient and no Adam state,
so each update only multiplies it by 1 - learning rate × weight decay. `UsedRows` trains only the
used rows, and applies that decay for all steps at once, when the whole table is needed.
"""

import tempfile
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..data.features.sequences import Features
from ..modeling.base import Bert
from ..modeling.checkpoints.sources import step_order
from ..modeling.checkpoints.weight_files import open_tf1
from ..options import RunOptions
from ..storage import scope
from . import batches
from .optimizer import Schedule
from .trained_weights import Loss, TrainedWeights

WORD_TABLE = "bert.embeddings.word_embeddings.weight"
MULTIPLE = 512  # the row count is rounded up to this, so that similar runs share a compiled update


class NeedsAllRows(Exception):
    """A loss reads the whole word table. This shows while it is traced, before any update."""


class UsedRows(TrainedWeights):
    """Trains the rows `ids` in place of the word table. Make it before the table has changed."""

    def __init__(
        self,
        model: Bert,
        precision: str,
        ids: np.ndarray,
        schedule: Schedule,
        weight_decay: float,
        first_step: int,
    ) -> None:
        super().__init__(model, precision)
        self.ids, self.schedule, self.weight_decay = ids, schedule, weight_decay
        self.first_step = self._step_written = first_step
        self.words = _word_table(model)
        initial = self.words.numpy()
        self.rows = self.variables[WORD_TABLE] = tf.Variable(initial[ids])
        self.row_of_id = np.searchsorted(ids, np.arange(len(initial))).astype(np.int32)
        # Decay is always applied to the initial table, so that a resumed run gets the same bits.
        self._initial = tempfile.TemporaryFile()  # noqa: SIM115
        scope.defer(self._initial.close)
        np.save(self._initial, initial)

    def __call__(self, batch: Features, **how: Any) -> Any:
        def look_up(ids: tf.Tensor) -> tf.Tensor:
            return tf.gather(self.rows, tf.gather(self.row_of_id, ids))

        return super().__call__(batch, look_up=look_up, **how)

    def checked(self, loss: Loss) -> Loss:
        def checked_loss(outputs: Features, batch: Features) -> Features:
            with tf.GradientTape() as tape:
                terms = loss(outputs, batch)
            if any(variable.shape == self.words.shape for variable in tape.watched_variables()):
                raise NeedsAllRows
            return terms

        return checked_loss

    def for_checkpoint(self, name: str, moment: tf.Variable) -> Any:
        return _WholeMoment(self.ids, self.words.shape, moment) if name == WORD_TABLE else moment

    def update_model(self, step: int) -> None:
        if step == self._step_written:
            return
        rates = self.schedule.rate(tf.range(self.first_step, step)).numpy().astype(np.float64)
        self._initial.seek(0)
        table = np.load(self._initial)
        table *= np.float32(np.prod(1 - rates * self.weight_decay))
        table[self.ids] = self.rows.numpy()
        self.words.value.assign(table)
        self._step_written = step

    def read_model(self) -> None:
        self.rows.assign(self.words.numpy()[self.ids])


class _WholeMoment(NamedTuple):
    """One of Adam's moments for the word table, with zeros for the rows that are not trained."""

    ids: np.ndarray
    shape: tuple[int, ...]
    moment: tf.Variable

    def value(self) -> tf.Tensor:
        return tf.scatter_nd(self.ids[:, None], self.moment, self.shape)

    def assign(self, whole: np.ndarray) -> None:
        self.moment.assign(whole[self.ids])


def choose(
    model: Bert,
    examples: batches.Examples,
    schedule: Schedule,
    options: RunOptions,
    *,
    precision: str,
    may_change_ids: bool,
    resumed: str | None,
) -> TrainedWeights:
    """Returns `UsedRows` wherever that gives the same result as training the whole table."""
    skips_updates = precision == "float16"  # and a skipped update does not decay
    if may_change_ids or skips_updates or options.tpu or options.backend == "jax":
        return TrainedWeights(model, precision)
    if (ids := used_ids(model, examples, resumed)) is None:
        return TrainedWeights(model, precision)
    first_step = step_order(resumed)[-1] if resumed else 0
    return UsedRows(model, precision, ids, schedule, options.weight_decay, first_step)


def used_ids(model: Bert, examples: batches.Examples, resumed: str | None) -> np.ndarray | None:
    """Returns the rows of the word table to train, or None if that may be all of them.

    A user's head may look up other ids, and the masked LM's output layer is the table itself.
    """
    if not model.is_stock() or model.ties_words:
        return None
    if type(examples) not in (batches.Arrays, batches.Groups):
        return None
    rows: Any = getattr(examples, "rows", examples)
    words = _word_table(model)
    is_used = np.arange(words.shape[0]) == 0  # id 0 fills a short batch
    is_used[np.asarray(rows.features["input_ids"])] = True
    if resumed:
        for slot in ("/adam_m", "/adam_v"):
            if moment := open_tf1(resumed, slot).get(WORD_TABLE):
                is_used |= moment.read().any(1)
    is_used[np.flatnonzero(~is_used)[: -is_used.sum() % MULTIPLE]] = True
    return np.flatnonzero(is_used) if words.trainable and not is_used.all() else None


def _word_table(model: Any) -> Any:
    return getattr(model, "encoder", model).embeddings.words
