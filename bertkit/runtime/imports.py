"""Importing a library without the optional ones that it would use if they were installed."""

import contextlib
import sys
from collections.abc import Iterable, Iterator


@contextlib.contextmanager
def hiding(modules: Iterable[str]) -> Iterator[None]:
    """Within the block, importing any of these modules fails."""
    before = {name: sys.modules.get(name) for name in modules}
    sys.modules.update(dict.fromkeys(before))  # type: ignore[arg-type]
    try:
        yield
    finally:
        for name, module in before.items():
            if module:
                sys.modules[name] = module
            else:
                del sys.modules[name]
