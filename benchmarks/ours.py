"""Our side of each measurement. Scripts run as a user runs them, with no flag for speed."""

import importlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import BASE, matmul_rate, read_sentences, serve, time_each, time_requests

sys.path.insert(0, str(Path(__file__).parents[1]))


def run_script(script: str, *flags: str) -> None:
    importlib.import_module(f"bertkit.{script}").main(flags)


def steps(work: str, count: str, script: str, *flags: str) -> dict[str, Any]:
    """Stops a script after `count` updates, and keeps their batches for the peer.

    On both sides the first quarter of the updates is warm-up, and is not counted.
    """
    from bertkit.cli import process

    with process.lasting_imports():
        process.import_tensorflow(to_train=True)
    import tensorflow as tf

    from bertkit.training.loop import Trainer

    train, ends, result = Trainer.train, list[float](), dict[str, Any]()

    def timed_train(trainer: Any) -> None:
        update, options = trainer.update, trainer.options

        def timed_update(iterator: Any) -> Any:
            if len(ends) == int(count):
                raise StopIteration
            values = {name: float(value) for name, value in update(iterator).items()}
            ends.append(time.perf_counter())
            return values

        trainer.update = timed_update
        try:
            train(trainer)
        except StopIteration:
            warm = len(ends) // 4
            result["seconds"] = (ends[-1] - ends[warm - 1]) / (len(ends) - warm)
        stream = trainer.task.examples.shuffled(options.train_batch_size, options.seed, 0)
        batches = next(stream.batch(len(ends)).as_numpy_iterator())
        np.savez(Path(work, "batches.npz"), **batches)
        result["lengths"] = batches["input_mask"][warm:].sum(-1)
        if tf.config.list_physical_devices("GPU"):
            result["device_memory"] = tf.config.experimental.get_memory_info("GPU:0")["peak"]
        raise StopIteration

    Trainer.train = timed_train  # type: ignore[method-assign,assignment]
    try:
        run_script(script, *flags, "--do_train", "--overwrite", f"--output_dir={work}/steps")
    except StopIteration:
        return result
    raise AssertionError("The script did not train.")


def epoch(work: str, *flags: str) -> dict[str, Any]:
    recipe = ["--learning_rate=1e-4", "--num_train_epochs=1", "--adam_bias_correction"]
    run_script("run_classifier", *flags, *recipe, "--overwrite", f"--output_dir={work}/epoch")
    return {"accuracy": json.loads(Path(work, "epoch", "metrics.json").read_text())["accuracy"]}


def vocabulary() -> str:
    """Of the model that `export` has downloaded."""
    import huggingface_hub

    return str(huggingface_hub.hf_hub_download(BASE, "vocab.txt", local_files_only=True))


def records(work: str, corpus: str, passes: str) -> dict[str, Any]:
    """Also times the work alone, without Python's and TensorFlow's start."""
    from bertkit.cli import process

    flags = [f"--input_file={corpus}", f"--vocab_file={vocabulary()}", f"--dupe_factor={passes}"]
    with process.lasting_imports():
        process.import_tensorflow()
    started = time.perf_counter()
    run_script("create_pretraining_data", *flags, f"--output_file={work}/r{passes}")
    seconds = time.perf_counter() - started
    manifest = json.loads(Path(work, f"r{passes}.manifest.json").read_text("utf-8"))
    return {"seconds": seconds, "records": manifest["records"]}


def tokenize(work: str, corpus: str, model: str) -> dict[str, Any]:
    """With the files that the peer has left."""
    from bertkit.data import Tokenizer, Vocabulary

    found = Vocabulary.find(Path(work, model))
    assert found
    tokenizer, texts = Tokenizer(found), read_sentences(corpus)
    seconds = time_each(tokenizer, [texts] * 4)
    return {
        "seconds": np.median(seconds[1:]),
        "bytes": os.path.getsize(corpus),
        "tokens": len(tokenizer(texts).ids.values),
    }


def export(work: str, folder: str) -> dict[str, Any]:
    """Makes the classifier that all three serve, and the requests that they get."""
    one_step = ["--do_train", "--train_batch_size=1", "--num_train_epochs=0.0001"]
    data = ["--task_name=MRPC", f"--data_dir={folder}"]
    run_script("run_classifier", *data, *one_step, f"--output_dir={work}/classifier")

    from bertkit.data import Tokenizer
    from bertkit.data.readers import glue

    task, tokenizer = glue.find_task("MRPC"), Tokenizer(vocabulary())
    dev = glue.read(task, os.path.join(folder, "dev.tsv"), needs_labels=False)
    assert dev.pairs
    words = [t for t in tokenizer.tokenize(" ".join(dev.texts)) if not t.startswith("##")]

    def rows(count: int, length: int) -> list[list[str]]:
        """Pairs of exactly `length` tokens: [CLS] A [SEP] B [SEP]."""
        pieces = np.reshape(words[: count * (length - 3)], (count, -1))
        return [[" ".join(row) for row in half] for half in np.array_split(pieces, 2, axis=1)]

    requests = {
        "1 × 24 tokens": rows(1, 24),
        "16 × 64 tokens": rows(16, 64),
        "32 MRPC pairs": [dev.texts[:32], dev.pairs[:32]],
    }
    Path(work, "requests.json").write_text(json.dumps(requests), "utf-8")
    return {}


def answer(work: str) -> dict[str, Any]:
    import tensorflow as tf  # and nothing of bertkit's

    model = tf.saved_model.load(f"{work}/classifier/saved_model")
    classify = model.signatures["serving_default"]

    def respond(texts: list[str], pairs: list[str]) -> Any:
        outputs = classify(text=tf.constant(texts), text_pair=tf.constant(pairs))
        return outputs["probabilities"].numpy()

    return time_requests(work, respond)


def machine(work: str) -> dict[str, Any]:
    import keras
    import tensorflow as tf

    def prepare(*arrays: np.ndarray) -> Any:
        a, b = map(tf.constant, arrays)
        return lambda: float(tf.matmul(a, b)[0, 0])

    gpus = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    return {
        "rate": matmul_rate(prepare),
        "gpu": next((gpu.get("device_name") for gpu in gpus), None),
        "versions": {"TensorFlow": tf.__version__, "Keras": keras.__version__},
    }


if __name__ == "__main__":
    serve(globals())
