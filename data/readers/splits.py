"""Finding the file of a split: in a folder that the user names, or among the public data sets."""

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
    """Each split has patterns, in order of preference, and the first is its usual name.

    A pattern may start with folders. Its last part is a regular expression, in any case.
    """

    patterns: Mapping[str, Sequence[str]]
    download: str | None = None  # their folder under $BERTKIT_DATA
    advice: str = ""  # for a user who has no data
    has_forms: bool = False  # train.conll and train.json are one split, and either will do
    has_classes: bool = False  # with no splits in it, the folder's own folders are classes


NAMES = {"train": "train", "dev": "(dev|val|valid|validation)", "test": "test"}
HUB_NAMES = {"train": "(train|training)", "dev": NAMES["dev"], "test": "(test|testing)"}
TABLES = Places({s: [rf"{s}.csv|{name}\.\w+(\.gz|\.zst)?"] for s, name in NAMES.items()})
CLASSES = TABLES._replace(has_classes=True)
SEARCH = Places({s: [*own, f"qrels/{own[0]}"] for s, own in TABLES.patterns.items()})  # or BEIR's


def _usual_name(places: Places, split: str) -> str:
    return places.patterns[split][0].partition("|")[0]


def locate(places: Places, split: str, data_dir: str | None) -> str | None:
    if not data_dir:
        name = _usual_name(places, split)
        return downloads.fetch(f"{places.download}/{name}") if places.download else None
    if not files.gfile.isdir(data_dir):
        raise DataError(f"{data_dir} is not a folder. Check {flag('data_dir')}.")
    in_place = tables_named(NAMES[split], data_dir) if split in NAMES else []
    if sharded := [path for path in in_place if is_columnar(path) and shards.is_pattern(path)]:
        return _only(sharded, split)
    for pattern in places.patterns[split]:
        *inner, last = pattern.split("/")
        folder = os.path.join(data_dir, *inner)
        found = [n for n in files.list_names(folder) if re.fullmatch(rf"(?i)(?!\.)(?:{last})", n)]
        found = [name for name in found if files.is_file(os.path.join(folder, name))]
        if (
            places.has_forms
            and found[1:]
            and len({os.path.splitext(files.plain_name(n))[0] for n in found}) == 1
        ):
            chosen, *others = sorted(
                found, key=lambda name: (is_json(name), not name.endswith(".conll"), name)
            )
            if all(map(is_json, others)):
                log.info(
                    f"{' and '.join(found)} are taken for one {split} set, and {chosen} is read. "
                    f"To read another, give {flag(FLAGS[split])}."
                )
                found = [chosen]
        found = [*dict.fromkeys(map(shards.pattern_of, found))]
        if len(found) > 1:
            raise DataError(
                f"In {folder}, {' and '.join(found[:10])} could each be the {split} set. Name it "
                f"with {flag(FLAGS[split.split()[0]])}."
            )
        if found:
            return os.path.join(folder, found[0])
    if found := _of_hub(split, data_dir):
        return _only(found, split)
    if split == "train" and (whole := shards.of_folder(data_dir)):
        stem = _stem(os.path.basename(whole))
        return None if re.fullmatch(_with_word("|".join(HUB_NAMES.values())), stem) else whole
    if not places.has_classes:
        return None
    folders = _folders(data_dir)
    if own := [name for name in folders if re.fullmatch(NAMES.get(split, ""), name.lower())]:
        return os.path.join(data_dir, own[0])  # which has a folder for each class
    has_splits = any(re.fullmatch("|".join(NAMES.values()), name.lower()) for name in folders)
    return data_dir if split == "train" and len(folders) > 1 and not has_splits else None


def _stem(name: str) -> str:
    """train-*-of-00002*.parquet → train"""
    return re.sub(rf"(-?\*.*|{shards.ENDING})$", "", name).lower()


def tables_named(name: str, folder: str) -> list[str]:
    """The tables in a folder whose name matches a regular expression: files, shards or folders."""
    found = [
        os.path.join(folder, table)
        for table in shards.tables_in(folder)
        if re.fullmatch(name, _stem(table))
    ]
    for inner in files.list_names(folder):
        if re.fullmatch(name, _stem(inner)) and not inner.startswith("."):
            found += _tables_of(os.path.join(folder, inner))
    return found


def _tables_of(folder: str) -> list[str]:
    """In a folder that is named for its table, Parquet files may have any name."""
    if whole := shards.of_folder(folder):
        return [whole]
    names = shards.tables_in(folder)
    if any(name.endswith(".parquet") for name in names):
        return [os.path.join(folder, "*.parquet")]
    return [] if _folders(folder) else [os.path.join(folder, name) for name in names]


def _of_hub(split: str, data_dir: str) -> list[str]:
    """The split's tables in the layouts of Hugging Face's hub, by the best name that any has.

    They are in the folder itself, in its data/, or as Parquet in the folder of a configuration.
    """
    if split not in NAMES:
        return []
    near = [data_dir, os.path.join(data_dir, "data")]
    far = [os.path.join(data_dir, name) for name in _folders(data_dir) if name != "data"]
    if any(tables_named(HUB_NAMES["train"], folder) for folder in near):
        far = []

    def find(name: str, folders: list[str], columnar_only: bool) -> list[str]:
        found = [table for folder in folders for table in tables_named(name, folder)]
        return [table for table in found if is_columnar(table) or not columnar_only]

    def named(name: str) -> list[str]:
        return find(name, near, False) or find(name, far, True)

    name = HUB_NAMES[split]
    # MNLI's main sets are its matched ones.
    if found := named(name) or named(f"{name}_matched"):
        return found
    # The hub takes "eval" for a test set. With no other dev set, it is wanted as that.
    takes_eval = split == "dev" or (split == "test" and named(f"{NAMES['dev']}(_matched)?"))
    if takes_eval and (found := named("eval|evaluation")):
        return found
    # A text file such as test_results.tsv is seldom a split, so this is only for Parquet and Arrow.
    others = "|".join(words for other, words in HUB_NAMES.items() if other != split)
    return find(f"(?!{_with_word(others)}$){_with_word(name)}", near + far, True)


def _with_word(words: str) -> str:
    """A regular expression for the names that have one of these words."""
    return rf"(.*[-._ ])?({words})([-._ \d].*)?"


def _only(found: list[str], split: str) -> str:
    if len(found) > 1:
        raise DataError(
            f"{' and '.join(sorted(found)[:10])} could each be the {split} set. Name the folder of "
            f"one as {flag('data_dir')}, or the files as {flag(FLAGS[split])}."
        )
    return found[0]


def _folders(folder: str) -> list[str]:
    names = (name for name in files.list_names(folder) if not name.startswith("."))
    return [name for name in names if files.gfile.isdir(os.path.join(folder, name))]


def require(places: Places, split: str, data_dir: str | None) -> str:
    if path := locate(places, split, data_dir):
        return path
    option = FLAGS[split.split()[0]]
    if data_dir:
        raise DataError(
            f"{os.path.join(data_dir, _usual_name(places, split))} does not exist, and no other "
            f"file there is the {split} set. Name it with {flag(option)}."
        )
    otherwise = (
        f", or leave out {flag('do_eval')} and give {flag('do_train')}" if split == "dev" else ""
    )
    if places.advice:
        raise DataError(
            f"Name the data, with {flag('data_dir')} or with {flag('train_file')} and "
            f"{flag('eval_file')}. {places.advice}"
        )
    raise DataError(f"There is no {split} set. Give {flag(option)}{otherwise}.")
