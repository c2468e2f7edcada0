"""Letting go of traced functions.

Each time that GELU is traced, TensorFlow registers its gradient for the life of the process. That
holds the whole graph, and so the weights and Adam's state. There is no public way to undo it.
"""

from collections.abc import Iterable

from tensorflow.python.framework import ops


def registered() -> set[str]:
    return {name for name in ops._gradient_registry.list() if name.startswith("CustomGradient-")}


def forget(names: Iterable[str]) -> None:
    """No gradient can be taken through their graphs afterwards."""
    for name in names:
        ops._gradient_registry._registry.pop(name, None)
