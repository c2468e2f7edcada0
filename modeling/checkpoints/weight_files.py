"""Reading TF1 checkpoints, safetensors and PyTorch's files into Transformers' names and layout."""

import glob
import re
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors

from ..errors import ModelError
from . import torch_files

OWN = "own."  # begins the names of a user's own weights, which are never renamed or transposed
FLOATS = ("F64", "F32", "F16", "BF16", "float64", "float32", "float16", "bfloat16")
# Applied in order, these turn a name of Google's, or an old one of Transformers', into today's.
RENAMES = [
    (r"/", "."),
    (r"^(?=embeddings\.|encoder\.|pooler\.)", "bert."),
    (r"\.layer_(\d+)\.", r".layer.\1."),
    (r"_embeddings$", "_embeddings.weight"),
    (r"^output_", "classifier.output_"),
    (r"^cls\.squad\.", "qa_outputs."),
    (r"\.(kernel|gamma|output_weights)$", ".weight"),
    (r"\.(beta|output_bias)$", ".bias"),
]


class Stored(NamedTuple):
    """A weight in a file. It is read only when asked for, so that one copy is in memory."""

    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]


def standard_name(name: str) -> str:
    if (dotted := name.replace("/", ".")).startswith(OWN):
        return dotted
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def open_files(paths: Sequence[Path]) -> dict[str, Stored]:
    """The weights in safetensors or PyTorch's files, by the names that they have there."""
    found: dict[str, Stored] = {}
    for path in paths:
        weights, types = (_open_safetensors if path.suffix == ".safetensors" else _open_torch)(path)
        for name, kind in types.items():
            if name.endswith(".weight") and kind not in FLOATS:
                raise ModelError(
                    f"{path} has quantized weights ({kind}). Use the model that they came from."
                )
        found |= weights
    return found


def _open_safetensors(path: Path) -> tuple[dict[str, Stored], dict[str, str]]:
    def read(name: str) -> np.ndarray:
        with safetensors.safe_open(path, "numpy") as file:
            return np.asarray(file.get_tensor(name), np.float32)

    try:
        with safetensors.safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in list(file.keys())}
            return (
                {n: Stored((*own.get_shape(),), partial(read, n)) for n, own in slices.items()},
                {name: own.get_dtype() for name, own in slices.items()},
            )
    except safetensors.SafetensorError as error:
        raise ModelError(f"{path} is damaged ({error}). Copy or download it again.") from None


def _open_torch(path: Path) -> tuple[dict[str, Stored], dict[str, str]]:
    index = torch_files.read_index(path)
    return (
        {name: Stored(tensor.shape, read) for name, (tensor, read) in index.items()},
        {name: tensor.dtype.name for name, (tensor, _) in index.items()},
    )


def tf1_name(name: str, flipped: bool) -> str:
    """A name in Google's style, which `standard_name` turns back into `name`."""
    if name.startswith(OWN):
        return name  # with no slash, so that it cannot be taken for a kernel of Google's
    name = re.sub(r"\.layer\.(\d+)", r".layer_\1", name).replace(
        "_embeddings.weight", "_embeddings"
    )
    name = name.replace("LayerNorm.weight", "LayerNorm.gamma").replace(
        "LayerNorm.bias", "LayerNorm.beta"
    )
    return (name.replace(".weight", ".kernel") if flipped else name).replace(".", "/")


def open_tf1(prefix: str, slot: str = "") -> dict[str, Stored]:
    """The weights or, with a `slot` such as "/adam_m", the optimizer's value for each."""
    import tensorflow as tf  # only here, so that the other backends can do without it

    failures = (tf.errors.OpError, IndexError, RuntimeError, ValueError)

    def explain(error: Exception) -> Exception:
        # The reader keeps only the text of most errors. These say nothing about the checkpoint.
        if re.search("HTTP|libcurl|retry attempts|Permission denied|Too many open", str(error)):
            return OSError(f"Cannot read {prefix}: {error}")
        return ModelError(
            f"The checkpoint {prefix} is damaged, or lacks its .data file. Copy or download it "
            "again."
        )

    # The reader takes a path both for a pattern and as it is, so it cannot open run[1]/model.ckpt.
    is_pattern = "://" not in prefix and glob.escape(prefix) != prefix
    links = tempfile.TemporaryDirectory() if is_pattern else None
    if links:
        for path in glob.glob(f"{glob.escape(prefix)}.*"):
            Path(links.name, f"model{path.removeprefix(prefix)}").symlink_to(Path(path).resolve())
    try:
        reader = tf.compat.v1.train.NewCheckpointReader(f"{links.name}/model" if links else prefix)
        shapes = reader.get_variable_to_shape_map()
    except failures as error:
        raise explain(error) from None

    def stored(name: str) -> Stored:
        flipped = name.endswith("/kernel" + slot)  # [inputs, outputs] there, [outputs, inputs] here

        def read(keep_alive: object = links) -> np.ndarray:
            try:
                value = np.asarray(reader.get_tensor(name))
            except failures as error:
                raise explain(error) from None
            return value.T if flipped else value

        return Stored(tuple(shapes[name][:: -1 if flipped else 1]), read)

    names = [n for n in shapes if (n.endswith(slot) if slot else not re.search("/adam_[mv]$", n))]
    return {standard_name(name.removesuffix(slot)): stored(name) for name in names}
