"""Marks functions that an exporter may replace by one fused op of its runtime."""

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
    """In this thread, redirects calls of each `fusable` key of `forms` to its value."""
    token = _forms.set(forms)
    try:
        yield
    finally:
        _forms.reset(token)
