"""The output of the layers that are not trained. It never changes, so it is computed only once."""

import numpy as np
import tensorflow as tf

from ..data.features.sequences import INPUTS, Features
from ..modeling import BertModel
from ..modeling.encoder import FROZEN_OUTPUT
from ..modeling.layers import Dropout
from ..modeling.padding import RealTokens
from ..options import RunOptions
from . import predicting
from .batches import Arrays, Examples
from .devices import Devices

MAX_TRAINING_BYTES = 2**30
MAX_PREDICTED_BYTES = 2**27  # enough for the dev rows that are predicted before and after training


def is_worth_keeping(examples: Examples, encoder: BertModel, devices: Devices) -> bool:
    """An accelerator computes the layers faster than it could be sent their output."""
    size = 4 * examples.count * examples.shapes["input_ids"][-1] * encoder.config.hidden_size
    return type(examples) is Arrays and devices.is_one_cpu and size <= MAX_TRAINING_BYTES


class FrozenLayers:
    """Adds the feature FROZEN_OUTPUT, with which the model computes only its upper layers."""

    def __init__(self, encoder: BertModel, devices: Devices, options: RunOptions) -> None:
        def forward(batch: Features, real_tokens: RealTokens | None) -> Features:
            outputs = encoder(
                batch, dropout=Dropout(None), real_tokens=real_tokens, depth=encoder.frozen_layers
            )
            return {FROZEN_OUTPUT: outputs["sequence_output"]}

        self._step = predicting.make_step(encoder, devices, options, forward)
        self._predict = predicting.in_batches(self._step, devices, options)
        self._batch_size, self._width = options.eval_batch_size, encoder.config.hidden_size
        self._known: dict[bytes, np.ndarray] = {}  # by a row's inputs: [its tokens, hidden]
        self._known_bytes = 0

    def added_to(self, examples: Arrays) -> Arrays:
        inputs = Arrays({name: examples.features[name] for name in INPUTS})
        return examples.with_features(self._predict(inputs, self._batch_size))

    def before(self, step: predicting.Step) -> predicting.Step:
        """Makes a step of the whole model compute only the upper layers, in a single trace."""

        def of_upper_layers(batch: Features) -> Features:
            output = batch[FROZEN_OUTPUT] if FROZEN_OUTPUT in batch else self._output(batch)
            return step({name: batch[name] for name in INPUTS} | {FROZEN_OUTPUT: output})

        return of_upper_layers

    def _output(self, batch: Features) -> tf.Tensor:
        """Rows that were predicted before are not computed again."""
        inputs = {name: np.array(batch[name]) for name in INPUTS}
        is_real = inputs["input_mask"] != 0
        keys = [row.tobytes() for row in np.hstack([*inputs.values()])]
        is_known = np.array([key in self._known for key in keys])
        if is_known.all():
            output = np.zeros((*is_real.shape, self._width), np.float32)
        else:
            inputs["input_mask"][is_known] = 0  # padding is skipped
            computed = self._step({name: tf.constant(value) for name, value in inputs.items()})
            output = np.array(computed[FROZEN_OUTPUT], np.float32)
        for row, key in enumerate(keys):
            if is_known[row]:
                output[row, is_real[row]] = self._known[key]
            elif self._known_bytes < MAX_PREDICTED_BYTES:
                self._known[key] = output[row, is_real[row]]
                self._known_bytes += len(key) + self._known[key].nbytes
        return tf.constant(output)
