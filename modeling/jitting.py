"""Compiling a function that reads Keras variables, on the JAX backend."""

from collections.abc import Callable, Sequence
from typing import Any

import keras


def jitted(
    function: Callable[..., Any], variables: Sequence[keras.Variable] = ()
) -> Callable[..., Any]:
    """Each call reads the variables' current values, which `jax.jit` alone would make constants."""
    import jax  # imported here, so that the other backends do not need it

    @jax.jit
    def compiled(values: list[Any], *arguments: Any) -> Any:
        with keras.StatelessScope([*zip(variables, values, strict=True)]):
            return function(*arguments)

    return lambda *arguments: compiled([variable.value for variable in variables], *arguments)
