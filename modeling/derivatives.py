"""Functions whose gradient is written out, where autodiff would be slow or keep much."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any

from keras import ops

Tensor = Any  # of whichever backend Keras runs on
_predicts = contextvars.ContextVar("predicts", default=False)


@contextlib.contextmanager
def predicting() -> Iterator[None]:
    """Within it they are plain ops, which a graph optimizer or a converter can fuse."""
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
    """`function` gives its value, and what turns that value's gradient into its inputs'."""

    @ops.custom_gradient
    def with_gradient(*inputs: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        value, back = function(*inputs)
        # Keras's backends pass the gradient so far either as the one argument, or by name.
        return value, lambda *given, upstream=None: back(
            ops.convert_to_tensor(given[0] if upstream is None else upstream)
        )

    def call(*inputs: Tensor) -> Tensor:
        if not _predicts.get():
            return with_gradient(*inputs)
        return plain(*inputs) if plain else function(*inputs)[0]

    return call
