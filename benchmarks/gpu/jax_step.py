"""bertkit's own JAX step, fed with stored batches."""

import itertools
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from bertkit import run_pretraining, run_swag  # noqa: E402
from bertkit.modeling import BertClassifier, BertConfig, BertPretrainer  # noqa: E402
from bertkit.modeling.base import Bert  # noqa: E402
from bertkit.modeling.layers import seeded  # noqa: E402
from bertkit.options import DeviceOptions  # noqa: E402
from bertkit.training import on_jax  # noqa: E402
from bertkit.training.gradients import Gradients  # noqa: E402
from bertkit.training.optimizer import Adam, Schedule  # noqa: E402
from bertkit.training.trained_weights import TrainedWeights  # noqa: E402

Batches = Mapping[str, np.ndarray]  # each feature is [steps, rows, ...]


def make_updates(
    model: Bert, batches: Batches, schedule: Schedule, precision: str = "float32"
) -> Callable[[int], dict[str, Any]]:
    """Returns a function that makes so many updates on one device, going round the batches."""
    # SWAG's loss is the plain cross-entropy of a class. The classifier's imports TensorFlow.
    loss = run_swag.loss if "label_ids" in batches else run_pretraining.loss
    weights = TrainedWeights(model, precision)
    optimizer = Adam([*weights.variables.values()], schedule)
    mesh = jax.sharding.Mesh(jax.devices()[:1], (on_jax.AXIS,))
    update = on_jax.make_update(Gradients(weights, loss, optimizer, DeviceOptions()), mesh)
    steps = itertools.cycle(range(len(batches["input_ids"])))
    iterator = ({name: value[step][None] for name, value in batches.items()} for step in steps)
    return lambda count: update(iterator, schedule.terms(), count)


def one_pass(batches: Batches) -> Callable[[], object]:
    """Returns a function that trains BERT-base on all the batches, in bfloat16."""
    with seeded(0):
        model = (BertClassifier if "label_ids" in batches else BertPretrainer)(BertConfig())
    updates = make_updates(model, batches, Schedule(2e-5, 10_000, 100), "bfloat16")
    return lambda: updates(len(batches["input_ids"]))
