"""Reads `pytorch_model.bin` without PyTorch, and without running any code from the file.

The file is a pickle, which can name any function for the reader to call. This reader accepts only
the few names that describe tensors, substitutes its own functions for them, and imports nothing.
"""

import collections
import functools
import pickle
import struct
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import ml_dtypes
import numpy as np

from ..errors import ModelError

MAGIC = 0x1950A86A20F9469CFC6C  # starts a file from before PyTorch 1.6, which is not a zip
ZIP_HEADER = struct.Struct("<26x2H")  # ends with the lengths of the two fields before a file's data
TYPES = {
    "DoubleStorage": "<f8",
    "FloatStorage": "<f4",
    "HalfStorage": "<f2",
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": "<i8",
    "IntStorage": "<i4",
    "ShortStorage": "<i2",
    "CharStorage": "i1",
    "ByteStorage": "u1",
    "BoolStorage": "?",
}
# The second builds a parameter that has extra attributes, which are not weights.
PARAMETER_BUILDERS = ("_rebuild_parameter", "_rebuild_parameter_with_state")


class Storage(NamedTuple):
    kind: str  # a key of TYPES
    key: str
    size: int  # in elements


ReadBytes = Callable[[Storage], np.ndarray]


class Tensor(NamedTuple):
    """A view of a storage, which other tensors may share. Units are elements, not bytes."""

    storage: Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(TYPES[self.storage.kind])


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], path: Path) -> None:
        super().__init__(file)
        self.path, self.storages = path, dict[str, Storage]()

    def find_class(self, module: str, name: str) -> Any:
        """Returns a new function on each call, because a pickle can set its attributes."""
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if module == "torch" and name in TYPES:
            return name
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda storage, offset, shape, strides, *_: Tensor(
                storage, int(offset), (*map(int, shape),), (*map(int, strides),)
            )
        if module == "torch._utils" and name in PARAMETER_BUILDERS:
            return lambda tensor, *_: tensor
        raise ModelError(
            f"{self.path} holds more than weights: it names {f'{module}.{name}'!r:.100}, which "
            "could run any code. Nothing was run. Use a copy of the model that has "
            "model.safetensors."
        )

    def persistent_load(self, saved: Any) -> Storage:
        _, kind, key, _, size, *view = saved
        if kind not in TYPES or any(view):
            raise ValueError
        return self.storages.setdefault(str(key), Storage(kind, str(key), int(size)))


def read_index(path: Path) -> dict[str, tuple[Tensor, Callable[[], np.ndarray]]]:
    """Returns, by name, each tensor and a function that reads its values."""
    damaged = ModelError(f"{path} is damaged, or is not PyTorch's. Copy or download it again.")
    with path.open("rb") as file:
        is_zip = file.read(2) == b"PK"
        file.seek(0)
        try:
            tensors, read_bytes = (_open_zip if is_zip else _open_stream)(file, path)
        except (ModelError, MemoryError):
            raise
        except Exception:  # a pickle fails in many ways
            raise damaged from None
    if not isinstance(tensors, dict) or not all(
        isinstance(name, str) and isinstance(tensor, Tensor) and isinstance(tensor.storage, Storage)
        for name, tensor in tensors.items()
    ):
        raise ModelError(
            f"{path} is not a table of weights by name (a state dict). Use the file that "
            "save_pretrained writes."
        )

    def read(tensor: Tensor) -> np.ndarray:
        size = tensor.dtype.itemsize
        try:  # NumPy checks that the view lies within the bytes
            content, strides = read_bytes(tensor.storage), [size * step for step in tensor.strides]
            view = np.ndarray(tensor.shape, tensor.dtype, content, size * tensor.offset, strides)
        except (KeyError, OverflowError, TypeError, ValueError, struct.error, zipfile.BadZipFile):
            raise damaged from None
        return view.astype(np.float32, order="C")

    return {name: (tensor, functools.partial(read, tensor)) for name, tensor in tensors.items()}


def _mapped(path: Path, start: int, end: int) -> np.ndarray:
    """Memory-maps a range of a file, so that only the bytes that are used get read.

    One storage may hold a whole model, with each weight a view of it.
    """
    return np.memmap(path, np.uint8, "r")[start:end]


def _open_zip(file: IO[bytes], path: Path) -> tuple[Any, ReadBytes]:
    """Opens the zip format: one folder, with data.pkl and a file for each storage."""
    with zipfile.ZipFile(file) as archive:
        members = {member.filename: member for member in archive.infolist()}
        folder = archive.namelist()[0].partition("/")[0]
        byte_order = f"{folder}/byteorder"
        if byte_order in members and archive.read(byte_order) != b"little":
            raise ModelError(f"{path} is big-endian. Use a copy that has model.safetensors.")
        with archive.open(f"{folder}/data.pkl") as index:
            tensors = _Unpickler(index, path).load()

    @functools.cache
    def checked_span(member: zipfile.ZipInfo) -> tuple[int, int]:
        end = member.header_offset + ZIP_HEADER.size
        start = end + sum(ZIP_HEADER.unpack(_mapped(path, member.header_offset, end).data))
        if zlib.crc32(_mapped(path, start, start + member.file_size).data) != member.CRC:
            raise zipfile.BadZipFile
        return start, start + member.file_size

    def read_bytes(storage: Storage) -> np.ndarray:
        member = members[f"{folder}/data/{storage.key}"]
        if member.compress_type == zipfile.ZIP_STORED:
            return _mapped(path, *checked_span(member))
        with zipfile.ZipFile(path) as archive:  # PyTorch never compresses, but can read such files
            return np.frombuffer(archive.read(member), np.uint8)

    return tensors, read_bytes


def _open_stream(file: IO[bytes], path: Path) -> tuple[Any, ReadBytes]:
    """Opens the format from before PyTorch 1.6.

    It has five pickles, the last of which lists the storages. Each storage then follows, after 8
    bytes that give its size.
    """
    if _Unpickler(file, path).load() != MAGIC:
        raise ValueError
    readers = [_Unpickler(file, path) for _ in range(4)]
    _, _, tensors, keys = (reader.load() for reader in readers)
    spans, end = {}, file.tell()
    for storage in (readers[2].storages[key] for key in keys):
        start = end + 8
        end = start + storage.size * np.dtype(TYPES[storage.kind]).itemsize
        spans[storage.key] = start, end
    if any(not 0 < start <= end <= path.stat().st_size for start, end in spans.values()):
        raise ValueError
    return tensors, lambda storage: _mapped(path, *spans[storage.key])
