"""Custom gradients, for functions where autodiff would be slow or use much memory."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

from keras import ops

Tensor = Any  # of whichever backend Keras runs on
_predicts = contextvars.ContextVar("predicts", default=False)


@contextlib.contextmanager
def predicting() -> Iterator[None]:
    """Disables custom gradients, leaving plain ops that an optimizer or converter can fuse."""
    token = _predicts.set(True)
    try:
        yield
    finally:
        _predicts.reset(token)


def is_predicting() -> bool:
    return _predicts.get()


def written_out(
    function: Callable[..., tuple[Tensor, Callable[[Tensor], Any]]],
    plain: Callable[..., Tensor] | None = None,
) -> Callable[..., Tensor]:
    """Wraps a function that supplies its own gradient.

    Args:
        function: returns its value, and a function from the value's gradient to the inputs'.
        plain: computes the value alone, for use within `predicting`.
    """

    @ops.custom_gradient
    def with_gradient(*inputs: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        value, back = function(*inputs)
        # Depending on the backend, Keras passes the upstream gradient by position or by name.
        return value, lambda *given, upstream=None: back(
            ops.convert_to_tensor(given[0] if upstream is None else upstream)
        )

    def call(*inputs: Tensor) -> Tensor:
        if not _predicts.get():
            return with_gradient(*inputs)
        return plain(*inputs) if plain else function(*inputs)[0]

    return call
