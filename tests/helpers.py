"""Running scripts, and finding the data and models that some tests need."""

import contextlib
import dataclasses
import functools
import io
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from bertkit.__main__ import script as find_script
from bertkit.cli import command

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "reference"
ORIGINAL = REFERENCE / "original"
PRETRAINED = ORIGINAL / "pretrained"
FAMILIES = REFERENCE / "families"
CASES = ROOT / "tests" / "cases"  # small inputs like those that people really have
TINY = "google/bert_uncased_L-2_H-128_A-2"

DOCUMENTS = [
    text.splitlines() for text in (ORIGINAL / "corpus.txt").read_text("utf-8").strip().split("\n\n")
]
TOPICS = [
    (text, name)
    for name, d in zip(["river", "bakery", "sea"], DOCUMENTS, strict=False)
    for text in d
]
SCORES = [
    {"sentence1": a, "sentence2": b, "score": i / 2}
    for i, (a, b) in enumerate(zip(*DOCUMENTS[:2], strict=False))
]
TAGGED = [
    "The/O bakery/B-ORG on/O Mill/B-LOC Street/I-LOC opens/O ./O",
    "A/O ferry/O crosses/O the/O river/B-LOC on/O 31/7/B-DAY ./O",
    "She/O sells/O it/O at/O the/O café/B-ORG ./O",
    "Bees/O visit/O the/O U.S./B-LOC orchard/O as/O soon/O as/O the/O blossom/O opens/O on/O "
    "Mill/B-LOC Street/I-LOC ,/O near/O the/O bakery/B-ORG ./O",
    "Snow/O closes/O Y_tế/B-ORG ./O",
]
CHOICES = [(d[0], "It", [e[1] for e in DOCUMENTS[:4]], i) for i, d in enumerate(DOCUMENTS[:4])] + [
    (DOCUMENTS[4][0], "Then", ["rice", "bread", "tea", "honey"], 3)
]
TASK_FILES = {
    "topics.csv": "text,label\n" + "".join(f'"{text}",{label}\n' for text, label in TOPICS),
    "scores.jsonl": "".join(json.dumps(row) + "\n" for row in SCORES),
    "tags.conll": "".join(
        "".join("{} {}\n".format(*w.rsplit("/", 1)) for w in s.split()) + "\n" for s in TAGGED
    ),
    "swag.csv": "sent1,sent2,ending0,ending1,ending2,ending3,label\n"
    + "".join(
        ",".join(f'"{cell}"' for cell in (a, b, *endings, label)) + "\n"
        for a, b, endings, label in CHOICES
    ),
}
_START = {"init_checkpoint": PRETRAINED, "learning_rate": 3e-3, "adam_bias_correction": True}
_SIZES = {"num_train_epochs": 120, "train_batch_size": 16, "eval_steps": 1000}
TRAINED = {  # the options with which each head fits its data
    **dict.fromkeys(["classifier", "squad", "ner", "swag"], _START | _SIZES),
    "regression": _START | _SIZES | {"num_train_epochs": 300},  # exact values take longer to learn
    "pretraining": _START | {"num_train_steps": 5, "num_warmup_steps": 1},
}


def as_flags(*words, **flags):
    return [*" ".join(words).split(), *(f"--{name}={value}" for name, value in flags.items())]


def run(script, *words, stored=None, **flags):
    """Runs a script in this process. Returns all that it printed.

    `stored` are values of options that only the runs of earlier releases have.
    """
    printed = io.StringIO()
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(printed):
        try:
            module, arguments = find_script(script), as_flags(*words, **flags)
            if stored:
                command.main(module.Options, module.run, arguments, stored)
            else:
                module.main(arguments)
        except SystemExit as exit:
            raise Failed(exit.code, printed.getvalue()) from None
    return printed.getvalue()


class Failed(Exception):
    pass


def refusal(script, *words, **flags):
    """The one line with which a script refuses."""
    with pytest.raises(Failed) as failure:
        run(script, *words, **flags)
    code, printed = failure.value.args
    assert code == 1
    assert printed.count("Error: ") == 1
    message = printed[printed.index("Error: ") :].strip()
    assert "\n" not in message
    return message


@contextlib.contextmanager
def killed_at(step):
    """A training within it ends before the update after that step, and saves nothing more."""
    from bertkit.training.loop import Trainer

    advance = Trainer.advance
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Trainer, "advance", lambda t, *a: 1 / 0 if t.step == step else advance(t, *a))
        yield


@contextlib.contextmanager
def saved_models(are_written):
    """Tracing one is a third of a small run, so a test that opens none may do with empty files."""
    from bertkit.export import bundle, saved_model
    from bertkit.storage.run_info import SAVED_MODEL_FILES

    def write_empty_files(_, folder):
        for path in (Path(folder, name) for name in SAVED_MODEL_FILES):
            path.parent.mkdir(exist_ok=True)
            path.touch()

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle, "export", saved_model.export if are_written else write_empty_files)
        yield


def start(script, *words, env=None, **flags):
    """Starts a script in a process of its own."""
    return subprocess.Popen(
        [sys.executable, ROOT / f"{script}.py", *as_flags(*words, **flags)],
        env={n: v for n, v in os.environ.items() if n != "TF_CPP_MIN_LOG_LEVEL"} | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def two_workers():
    """Returns the environments of two workers on the loopback. The first is the chief."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        addresses = [f"127.0.0.1:{s.getsockname()[1]}" for s in (a, b)]
    cluster = {"worker": addresses}
    return [
        {
            "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}),
            "JAX_COORDINATOR_BIND_ADDRESS": addresses[0],
        }
        for i in range(2)
    ]


def run_on_two_workers(script, **flags):
    """Returns what the chief and the other worker printed."""
    workers = [start(script, env=env, **flags) for env in two_workers()]
    try:
        chief, other = (worker.communicate(timeout=200)[0] for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers] == [0, 0], chief + other
    return chief, other


def python(code, *arguments, executable=sys.executable, **settings):
    """Runs code in a new process. Returns what it printed."""
    done = subprocess.run(
        [executable, "-c", code, *map(str, arguments)], capture_output=True, text=True, **settings
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


RUN_EACH_LINE = """
import io, json, os, sys, traceback

requests, answers = sys.stdin, os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # so that nothing else is written among the answers
for request in requests:
    code, sys.argv[1:], given = json.loads(request)
    sys.stdin, sys.stdout, failure = io.StringIO(given), io.StringIO(), None
    try:
        exec(code, {"__name__": "__main__"})
    except Exception:
        failure = traceback.format_exc()
    print(json.dumps([sys.stdout.getvalue(), failure]), file=answers, flush=True)
"""


@functools.cache
def _peers():
    """One process for all tests, since importing Transformers takes longer than most of them."""
    executable = ROOT / ".venv-peers" / "bin" / "python"
    if not executable.exists():
        pytest.skip("`make test-more` sets up .venv-peers")
    return subprocess.Popen(
        [executable, "-c", RUN_EACH_LINE],
        cwd=ROOT,
        env=os.environ | {"KERAS_BACKEND": "jax"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def in_peers(code, *arguments, input=""):
    """Runs code where the other libraries are, and TensorFlow is not. Returns what it printed."""
    if _peers().poll() is not None:
        _peers.cache_clear()
    return ask(_peers(), code, *arguments, input=input)


def ask(process, code, *arguments, input=""):
    """Runs code in a process that was started with RUN_EACH_LINE. Returns what it printed."""
    print(json.dumps([code, [*map(str, arguments)], input]), file=process.stdin, flush=True)
    if not (answer := process.stdout.readline()):
        pytest.fail(f"The process ended with status {process.wait()}.")
    printed, failure = json.loads(answer)
    assert not failure, failure
    return printed


def in_every_file(rows, folder):
    """Writes the rows in each container, as pandas does. Returns the paths."""
    import pandas as pd

    (folder := folder / "containers").mkdir(exist_ok=True)
    frame = pd.DataFrame(rows)
    frame.to_parquet(folder / "a.parquet")
    pd.read_parquet(folder / "a.parquet").to_csv(folder / "numpys_lists.csv", index=False)
    frame.to_csv(folder / "a.csv", index=False)
    frame.to_csv(folder / "a.csv.gz", sep=";", encoding="utf-8-sig")
    frame.to_csv(folder / "a.tsv", sep="\t", index=False)
    frame.to_excel(folder / "a.xlsx", index=False)
    frame.to_json(folder / "a.jsonl", orient="records", lines=True)
    frame.to_json(folder / "a.json", orient="records", indent=2, force_ascii=False)
    return sorted(folder.iterdir())


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def read_weights(folder):
    import safetensors.numpy

    return safetensors.numpy.load_file(Path(folder) / "model" / "model.safetensors")


def curves(folder, name="train"):
    """TensorBoard's values: {tag: {step: value}}."""
    import tensorflow as tf

    found = {}
    for path in sorted((Path(folder) / "tensorboard" / name).iterdir()):
        for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
            event = tf.compat.v1.Event.FromString(record)
            for value in event.summary.value:
                found.setdefault(value.tag, {})[event.step] = float(tf.make_ndarray(value.tensor))
    return found


def real_data(name):
    path = Path(os.environ.get("BERTKIT_DATA", "/nonexistent")) / name
    if not path.exists():
        pytest.skip(f"$BERTKIT_DATA has no {name}")
    return path


def released(name):
    """Skips only if a request of our own shows that the hub does not serve this model here."""
    import huggingface_hub.constants
    import requests

    from bertkit.modeling import ModelError, Pretrained

    try:
        return Pretrained(name)
    except ModelError:
        if huggingface_hub.constants.HF_HUB_OFFLINE:
            pytest.skip(f"{name} is not cached, and HF_HUB_OFFLINE is set")
        try:
            requests.head(
                huggingface_hub.hf_hub_url(name, "config.json"), timeout=30
            ).raise_for_status()
        except requests.RequestException as error:
            pytest.skip(f"{name} is out of reach: {error}")
        raise


def plain(value):
    """All the values in a result, as one list."""
    if dataclasses.is_dataclass(value):
        value = [*vars(value).values()]
    if isinstance(value, dict | list | tuple | np.ndarray):
        return [
            x
            for item in (value.values() if isinstance(value, dict) else value)
            for x in plain(item)
        ]
    return [value]
