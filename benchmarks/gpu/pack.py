"""Makes the folder that check.sh needs on a machine without TensorFlow, Keras or a network.

    python benchmarks/gpu/pack.py output/gpu [--python_version=3.12]

It holds batches from bertkit's input pipeline as NumPy arrays, the original's small model, and
Keras. The text is that under $BERTKIT_DATA.
"""

import argparse
import importlib.metadata
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parents[2]
sys.path[:0] = str(ROOT), str(ROOT / "benchmarks")

from common import BASE  # noqa: E402

from bertkit.__main__ import script  # noqa: E402
from bertkit.cli import process  # noqa: E402

process.import_tensorflow()

import huggingface_hub  # noqa: E402

from bertkit.data import Tokenizer  # noqa: E402
from bertkit.data.features import classification  # noqa: E402
from bertkit.data.pretraining.record_opening import open_records  # noqa: E402
from bertkit.data.readers import labelled  # noqa: E402
from bertkit.modeling import BertPretrainer  # noqa: E402
from bertkit.training import batches  # noqa: E402

ORIGINAL = ROOT / "tests" / "reference" / "original"
CORPUS, MRPC = "corpus/en/wikitext-sentences.txt", "glue/MRPC/train.tsv"
PACKAGES = "keras", "namex", "optree"  # Keras's other dependencies come with JAX or are common


def save(path: Path, examples: batches.Examples, size: int, steps: int) -> None:
    """Each feature is [steps, size, ...]."""
    stream = examples.shuffled(size, seed=0, skip=0).take(steps)
    weighed = stream.map(lambda batch: batches.weigh(batch, {"masked_lm_weights": 1e-5}))
    np.savez_compressed(path, **next(weighed.batch(steps).as_numpy_iterator()))


def records(path: str) -> batches.Arrays:
    opened = open_records(path)
    return batches.Records(opened.files, opened.shapes).in_memory()


def pack_original(folder: Path) -> None:
    BertPretrainer.from_pretrained(ORIGINAL / "pretrained").save_pretrained(folder / "original")
    save(folder / "original.npz", records(str(ORIGINAL / "examples.tfrecord")), 16, 1)


def pack_text(folder: Path, data: Path) -> None:
    vocabulary = huggingface_hub.hf_hub_download(BASE, "vocab.txt")
    with tempfile.TemporaryDirectory() as work:
        paths = f"--input_file={data / CORPUS}", f"--output_file={work}/records"
        script("create_pretraining_data").main([*paths, f"--vocab_file={vocabulary}"])
        save(folder / "pretraining.npz", records(f"{work}/records"), 256, 20)

    columns = labelled.Columns("#1 String", "#2 String", "Quality")
    rows = labelled.read_labelled(str(data / MRPC), columns, needs_labels=True)
    inputs, _ = classification.encode(Tokenizer(vocabulary), rows.texts, rows.pairs, 128, pad=True)
    examples = batches.Arrays(inputs | {"label_ids": labelled.class_ids(rows, ["0", "1"])})
    save(folder / "mrpc.npz", examples, 32, -(-len(rows) // 32))


def pack_keras(folder: Path, python_version: str) -> None:
    pins = [f"{name}=={importlib.metadata.version(name)}" for name in PACKAGES]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
    target = f"--target={folder / 'packages'}", f"--python-version={python_version}"
    subprocess.run([*pip, "--upgrade", *target, *pins], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--python_version", default="3.12", help="that of the other machine")
    given = parser.parse_args()
    if "BERTKIT_DATA" not in os.environ:
        sys.exit(f"Set BERTKIT_DATA to the folder that has {CORPUS} and {MRPC}.")
    pack_original(given.folder)
    pack_keras(given.folder, given.python_version)
    pack_text(given.folder, Path(os.environ["BERTKIT_DATA"]))


if __name__ == "__main__":
    main()
