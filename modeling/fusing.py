"""Functions that an exporter may write as one op of its runtime, in place of their arithmetic."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

Function = Callable[..., Any]
_forms = contextvars.ContextVar[Mapping[Function, Function] | None]("forms", default=None)


def fusable(function: Function) -> Function:
    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        return (_forms.get() or {}).get(call, function)(*arguments)

    return call


@contextlib.contextmanager
def fusing(forms: Mapping[Function, Function]) -> Iterator[None]:
    """Within it, this thread calls each of those `fusable` functions in its other form."""
    token = _forms.set(forms)
    try:
        yield
    finally:
        _forms.reset(token)
