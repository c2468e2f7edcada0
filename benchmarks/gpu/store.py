"""A folder of jobs for a machine that has JAX but no TensorFlow. It needs only NumPy.

A job is NAME.json. It refers to programs and arrays in blobs/, which jobs share.
"""

import hashlib
import io
import lzma
from pathlib import Path
from typing import Any

import numpy as np

# Records repeat their text from far back, so the window is large.
FILTERS = [{"id": lzma.FILTER_LZMA2, "preset": 0, "dict_size": 2**26}]
Reference = dict[str, Any]


def put_bytes(folder: Path, content: bytes) -> str:
    path = folder / "blobs" / hashlib.sha256(content).hexdigest()[:24]
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(lzma.compress(content, filters=FILTERS))
    return path.name


def get_bytes(folder: Path, name: str) -> bytes:
    return lzma.decompress((folder / "blobs" / name).read_bytes())


def put(folder: Path, value: Any) -> Reference:
    """Stores an array in half its width, if that loses nothing."""
    array = np.asarray(value)
    reference = {"shape": array.shape, "dtype": array.dtype.name}
    if not array.any():
        return reference
    narrow, content = array.astype("int16" if array.dtype.kind == "i" else "float16"), io.BytesIO()
    np.save(content, narrow if np.array_equal(narrow, array) else array)
    return reference | {"blob": put_bytes(folder, content.getvalue())}


def get(folder: Path, reference: Reference) -> np.ndarray:
    """With a `seed` in place of a blob, they are BERT's initial weights, drawn from that."""
    shape, dtype = reference["shape"], reference["dtype"]
    if "seed" in reference:
        return np.random.default_rng(reference["seed"]).standard_normal([*shape], dtype) * 0.02
    if "blob" not in reference:
        return np.zeros(shape, dtype)
    return np.load(io.BytesIO(get_bytes(folder, reference["blob"]))).astype(dtype)
