"""run.json: what a run was given and what it wrote, and whether a command continues it."""

import importlib.metadata
import os
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import keras
import tensorflow as tf

from .. import __version__
from ..data.io import files
from ..data.io.inputs import IN_MEMORY, InMemory
from ..display.reporting import log
from ..errors import UsageError, flag
from ..modeling.checkpoints import sentence_modules
from ..options import RunOptions
from ..storage import migrations
from ..storage.own_files import OwnFiles

FORMAT_VERSION = 6
# Until a run that overwrites a model has finished, run.json describes that model, and has the new
# run under this key. checkpoints/, tensorboard/ and records/ are then the new run's.
UNFINISHED = "unfinished"
RECORDS = "records"  # the folder of those that a run makes from text
TRAINED_ROWS = "trained_rows.npy"  # see overlap.py
USUAL_RESULTS = {"dev": ["metrics.json", "eval_results.txt"], "test": ["test_metrics.json"]}
TEST_DETAILS = ["test_class_scores.tsv", "test_confusions.png"]
TRAINING_FOLDERS, EXPORT_FOLDERS = ["checkpoints", "tensorboard"], ["model", "saved_model"]
PATH_OPTIONS = ["init_checkpoint", "resume_from", "bert_config_file", "vocab_file", "add_tokens"]
DATA_OPTIONS = ["input_file", "data_dir", "train_file"]
COMPANIONS = ["config.json", "vocab.txt", "tokenizer_config.json"]  # of any weights
TOKENIZER_FILES = ["tokenizer.json", "bpe.codes"]  # which only some have
OPTIONAL_FILES = [*TOKENIZER_FILES, *sentence_modules.FILES]  # of model/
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
# An export replaces all of these, whichever it has itself.
MAY_BE_EXPORTED = [
    *EXPORT_FILES,
    *(f"model/{name}" for name in OPTIONAL_FILES),
    *(f"saved_model/assets.extra/{name}" for name in (*COMPANIONS, *TOKENIZER_FILES)),
    TRAINED_ROWS,
]
CHECKPOINT_FOLDERS = ["checkpoints", "checkpoints/best"]
CHECKPOINT_FILE = re.compile(r"(model\.ckpt-\d+\.(?:index|data-00000-of-00001))(\.tempstate\d*)?")
# --resume_from takes these from its run only together, and only if no training data is named.
DATA_GROUP = {
    *DATA_OPTIONS,
    *("eval_file", "task_name", "encoding", "header_line", "quotes", "input_weights"),
    *("input_format", "language", "text_key", "wikipedia", "holdout_fraction"),
    *("columns", "label_names_file", "label_separator", "tag_column", "offset_units"),
    *("skip_unlabelled", "literal_labels", "decimal_mark"),
    *("unlabelled_file", "group_column", "time_column", "weight_column"),
    *("query_column", "passage_column", "negative_column", "score_column"),
    *("pack_documents", "short_seq_prob", "dupe_factor", "max_predictions_per_seq"),
}
FOLLOWS = {  # an option that is not inherited if one of these is given
    "max_predictions_per_seq": {"max_seq_length", "masked_lm_prob", "final_masked_lm_prob"},
    "holdout_fraction": {"eval_file"},
    "num_train_steps": {"train_minutes"},
    **dict.fromkeys(["best_by", "patience"], {"keep_best"}),
}
NOT_INHERITED = {
    *PATH_OPTIONS,
    *(
        "train_minutes",
        "model_size",
        "architecture",
        "vocab_size",
        "strip_accents",
        "keep_underscores",
    ),
}
# These choose or change the exported model by the dev set. A run that has one inherits them.
BY_DEV_SET = ("keep_best", "best_by", "patience", "calibrate", "tune_thresholds", "min_precision")
LENGTHS = ("num_train_steps", "num_train_epochs")
RunInfo = dict[str, Any]
Given = TypeVar("Given", bound=RunOptions)


def without_rows(options: RunOptions) -> dict[str, Any]:
    """Their values, with only a name for any rows that are in memory."""
    values = options.values().items()
    return {n: files.resolved(v) if isinstance(v, InMemory) else v for n, v in values}


def make(options: RunOptions, kind: str, facts: Mapping[str, Any]) -> RunInfo:
    values = without_rows(options)
    for name in (*PATH_OPTIONS, "teacher"):  # the same from any folder, unless it is a hub's name
        path = values.get(name)
        if path and (os.path.exists(path) or os.path.exists(f"{path}.index")):
            values[name] = files.resolved(path)
    versions = {
        "bertkit": __version__,
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
        "numpy": importlib.metadata.version("numpy"),
    }
    head = {"format_version": FORMAT_VERSION, "model": kind}
    head |= {"chosen": options.chosen} if options.chosen else {}
    return {**head, **facts, "options": values, "working_folder": os.getcwd(), "versions": versions}


def read(folder: str) -> RunInfo:
    """The folder's latest run, which a rerun continues. Empty if the folder holds no run."""
    info = of_model(folder)
    if UNFINISHED in info:
        return migrations.run_info(info[UNFINISHED] | {"files": info["files"]})
    return info


def of_model(folder: str) -> RunInfo:
    """All of run.json. It describes the run that wrote model/, if there is one."""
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
    """The run.json of the run that wrote a folder or a checkpoint in it, if one did."""
    inner = r"/+(model|checkpoints(/best)?(/model\.ckpt-[^/]*)?)/*$"
    reader = of_model if checkpoint.rstrip("/").endswith("/model") else read
    try:
        return reader(re.sub(inner, "", checkpoint)) or read(checkpoint)
    except ValueError:  # the checkpoint is usable all the same
        return {}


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


def require_same_run(folder: str, stored: RunInfo, wanted: RunInfo, options: RunOptions) -> None:
    differences, fix = _differences(stored, wanted, options), ""
    if not differences and stored["data_checksum"] != wanted["data_checksum"]:
        before = stored["options"]
        source = ", ".join(flag(name, before[name]) for name in DATA_OPTIONS if before.get(name))
        differences = [f"its training data ({source or 'the default'}) differed from these"]
        fix = migrations.why_examples_differ(folder, stored)
    lengths = tuple(f"{flag(name)} " for name in (*LENGTHS, "train_minutes"))
    if any(difference.startswith(lengths) for difference in differences):
        fix = f"To train it for longer, give {flag('resume_from', folder)} in place of its start. "
    if differences:
        raise UsageError(
            f"{folder} holds another run: {'; '.join(differences)}. {fix}Choose another "
            f"{flag('output_dir')}, or add {flag('overwrite')} to discard that run."
        )


def _differences(stored: RunInfo, wanted: RunInfo, options: RunOptions) -> list[str]:
    if stored["model"] != wanted["model"]:
        return [f"it is of a {stored['model']}"]
    before, now = stored["options"], wanted["options"]
    if before["do_train"] != now["do_train"]:
        return [
            f"it trained a model (to use that, leave out {flag('init_checkpoint')})"
            if before["do_train"]
            else "it exported a model"
        ]

    def has_changed(fact: str) -> bool:
        return None not in (stored.get(fact), wanted.get(fact)) and stored[fact] != wanted[fact]

    fixed = [name for name, about in options.about().items() if not about.free]
    fixed = fixed if options.do_train else ["init_checkpoint"]
    if stored.get("data_checksum") == wanted["data_checksum"]:  # it only names what was found
        fixed = [name for name in fixed if not name.endswith("_column") or before.get(name)]
    if stored.get("start_checksum") and not has_changed("start_checksum"):
        fixed.remove("init_checkpoint")  # it has moved, or is now named with its revision
    # An option that the stored run did not know had its default.
    before = {name: field.default for name, field in options.__dataclass_fields__.items()} | before
    found = [
        f"{flag(name)} was {before[name]} and is now {now[name]}"
        for name in fixed
        if before[name] != now[name]
    ]
    if not found and options.do_train and has_changed("start_checksum"):
        name = next((name for name in PATH_OPTIONS if now[name]), "input_file")
        revision = f" (it was at @{stored['revision']})" if stored.get("revision") else ""
        found.append(f"{flag(name, now[name])} now gives another model to start from{revision}")
    if not found and options.do_train and options.keep_best and has_changed("dev_checksum"):
        found.append(
            f"{flag('keep_best')} chose its weights by another dev set than this "
            f"{flag('eval_file')}"
        )
    return found


def as_begun(options: Given, kind: str, own: RunInfo) -> Given:
    """A default that bertkit chose for this run stands, whatever it would choose today."""
    if own.get("model") != kind or not own["options"]["do_train"]:
        return options
    names = [name for name, about in options.about().items() if about.kept]
    options = options.filled({n: own["options"][n] for n in names if n in own["options"]})
    chosen = {n: why for n, why in own.get("chosen", {}).items() if not options.is_given(n)}
    values = {name: own["options"][name] for name in chosen}
    return options.but(**values, chosen=chosen, given=options.given | {*chosen})


def inherit(options: Given, kind: str, own: RunInfo) -> Given:
    """Gives the options that were left out their values in the run of --resume_from.

    A rerun takes them from its `own` run.json, so that it goes on as it began.
    """
    assert options.resume_from
    earlier = near(options.resume_from)
    if earlier.get("model") != kind:
        if not options.is_given("learning_rate"):
            log.warning(
                f"{options.resume_from} does not say how it was trained, so the learning rate and "
                "its schedule are the defaults. Give those of that run."
            )
        return options
    before = dict(earlier["options"])
    if before.get("holdout_seed", 0) is None and options.is_given("seed"):
        before["holdout_seed"] = before["seed"]  # or its training rows would be held out now
    is_rerun = (
        own.get("model") == kind and own["options"].get("resume_from") and not options.overwrite
    )
    source = dict(own["options"] if is_rerun else before)
    for name in (
        *DATA_OPTIONS,
        "eval_file",
        "label_names_file",
        "unlabelled_file",
    ):  # which may be relative to another working folder
        if (paths := source.get(name)) and not files.is_remote(paths) and IN_MEMORY not in paths:
            base = (own if is_rerun else earlier).get("working_folder", "")
            source[name] = ",".join(os.path.join(base, path) for path in paths.split(","))
    names = [
        name
        for name, about in options.about().items()
        if name in before and (not about.free or name in BY_DEV_SET)
        if name not in NOT_INHERITED | DATA_GROUP
        if name != ("precision" if options.tpu else None)  # a TPU has its own
    ]
    has_data = any(getattr(options, name, None) for name in (*DATA_OPTIONS, "task_name"))
    for path in () if has_data else filter(None, map(source.get, DATA_OPTIONS)):
        if not files.glob(f"{path.split(',')[0]}*") and not files.gfile.exists(path):
            raise UsageError(
                f"The training data of {options.resume_from} is no longer where it was. Give it "
                "again."
            )
    taken = [*names, *(() if has_data else sorted(DATA_GROUP))]
    for name in (n for n in taken if IN_MEMORY in str(source.get(n)) and not options.is_given(n)):
        raise UsageError(
            f"{flag(name)} of {options.resume_from} was rows in memory. Give it again."
        )
    outdated = {name for name, causes in FOLLOWS.items() if options.given & causes}
    outdated |= set() if options.needs_dev else {*BY_DEV_SET}
    options = options.filled({n: source[n] for n in taken if n in source and n not in outdated})
    if before.get("unlabelled_file") and not getattr(options, "unlabelled_file", None):
        log.warning(
            f"Other training data is named, so that run's {flag('unlabelled_file')} is left out. "
            "Give it again to keep it."
        )
    changed = [
        f"{flag(name)} was {before[name]} and is now {getattr(options, name)}"
        for name in names
        if before[name] != getattr(options, name)
    ]
    log.info(
        f"Options that are left out are those of {options.resume_from}."
        + (f" These differ: {'; '.join(changed)}." if changed else "")
    )
    return options
