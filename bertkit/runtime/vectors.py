"""Scaling and quantizing embeddings, with the same results as sentence-transformers."""

import numpy as np

from .errors import UsageError

PRECISIONS = ("float32", "int8", "uint8", "binary", "ubinary")


def unit(vectors: np.ndarray) -> np.ndarray:
    """Returns a float32 copy in which each vector has a length of 1."""
    vectors = np.array(vectors, np.float32)
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))  # needs no array of the squares
    vectors /= np.maximum(lengths, 1e-12)[..., None]
    return vectors


def quantized(vectors: np.ndarray, precision: str) -> np.ndarray:
    if precision == "float32":
        return vectors
    if precision.endswith("binary"):
        levels = np.packbits(vectors > 0, axis=-1)
    else:
        levels = in_256_levels(vectors)[0]
    return levels if precision.startswith("u") else (levels ^ 0x80).view(np.int8)  # minus 128


def in_256_levels(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Divides each dimension's range evenly. Returns the uint8 levels, and each range's step."""
    if vectors.ndim == 1 or len(vectors) == 1:
        raise UsageError(
            "8-bit vectors take their range from the texts of one call, and a single text has "
            'none. Encode the whole collection at once, and queries with precision="float32".'
        )
    lowest = vectors.min(0, initial=np.inf)
    steps = (vectors.max(0, initial=-np.inf) - lowest) / 255
    levels = np.floor((vectors - lowest) / np.where(steps == 0, 1, steps))
    return np.clip(levels, 0, 255).astype(np.uint8), steps
