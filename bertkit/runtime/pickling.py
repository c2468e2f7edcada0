"""Pickling a predictor. The pickle holds the model's files, so it opens on any machine."""

import contextlib
import copy
import functools
import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

from .forks import Forked

KEPT_MODELS = 2  # A pool unpickles its model again for every task, so the last ones stay open.
_opened: dict[bytes, Any] = {}


class Packed(NamedTuple):
    """A model's files, and the function that opens a folder of them as a predictor."""

    files: Mapping[str, bytes]
    open: Callable[[str], Any]
    digest: bytes

    @classmethod
    def of(cls, folder: str, open: Callable[[str], Any], names: Iterable[str] = ()) -> Self:
        """Reads the named files, or else all."""
        paths = [Path(folder, name) for name in names] or filter(
            Path.is_file, Path(folder).rglob("*")
        )
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in sorted(paths)}
        digests = b"".join(hashlib.sha256(content).digest() for content in files.values())
        return cls(files, open, hashlib.sha256(digests).digest())

    @contextlib.contextmanager
    def unpacked(self) -> Iterator[str]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            for name, content in self.files.items():
                (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)
            yield folder


def reduce(predictor: Any) -> tuple[Any, ...]:
    packed = predictor.packed or predictor.origin.pack()
    served = {n: one._replace(call=None, traced=None) for n, one in predictor.served.items()}
    own = {n: v for n, v in vars(predictor).items() if n not in ("served", "origin", "packed")}
    return _restore, (type(predictor), packed, served), own


def _restore(predictor_class: Any, packed: Packed, served: Mapping[str, Any]) -> Any:
    try:
        if not (opened := _opened.pop(packed.digest, None)):
            with packed.unpacked() as folder:
                opened = packed.open(folder)
            opened.packed = packed
    except Forked as error:
        # A pool whose worker fails to unpickle a task waits for ever. So the task fails instead.
        opened, refuse = predictor_class.__new__(predictor_class), functools.partial(_raise, error)
        opened.served = {name: one._replace(call=refuse) for name, one in served.items()}
        opened.origin, opened.packed = None, packed
        return opened
    _opened[packed.digest] = opened
    for digest in [*_opened][:-KEPT_MODELS]:
        del _opened[digest]
    return copy.copy(opened)


def _raise(error: Exception, **inputs: Any) -> NoReturn:
    raise error
