"""run.json, which says what a run was given and what it wrote, and the names of a run's files."""

import importlib.metadata
import os
import re
from collections.abc import Mapping
from typing import Any

import keras
import tensorflow as tf

from .. import __version__
from ..data.io import files
from ..data.io.inputs import InMemory
from ..errors import UsageError, flag
from ..modeling.checkpoints import sentence_modules
from ..modeling.checkpoints.sources import NOVELTY_FILE, step_order
from ..options import RunOptions
from . import migrations
from .own_files import OwnFiles

FORMAT_VERSION = 6
# Until a run that overwrites a model has finished, run.json describes that model, and has the new
# run under this key. checkpoints/, tensorboard/ and records/ are then the new run's.
UNFINISHED = "unfinished"
RECORDS = "records"  # the folder for TFRecords made from text, and for a teacher's logits
TRAINED_ROWS = "trained_rows.npy"  # see training/overlap.py
USUAL_RESULTS = {"dev": ["metrics.json", "eval_results.txt"], "test": ["test_metrics.json"]}
TEST_DETAILS = ["test_class_scores.tsv", "test_confusions.png"]
TRAINING_FOLDERS, EXPORT_FOLDERS = ["checkpoints", "tensorboard"], ["model", "saved_model"]
COMPANIONS = ["config.json", "vocab.txt", "tokenizer_config.json"]  # stored beside any weights
TOKENIZER_FILES = ["tokenizer.json", "bpe.codes"]  # only some tokenizers have these
OPTIONAL_FILES = [*TOKENIZER_FILES, *sentence_modules.FILES, NOVELTY_FILE]  # in model/
SAVED_MODEL_FILES = [
    "saved_model.pb",
    "fingerprint.pb",
    "variables/variables.index",
    "variables/variables.data-00000-of-00001",
    "assets.extra/bertkit.json",
]
EXPORT_FILES = [
    *(f"model/{name}" for name in (*COMPANIONS, "model.safetensors", "model-bertkit.safetensors")),
    *(f"saved_model/{name}" for name in SAVED_MODEL_FILES),
]
# An export removes or replaces all of these files.
MAY_BE_EXPORTED = [
    *EXPORT_FILES,
    *(f"model/{name}" for name in OPTIONAL_FILES),
    *(f"saved_model/assets.extra/{name}" for name in (*COMPANIONS, *TOKENIZER_FILES)),
    TRAINED_ROWS,
]
CHECKPOINT_FOLDERS = ["checkpoints", "checkpoints/best"]
CHECKPOINT_FILE = re.compile(r"(model\.ckpt-\d+\.(?:index|data-00000-of-00001))(\.tempstate\d*)?")
RunInfo = dict[str, Any]


def without_rows(options: RunOptions) -> dict[str, Any]:
    """Returns the options' values, with a name in place of any rows that are in memory."""
    values = options.values().items()
    return {n: files.resolved(v) if isinstance(v, InMemory) else v for n, v in values}


def make(options: RunOptions, kind: str, facts: Mapping[str, Any]) -> RunInfo:
    """Returns the run.json of a new run. `kind` is the name of its model's class."""
    values = without_rows(options)
    for name in options.names(path="model"):
        path = values[name]
        if path and (os.path.exists(path) or os.path.exists(f"{path}.index")):  # not a hub's name
            values[name] = files.resolved(path)
    versions = {
        "bertkit": __version__,
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
        "numpy": importlib.metadata.version("numpy"),
    }
    info: RunInfo = {"format_version": FORMAT_VERSION, "model": kind}
    if options.chosen:
        info["chosen"] = options.chosen
    return {**info, **facts, "options": values, "working_folder": os.getcwd(), "versions": versions}


def read(folder: str) -> RunInfo:
    """Returns the folder's latest run, which a rerun continues. Empty if there is none."""
    info = of_model(folder)
    if UNFINISHED in info:
        return migrations.run_info(info[UNFINISHED] | {"files": info["files"]})
    return info


def of_model(folder: str) -> RunInfo:
    """Returns the whole run.json. It describes the run that wrote model/, if there is one."""
    path = os.path.join(folder, "run.json")
    if not files.is_file(path) and not files.is_link(path):
        return {}
    info = None if files.is_link(path) else files.read_json(path)
    version = info.get("format_version") if isinstance(info, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise UsageError(f"{folder} was written by a newer bertkit. Upgrade bertkit to use it.")
    if not isinstance(info, dict) or not {"format_version", "model", "options"} <= info.keys():
        raise UsageError(f"{path} is not bertkit's. Choose another {flag('output_dir')}.")
    return migrations.run_info(info)


def near(checkpoint: str) -> RunInfo:
    """Returns the run that wrote an output folder or a checkpoint in it. Empty if none did."""
    inner = r"/+(model|checkpoints(/best)?(/model\.ckpt-[^/]*)?)/*$"
    reader = of_model if checkpoint.rstrip("/").endswith("/model") else read
    try:
        return reader(re.sub(inner, "", checkpoint)) or read(checkpoint)
    except ValueError:  # the checkpoint can still be used
        return {}


def checkpoint_folders(options: RunOptions) -> list[str]:
    return CHECKPOINT_FOLDERS if options.keep_best else ["checkpoints"]


def checkpoint_prefixes(folder: str) -> list[str]:
    """Lists the complete checkpoints, newest first. A checkpoint's index is written last."""
    indexes = filter(re.compile(r"model\.ckpt-\d+\.index").fullmatch, files.list_names(folder))
    names = sorted((name.removesuffix(".index") for name in indexes), key=step_order, reverse=True)
    return [os.path.join(folder, name) for name in names]


def checkpoint_files(folder: str) -> list[str]:
    return [
        f"{place}/{name}"
        for place in CHECKPOINT_FOLDERS
        for name in files.list_names(os.path.join(folder, place))
        if CHECKPOINT_FILE.fullmatch(name)
    ]


def files_of(folder: str, info: RunInfo) -> OwnFiles:
    own_files = OwnFiles(folder, info.get("files", {}), open_links=TRAINING_FOLDERS)
    migrations.adopt_run_files(own_files, info, checkpoint_files(folder))
    return own_files
