"""Holds modeling/ to the references on Keras's JAX backend, and prints the largest differences.

    KERAS_BACKEND=jax python benchmarks/gpu/on_jax.py FOLDER

FOLDER has tests/reference/original/pretrained as `save_pretrained` writes it, since only
TensorFlow reads the original.
"""

import json
import sys
from pathlib import Path
from typing import Any

import jax
import keras
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[2]))

from bertkit.modeling import BertPretrainer, find_real_tokens  # noqa: E402
from bertkit.modeling.padding import share_lines  # noqa: E402

REFERENCE = Path(__file__).parents[2] / "tests" / "reference"
INPUTS = ("input_ids", "input_mask", "segment_ids", "masked_lm_positions")


def original(folder: str, dtype: str) -> None:
    expected = dict(np.load(REFERENCE / "original" / "forward.npz"))
    inputs = {name: expected[name].astype("int32") for name in INPUTS}
    model, mask = BertPretrainer.from_pretrained(folder, dtype=dtype), inputs["input_mask"]
    layers = np.array([expected["embedding_output"], *expected["hidden_states"]])

    @jax.jit
    def forward(real_tokens: Any) -> Any:
        encoded = model.encoder(inputs, all_layers=True, real_tokens=real_tokens)
        return encoded["hidden_states"], model(inputs, real_tokens=real_tokens)

    layouts = None, find_real_tokens(mask, 8), share_lines(mask)
    for name, layout in zip(("padded", "padding skipped", "shared lines"), layouts, strict=True):
        states, heads = forward(layout)
        errors = [np.abs(np.array(states, "float32") - layers)[:, mask == 1].max()] + [
            np.abs(keras.ops.log_softmax(v) - expected[n.replace("logits", "log_probs")]).max()
            for n, v in heads.items()
        ]
        print(f"The original, {dtype}, {name}: {max(errors):.1e}")


def family(path: Path) -> None:
    expected = json.loads(path.read_text("utf-8"))
    model, ids = (
        BertPretrainer.from_pretrained(path.with_suffix("")),
        np.array(expected["input_ids"]),
    )
    mask = np.cumsum(ids[:, ::-1] != ids[1, -1], 1)[:, ::-1] > 0
    inputs = {
        "input_ids": ids,
        "input_mask": mask,
        "segment_ids": np.array(expected["segment_ids"]),
    }
    logits = jax.jit(model)(inputs)["masked_lm_logits"]
    print(f"{path.stem}: {np.abs(logits[:, 1, :9] - np.array(expected['logits'])).max():.1e}")


if __name__ == "__main__":
    print(f"Keras {keras.__version__} on JAX {jax.__version__}, on {jax.devices()[0].device_kind}.")
    with jax.default_matmul_precision("float32"):
        for dtype in ("float32", "mixed_bfloat16"):
            original(sys.argv[1], dtype)
        for path in sorted(REFERENCE.glob("families/*.json")):
            family(path)
