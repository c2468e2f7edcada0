import numpy as np
import pytest
import tensorflow as tf

from bertkit.training import losses


@pytest.mark.parametrize("rows", [(5,), (2, 3)])
def test_the_compiled_cross_entropy_is_tensorflows(rows):
    rng = np.random.default_rng(0)
    logits = tf.constant(rng.normal(100, 5, (*rows, losses.MANY_CLASSES)), tf.float32)
    labels = tf.constant(rng.integers(losses.MANY_CLASSES, size=rows), tf.int32)
    weights = rng.random(rows, np.float32)

    @tf.function(autograph=False)
    def with_gradient(function):
        with tf.GradientTape() as tape:
            tape.watch(logits)
            values = function(logits=logits, labels=labels)
            total = losses.weighted_sum(values, weights)
        return values, tape.gradient(total, logits)

    ours, theirs = map(
        with_gradient, (losses.cross_entropy, tf.nn.sparse_softmax_cross_entropy_with_logits)
    )
    for value, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(value, expected, atol=1e-5)
