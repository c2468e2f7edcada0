"""The Muon optimizer (Jordan et al. 2024), which orthogonalizes the momentum of a weight matrix.

All singular values of the momentum are brought close to 1, so that the largest few do not dominate
the update.
"""

from keras import ops

from ..modeling.padding import Tensor

# The Newton-Schulz iteration s → As + Bs³ + Cs⁵. Five rounds map any singular value in [0.002, 1]
# into [0.68, 1.21].
ROUNDS, (A, B, C) = 5, (3.4445, -4.7750, 2.0315)
ADAM_RMS = 0.2  # the typical root mean square of an Adam update (Liu et al. 2025)


def suits(name: str, weight: Tensor) -> bool:
    """Returns whether to train this weight with Muon. Embeddings and heads do better with Adam."""
    return name.startswith("bert.encoder.layer.") and len(weight.shape) == 2


def update(momentum: Tensor) -> Tensor:
    """Returns the update, scaled like Adam's so that one learning rate suits both optimizers."""
    rows, columns = momentum.shape
    x = ops.transpose(momentum) if rows > columns else momentum  # makes `square` smaller
    x /= ops.sqrt(ops.sum(x * x)) + 1e-12
    for _ in range(ROUNDS):
        square = x @ ops.transpose(x)
        x = A * x + (B * square + C * square @ square) @ x
    return (ops.transpose(x) if rows > columns else x) * ADAM_RMS * max(rows, columns) ** 0.5
