"""Finding the file of a split, either in --data_dir or among the public data sets."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..errors import DataError, flag
from ..io import downloads, files
from ..io.inputs import is_columnar
from . import shards
from .tables import is_json

log = logging.getLogger("bertkit")
FLAGS = {"train": "train_file", "dev": "eval_file", "test": "predict_file"}


class Places(NamedTuple):
    """Where a task looks for its splits.

    Each split has patterns in order of preference, and the first starts with its usual file name.
    A pattern may start with folders. Its last part is a case-insensitive regular expression.
    """

    patterns: Mapping[str, Sequence[str]]
    download: str | None = None  # the data set's folder under $BERTKIT_DATA
    advice: str = ""  # on how to get the data, if it cannot be downloaded
    allows_json_copies: bool = False  # train.conll and train.json are the same split
    allows_class_folders: bool = False  # a split may be a folder with one subfolder per class


NAMES = {"train": "train", "dev": "(dev|val|valid|validation)", "test": "test"}
HUB_NAMES = {"train": "(train|training)", "dev": NAMES["dev"], "test": "(test|testing)"}
TABLES = Places({s: [rf"{s}.csv|{name}\.\w+(\.gz|\.zst)?"] for s, name in NAMES.items()})
CLASSES = TABLES._replace(allows_class_folders=True)
SEARCH = Places({s: [table, f"qrels/{table}"] for s, (table,) in TABLES.patterns.items()})  # BEIR


def require(places: Places, split: str, data_dir: str | None) -> str:
    """Like `locate`, but raises if the split is missing."""
    if path := locate(places, split, data_dir):
        return path
    if data_dir:
        raise DataError(
            f"{os.path.join(data_dir, _usual_name(places, split))} does not exist, and no other "
            f"file in that folder is the {split} set. Name it with {_flag_for(split)}."
        )
    if places.advice:
        raise DataError(
            f"No data was given. Give {flag('data_dir')}, or {flag('train_file')} and "
            f"{flag('eval_file')}. {places.advice}"
        )
    fix = f"Give {_flag_for(split)}"
    if split == "dev":
        fix += f", or replace {flag('do_eval')} with {flag('do_train')}"
    raise DataError(f"There is no {split} set. {fix}.")


def locate(places: Places, split: str, data_dir: str | None) -> str | None:
    """Returns the split's path or shard pattern, or None. With no `data_dir`, it may download."""
    if not data_dir:
        if not places.download:
            return None
        return downloads.fetch(f"{places.download}/{_usual_name(places, split)}")
    if not files.gfile.isdir(data_dir):
        raise DataError(f"{data_dir} is not a folder. Check {flag('data_dir')}.")
    if split not in NAMES:  # an extra split of one task, such as MNLI's "dev mismatched"
        return _match_patterns(places, split, data_dir)

    path = (
        _only(_columnar_shards(split, data_dir), split)
        or _match_patterns(places, split, data_dir)
        or _only(_hub_tables(split, data_dir), split)
    )
    if path:
        return path
    if split == "train" and (pattern := shards.pattern_of_folder(data_dir)):
        # The folder is one sharded table. It is the training set, unless it is another split.
        any_split = _containing_word("|".join(HUB_NAMES.values()))
        return None if re.fullmatch(any_split, _stem(os.path.basename(pattern))) else pattern
    return _class_folders(split, data_dir) if places.allows_class_folders else None


def _usual_name(places: Places, split: str) -> str:
    return places.patterns[split][0].partition("|")[0]


def _flag_for(split: str) -> str:
    return flag(FLAGS[split.split()[0]])


def _only(paths: list[str], split: str) -> str | None:
    """Returns the only path, or None if there is none. Raises if there are several."""
    if len(paths) > 1:
        raise DataError(
            f"{' and '.join(sorted(paths)[:10])} could each be the {split} set. Give the folder "
            f"of one as {flag('data_dir')}, or its files as {_flag_for(split)}."
        )
    return paths[0] if paths else None


def _columnar_shards(split: str, data_dir: str) -> list[str]:
    paths = tables_named(NAMES[split], data_dir)
    return [path for path in paths if is_columnar(path) and shards.is_pattern(path)]


def _match_patterns(places: Places, split: str, data_dir: str) -> str | None:
    """Returns the table that matches the first of the task's patterns that matches any."""
    for pattern in places.patterns[split]:
        *subfolders, name_pattern = pattern.split("/")
        folder = os.path.join(data_dir, *subfolders)
        names = [
            name
            for name in files.list_names(folder)
            if re.fullmatch(rf"(?i)(?!\.)(?:{name_pattern})", name)
            and files.is_file(os.path.join(folder, name))
        ]
        if places.allows_json_copies:
            names = _without_json_copies(names, split)
        names = list(dict.fromkeys(map(shards.pattern_of, names)))
        if len(names) > 1:
            raise DataError(
                f"In {folder}, {' and '.join(names[:10])} could each be the {split} set. Name it "
                f"with {_flag_for(split)}."
            )
        if names:
            return os.path.join(folder, names[0])
    return None


def _without_json_copies(names: list[str], split: str) -> list[str]:
    """["train.conll", "train.json"] → ["train.conll"]"""
    stems = {os.path.splitext(files.plain_name(name))[0] for name in names}
    if len(names) < 2 or len(stems) > 1:
        return names
    chosen, *copies = sorted(names, key=is_json)
    if not all(map(is_json, copies)):
        return names
    log.info(
        f"{' and '.join(names)} are assumed to be the same {split} set, and {chosen} is read. To "
        f"read another, give {_flag_for(split)}."
    )
    return [chosen]


def _class_folders(split: str, data_dir: str) -> str | None:
    """Returns the split's folder, which has one subfolder per class."""
    folders = _subfolders(data_dir)
    for name in folders:
        if re.fullmatch(NAMES[split], name.lower()):
            return os.path.join(data_dir, name)
    has_splits = any(re.fullmatch("|".join(NAMES.values()), name.lower()) for name in folders)
    return data_dir if split == "train" and len(folders) > 1 and not has_splits else None


def _hub_tables(split: str, data_dir: str) -> list[str]:
    """Returns the split's tables in the layouts of the Hugging Face Hub.

    They may be in the folder itself, in its data/, or as Parquet in a configuration's folder.
    """
    main_folders = [data_dir, os.path.join(data_dir, "data")]
    config_folders = [os.path.join(data_dir, n) for n in _subfolders(data_dir) if n != "data"]
    if _tables_in_any(HUB_NAMES["train"], main_folders):
        config_folders = []

    def find(name: str) -> list[str]:
        return _tables_in_any(name, main_folders) or _columnar_tables(name, config_folders)

    name = HUB_NAMES[split]
    if paths := find(name) or find(f"{name}_matched"):  # MNLI's main splits are the matched ones
        return paths
    # The Hub treats "eval" as a test set. We use it as the dev set if there is no other.
    may_be_eval = split == "dev" or (split == "test" and find(f"{NAMES['dev']}(_matched)?"))
    if may_be_eval and (paths := find("eval|evaluation")):
        return paths
    # Accept a name such as imdb-train only for Parquet and Arrow: test_results.tsv is not a split.
    other_splits = "|".join(words for other, words in HUB_NAMES.items() if other != split)
    loose_name = f"(?!{_containing_word(other_splits)}$){_containing_word(name)}"
    return _columnar_tables(loose_name, main_folders + config_folders)


def _containing_word(words: str) -> str:
    """Returns a regular expression for the names that contain one of these words."""
    return rf"(.*[-._ ])?({words})([-._ \d].*)?"


def _tables_in_any(name: str, folders: list[str]) -> list[str]:
    return [path for folder in folders for path in tables_named(name, folder)]


def _columnar_tables(name: str, folders: list[str]) -> list[str]:
    return list(filter(is_columnar, _tables_in_any(name, folders)))


def tables_named(name: str, folder: str) -> list[str]:
    """Returns the files, shard patterns and table folders whose stem matches the regex `name`."""
    paths = [
        os.path.join(folder, table)
        for table in shards.tables_in(folder)
        if re.fullmatch(name, _stem(table))
    ]
    for entry in files.list_names(folder):
        if re.fullmatch(name, _stem(entry)) and not entry.startswith("."):
            paths += _tables_in_named_folder(os.path.join(folder, entry))
    return paths


def _tables_in_named_folder(folder: str) -> list[str]:
    """In a folder that is named after its table, the Parquet files may have any name."""
    if pattern := shards.pattern_of_folder(folder):
        return [pattern]
    names = shards.tables_in(folder)
    if any(name.endswith(".parquet") for name in names):
        return [os.path.join(folder, "*.parquet")]
    return [] if _subfolders(folder) else [os.path.join(folder, name) for name in names]


def _stem(name: str) -> str:
    """train-*-of-00002*.parquet → train"""
    return re.sub(rf"(-?\*.*|{shards.EXTENSION})$", "", name).lower()


def _subfolders(folder: str) -> list[str]:
    names = (name for name in files.list_names(folder) if not name.startswith("."))
    return [name for name in names if files.gfile.isdir(os.path.join(folder, name))]
