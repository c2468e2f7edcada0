"""Reads TF1 checkpoints, safetensors and PyTorch files, in Transformers' names and layout."""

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

OWN = "own."  # the prefix of a custom head's weights, which are never renamed or transposed
FLOATS = ("F64", "F32", "F16", "BF16", "float64", "float32", "float16", "bfloat16")
# Applied in order, these convert Google's names and old Transformers names to current ones.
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
    """A weight in a file. It is read on demand, so that only one copy is in memory."""

    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]


def standard_name(name: str) -> str:
    if (dotted := name.replace("/", ".")).startswith(OWN):
        return dotted
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    return name


def open_files(paths: Sequence[Path]) -> dict[str, Stored]:
    """Opens safetensors or PyTorch files. Returns the weights under their stored names."""
    all_weights: dict[str, Stored] = {}
    for path in paths:
        weights, types = (_open_safetensors if path.suffix == ".safetensors" else _open_torch)(path)
        for name, kind in types.items():
            if name.endswith(".weight") and kind not in FLOATS:
                raise ModelError(
                    f"{path} has quantized weights ({kind}). Use the model that they came from."
                )
        all_weights |= weights
    return all_weights


def _open_safetensors(path: Path) -> tuple[dict[str, Stored], dict[str, str]]:
    def read(name: str) -> np.ndarray:
        with safetensors.safe_open(path, "numpy") as file:
            return np.asarray(file.get_tensor(name), np.float32)

    try:
        with safetensors.safe_open(path, "numpy") as file:
            slices = {name: file.get_slice(name) for name in list(file.keys())}
            return (
                {n: Stored((*view.get_shape(),), partial(read, n)) for n, view in slices.items()},
                {name: view.get_dtype() for name, view in slices.items()},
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
    """Converts a name to Google's style. `standard_name` is the inverse."""
    if name.startswith(OWN):
        return name  # it has no slash, so it cannot be mistaken for one of Google's kernels
    name = re.sub(r"\.layer\.(\d+)", r".layer_\1", name)
    name = name.replace("_embeddings.weight", "_embeddings")
    name = name.replace("LayerNorm.weight", "LayerNorm.gamma")
    name = name.replace("LayerNorm.bias", "LayerNorm.beta")
    if flipped:
        name = name.replace(".weight", ".kernel")
    return name.replace(".", "/")


def open_tf1(prefix: str, slot: str = "") -> dict[str, Stored]:
    """Returns the weights or, with a `slot` such as "/adam_m", the optimizer's state for each."""
    import tensorflow as tf  # imported here, so that the other backends do not need it

    failures = (tf.errors.OpError, IndexError, RuntimeError, ValueError)

    def explain(error: Exception) -> Exception:
        # The reader loses the type of most errors. These messages mean an I/O failure, not damage.
        if re.search("HTTP|libcurl|retry attempts|Permission denied|Too many open", str(error)):
            return OSError(f"Cannot read {prefix}: {error}")
        return ModelError(
            f"The checkpoint {prefix} is damaged, or lacks its .data file. Copy or download it "
            "again."
        )

    # The reader uses a path both as a glob and literally, so it cannot open run[1]/model.ckpt. Such
    # a checkpoint is read through temporary links.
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
        # TF1 has [inputs, outputs]; Transformers the reverse.
        flipped = name.endswith("/kernel" + slot)

        def read(keep_alive: object = links) -> np.ndarray:
            try:
                value = np.asarray(reader.get_tensor(name))
            except failures as error:
                raise explain(error) from None
            return value.T if flipped else value

        return Stored(tuple(shapes[name][:: -1 if flipped else 1]), read)

    names = [n for n in shapes if (n.endswith(slot) if slot else not re.search("/adam_[mv]$", n))]
    return {standard_name(name.removesuffix(slot)): stored(name) for name in names}
