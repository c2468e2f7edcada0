"""Compares the model and the training step on JAX with the references, and prints the differences.

    KERAS_BACKEND=jax python benchmarks/gpu/references.py output/gpu

The folder is pack.py's. The status is 1 if a result in float32 differs by more than its tolerance.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax_step
import keras
import numpy as np

from bertkit.modeling import BertPretrainer, find_real_tokens
from bertkit.modeling.padding import share_lines
from bertkit.training import Schedule

REFERENCE = Path(__file__).parents[2] / "tests" / "reference"
INPUTS = ("input_ids", "input_mask", "segment_ids", "masked_lm_positions")
TOLERANCE = 1e-4  # a GPU sums in another order than the CPU that made the references
Differences = Iterator[tuple[str, float]]


def original(folder: Path, dtype: str) -> Differences:
    expected = dict(np.load(REFERENCE / "original" / "forward.npz"))
    inputs = {name: expected[name].astype("int32") for name in INPUTS}
    model, mask = (
        BertPretrainer.from_pretrained(folder / "original", dtype=dtype),
        inputs["input_mask"],
    )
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
        yield f"The original's outputs, {name}", max(errors)


def updates(folder: Path, precision: str) -> Differences:
    expected = json.loads((REFERENCE / "original" / "training.json").read_text("utf-8"))
    steps, model = expected["num_train_steps"], BertPretrainer.from_pretrained(folder / "original")
    schedule = Schedule(expected["learning_rate"], steps, expected["num_warmup_steps"])
    update = jax_step.make_updates(
        model, dict(np.load(folder / "original.npz")), schedule, precision
    )
    errors = []
    for row in expected["trajectory"][:steps]:
        errors += [abs(value - row[name]) for name, value in update(1).items() if name in row]
    yield f"The original's {steps} updates", max(errors)


def family(path: Path) -> Differences:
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
    yield path.stem, np.abs(logits[:, 1, :9] - np.array(expected["logits"])).max()


def main(folder: Path) -> None:
    print(f"Keras {keras.__version__} on JAX {jax.__version__}, on {jax.devices()[0].device_kind}.")
    jax.config.update("jax_default_matmul_precision", "float32")  # and not TensorFloat-32
    in_float32 = [*original(folder, "float32"), *updates(folder, "float32")]
    for path in sorted(REFERENCE.glob("families/*.json")):
        in_float32 += family(path)
    in_bfloat16 = [*original(folder, "mixed_bfloat16"), *updates(folder, "bfloat16")]
    for precision, differences in {"float32": in_float32, "bfloat16": in_bfloat16}.items():
        for name, difference in differences:
            print(f"{name}, in {precision}: {difference:.1e}")
    sys.exit(not all(difference <= TOLERANCE for _, difference in in_float32))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
