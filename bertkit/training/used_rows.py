"""Training only the rows of the word table that the examples use.

Any other row has no gradient and no Adam state, so each update only multiplies it by
1 - learning rate × weight decay. That is done for all steps at once, when the table is needed.
"""

import tempfile
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..modeling.checkpoints.sources import step_order
from ..modeling.checkpoints.weight_files import open_tf1
from ..storage import scope
from . import batches
from .optimizer import Schedule

NAME = "bert.embeddings.word_embeddings.weight"
MULTIPLE = 512  # of their number, so that runs on like data share a compiled update


class NeedsAllRows(Exception):
    """A loss reads the whole table. This is known as it is traced, before any update."""


def find(model: Any, examples: batches.Examples, other_run: str | None) -> np.ndarray | None:
    """The ids of the rows to train, if they are known to be only some.

    A head of the user's own may look up other ids, and the masked LM's output layer is the table.
    """
    if (
        not model.is_stock()
        or model.ties_words
        or type(examples) not in (batches.Arrays, batches.Groups)
    ):
        return None
    words = getattr(model, "encoder", model).embeddings.words
    is_used = np.arange(words.shape[0]) == 0  # the rows that fill a batch
    is_used[np.asarray(getattr(examples, "rows", examples).features["input_ids"])] = True  # type: ignore[union-attr]
    for slot in ("/adam_m", "/adam_v") if other_run else ():
        if state := open_tf1(other_run or "", slot).get(NAME):
            is_used |= state.read().any(1)
    is_used[np.flatnonzero(~is_used)[: -is_used.sum() % MULTIPLE]] = True
    return np.flatnonzero(is_used) if words.trainable and not is_used.all() else None


class UsedRows:
    """`variable` stands in for the table in training. Make it before the table has changed."""

    def __init__(
        self,
        model: Any,
        ids: np.ndarray,
        schedule: Schedule,
        weight_decay: float,
        other_run: str | None,
    ) -> None:
        self.embeddings = getattr(model, "encoder", model).embeddings
        self.ids, self.schedule, self.weight_decay = ids, schedule, weight_decay
        self.first_step = step_order(other_run)[-1] if other_run else 0
        self.table, start = self.embeddings.words.value, self.embeddings.words.numpy()
        self.variable = tf.Variable(start[ids])
        self.places = np.searchsorted(ids, np.arange(len(start))).astype(np.int32)
        # Decay always begins from the start, so a resumed run gets the same bits as a whole one.
        self._start = tempfile.TemporaryFile()  # noqa: SIM115
        scope.defer(self._start.close)
        np.save(self._start, start)
        self._step_written = self.first_step

    def look_up(self, ids: tf.Tensor) -> tf.Tensor:
        return tf.gather(self.variable, tf.gather(self.places, ids))

    def read_table(self) -> None:
        """After a checkpoint has been restored."""
        self.variable.assign(self.embeddings.words.numpy()[self.ids])

    def write_table(self, step: int) -> None:
        """Makes the model's own table that of this step."""
        if step != self._step_written:
            rates = self.schedule.rate(tf.range(self.first_step, step)).numpy().astype(np.float64)
            self._start.seek(0)
            table = np.load(self._start)
            table *= np.float32(np.prod(1 - rates * self.weight_decay))
            table[self.ids] = self.variable.numpy()
            self.table.assign(table)
            self._step_written = step


class WholeState(NamedTuple):
    """One of Adam's moments, as a checkpoint has it: with zeros for the other rows."""

    rows: UsedRows
    moment: tf.Variable

    def value(self) -> tf.Tensor:
        return tf.scatter_nd(self.rows.ids[:, None], self.moment, self.rows.table.shape)

    def assign(self, whole: Any) -> None:
        self.moment.assign(whole[self.rows.ids])
