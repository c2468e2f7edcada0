"""Muon (Jordan et al. 2024): a matrix moves as far in each direction that its momentum has.

The momentum's singular values are all brought near 1, so the few largest no longer take the step.
"""

import tensorflow as tf

# Five rounds of s → as + bs³ + cs⁵ take any s from 0.002 to 1 to between 0.68 and 1.21.
ROUNDS, (A, B, C) = 5, (3.4445, -4.7750, 2.0315)
ADAMS_SIZE = 0.2  # the usual root mean square of its update (Liu et al. 2025)


def suits(name: str, weight: tf.Variable) -> bool:
    """Embeddings and heads are better left to Adam."""
    return name.startswith("bert.encoder.layer.") and weight.shape.rank == 2


def update(momentum: tf.Tensor) -> tf.Tensor:
    """It is of the size of Adam's, so that both take one learning rate and weight decay."""
    rows, columns = momentum.shape
    x = tf.transpose(momentum) if rows > columns else momentum  # for the smaller square below
    x /= tf.norm(x) + 1e-12
    for _ in range(ROUNDS):
        square = tf.matmul(x, x, transpose_b=True)
        x = A * x + (B * square + C * square @ square) @ x
    return (tf.transpose(x) if rows > columns else x) * ADAMS_SIZE * max(rows, columns) ** 0.5
