"""Our side of each measurement. Scripts run as a user runs them, with no flag for speed."""

import importlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import (
    BASE,
    BATCH,
    MINILM,
    MODERNBERT,
    answer,
    encoding_tasks,
    encodings,
    matmul_rate,
    read_sentences,
    requests,
    serve,
    squads_texts,
    take_turns,
    time_each,
)

sys.path.insert(0, str(Path(__file__).parents[1]))


def run_script(script: str, *flags: str) -> None:
    importlib.import_module(f"bertkit.{script}").main(flags)


def steps(work: str, count: str, script: str, *flags: str) -> None:
    """Makes a script's updates as they are asked for, and first leaves their batches for the peer.

    The flag `frozen` is ours: it leaves the word table out of training.
    """
    from bertkit.cli import process

    with process.lasting_imports():
        process.import_tensorflow(to_train=True)
    import tensorflow as tf

    from bertkit.training import built, loop

    def prepare(*arrays: np.ndarray) -> Any:
        a, b = map(tf.constant, arrays)
        return lambda: float(tf.matmul(a, b)[0, 0])

    def train_in_turns(trainer: Any) -> None:
        options, iterator = trainer.options, trainer.batches()
        stream = trainer.job.examples.shuffled(options.train_batch_size, options.seed, 0)
        batches = next(stream.batch(int(count)).as_numpy_iterator())
        np.savez(Path(work, "batches.npz"), **batches)

        def step(turn: int) -> Any:
            trainer.advance(iterator, 1)
            return batches["input_mask"][turn].sum(-1)

        take_turns({"step": step, "rate": matmul_rate(prepare)})
        has_gpu = tf.config.list_physical_devices("GPU")
        answer(
            {"memory": tf.config.experimental.get_memory_info("GPU:0")["peak"]} if has_gpu else {}
        )
        os._exit(0)

    def train(run: Any, job: Any, train: Any = built.Built.train) -> Any:
        run.model.encoder.embeddings.words.trainable = "frozen" not in flags
        return train(run, job)

    loop.Trainer.train, built.Built.train = train_in_turns, train  # type: ignore[method-assign,assignment]
    arguments = ["--recipe=paper", *(flag for flag in flags if flag != "frozen")]
    run_script(script, *arguments, "--do_train", f"--output_dir={tempfile.mkdtemp(dir=work)}")


def epoch(work: str, *flags: str) -> dict[str, Any]:
    recipe = ["--learning_rate=1e-4", "--num_train_epochs=1", "--adam_bias_correction"]
    run_script("run_classifier", *flags, *recipe, "--overwrite", f"--output_dir={work}/epoch")
    return {"accuracy": json.loads(Path(work, "epoch", "metrics.json").read_text())["accuracy"]}


def no_options(work: str, script: str, train: str, dev: str, *flags: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        paths = f"--train_file={train}", f"--eval_file={dev}", f"--output_dir={folder}"
        run_script(script, *paths, *flags)
        scores, run = (
            json.loads(Path(folder, f"{n}.json").read_text()) for n in ("metrics", "run")
        )
    return {**scores, "model": run["options"]["init_checkpoint"]}


def vocabulary() -> str:
    import huggingface_hub

    return str(huggingface_hub.hf_hub_download(BASE, "vocab.txt"))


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

    stored = Vocabulary.find(Path(work, model))
    assert stored
    tokenizer, texts = Tokenizer(stored), read_sentences(corpus)
    seconds = time_each(tokenizer, [texts] * 4)
    return {
        "seconds": np.median(seconds[1:]),
        "bytes": os.path.getsize(corpus),
        "tokens": len(tokenizer(texts).ids.values),
    }


def bucket(work: str, copies: str) -> dict[str, Any]:
    """An epoch of the records that `records` made, through a stand-in for gs://.

    Each opened file fills a buffer of 64 MiB from where it is read. Each fill takes 50 ms.
    """
    import tensorflow as tf

    from bertkit.data.io import tfrecords
    from bertkit.data.pretraining.record_opening import open_records
    from bertkit.training import Records

    opened, read_from, fills = open_records(f"{work}/r60"), tfrecords.read_from, list[int]()

    def fill(path: bytes, end: int, needed: int) -> Any:
        while end < needed:
            fills.append(min(2**26, os.path.getsize(path) - end))
            end += fills[-1]
            time.sleep(0.05)
        return np.int64(end)

    def buffered(path: Any, offset: Any) -> Any:
        def read(state: Any, some: Any) -> Any:
            needed = state[0] + tf.cast(
                tf.reduce_sum(tf.strings.length(some) + tfrecords.FRAMING), tf.int64
            )
            end = tf.ensure_shape(tf.numpy_function(fill, [path, state[1], needed], tf.int64), [])
            return (needed, end), some

        return read_from(path, offset).batch(256).scan((offset, offset), read).unbatch()

    tfrecords.read_from, files, results = buffered, opened.files * int(copies), {}
    size, count = sum(file.size for file in files), sum(file.count for file in files)
    for order, wanted in {"streams": count, "blocks": 2**18}.items():
        stream = Records(files, opened.shapes, in_streams=order == "streams").shuffled(256, 0, 0)
        fills.clear()
        started = time.perf_counter()
        stream.take(wanted // 256).reduce(0, lambda total, _: total + 1)
        results[order] = (
            wanted / (time.perf_counter() - started),
            sum(fills) / (size * wanted / count),
        )
    return results | {"bytes": size}


def export(work: str, classifier: str, sst: str, comments: str) -> dict[str, Any]:
    """Makes the files that are served, and the requests that they get."""
    folder = Path(work, "classifier")
    if classifier:
        folder.symlink_to(Path(classifier).resolve())
    else:
        recipe = ["--num_train_epochs=0.06", "--learning_rate=4e-5", "--adam_bias_correction"]
        run_script(
            "run_classifier",
            "--task_name=SST-2",
            f"--data_dir={sst}",
            *recipe,
            f"--output_dir={folder}",
        )
    dev, test = (
        [line.split("\t")[0] for line in read_sentences(f"{comments}/{n}.tsv")]
        for n in ("dev", "test")
    )
    Path(work, "comments.txt").write_text("\n".join(dev[:1000]), "utf-8")
    Path(work, "unseen.txt").write_text("\n".join(test[:2000]), "utf-8")
    for name, flags in {
        "float32": [],
        "int8": ["--int8", f"--eval_file={work}/comments.txt"],
    }.items():
        run_script(
            "cli.export", str(folder), "--format=onnx", f"--output_dir={work}/{name}", *flags
        )

    from bertkit.data import Tokenizer

    words = [t for t in Tokenizer(vocabulary()).tokenize(" ".join(dev[:200])) if t.isalpha()]

    def rows(count: int, length: int) -> list[str]:
        return [" ".join(row) for row in np.reshape(words[: count * (length - 2)], (count, -1))]

    kinds = {
        "1 × 24 tokens": [rows(1, 24)] * 10,
        "16 × 64 tokens": [rows(16, 64)],
        "32 comments": [test[at : at + BATCH] for at in range(0, 3 * BATCH, BATCH)],
    }
    Path(work, "requests.json").write_text(json.dumps(kinds), "utf-8")
    return {"batches": {kind: len(batches) for kind, batches in kinds.items()}}


def classify(work: str) -> None:
    import tensorflow as tf  # and nothing of bertkit's

    model = tf.saved_model.load(f"{work}/classifier/saved_model")
    function = model.signatures["serving_default"]
    take_turns(
        requests(
            work, lambda t: function(text=tf.constant(t))["probabilities"].numpy(), "SavedModel"
        )
    )


def encode(work: str, squad: str, name: str, count: str) -> None:
    import bertkit

    model: Any = bertkit.load(name)
    take_turns(encoding_tasks(squad, int(count), model.encode))


def export_embedder(work: str, squad: str) -> None:
    texts, path = squads_texts(squad, 200), Path(work, "texts.txt")
    lines = [" ".join(text.split()) for text in texts["paragraphs"] + texts["questions"][::2]]
    path.write_text("\n".join(lines), "utf-8")
    for name, flags in {"float32": [], "int8": ["--int8", f"--eval_file={path}"]}.items():
        run_script("cli.export", MINILM, "--format=onnx", f"--output_dir={work}/{name}", *flags)


def encode_exported(work: str, squad: str) -> None:
    import bertkit

    tasks = dict[str, Any]()
    for name in ("float32", "int8"):
        model: Any = bertkit.load(f"{work}/{name}")
        tasks |= encodings(squad, model.encode, name)
    take_turns(tasks)


def encode_longest(work: str, corpus: str) -> dict[str, Any]:
    import bertkit

    model: Any = bertkit.load(MODERNBERT)
    started = time.perf_counter()
    tokens = model.embed(" ".join(read_sentences(corpus)[:600])).tokens
    return {"seconds": time.perf_counter() - started, "tokens": len(tokens)}


def machine(work: str) -> dict[str, Any]:
    import keras
    import tensorflow as tf

    from bertkit.training.precision import has_fast_bfloat16

    gpus = map(tf.config.experimental.get_device_details, tf.config.list_physical_devices("GPU"))
    gpu = next((gpu.get("device_name") for gpu in gpus), None)
    return {
        "gpu": gpu,
        "bfloat16": has_fast_bfloat16("GPU" if gpu else "CPU"),
        "versions": {"TensorFlow": tf.__version__, "Keras": keras.__version__},
    }


if __name__ == "__main__":
    serve(globals())
