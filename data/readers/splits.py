"""Finding the file of a split: in a folder that the user names, or among the public data sets."""

import logging
import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..errors import DataError, flag
from ..io import downloads, files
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
    folders = _folders(data_dir)
    own = [name for name in folders if re.fullmatch(NAMES.get(split, ""), name.lower())]
    if shards := _shards(split, data_dir, ["", *own], own):
        return shards
    for pattern in places.patterns[split]:
        *inner, last = pattern.split("/")
        folder = os.path.join(data_dir, *inner)
        found = [n for n in files.list_names(folder) if re.fullmatch(rf"(?i)(?!\.)(?:{last})", n)]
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
        if len(found) > 1:
            raise DataError(
                f"In {folder}, {' and '.join(found[:10])} could each be the {split} set. Name it "
                f"with {flag(FLAGS[split.split()[0]])}."
            )
        if found:
            return os.path.join(folder, found[0])
    if (shards := _shards(split, data_dir, folders)) or not places.has_classes:
        return shards
    if own:  # which has a folder for each class
        return os.path.join(data_dir, own[0])
    has_splits = any(re.fullmatch("|".join(NAMES.values()), name.lower()) for name in folders)
    return data_dir if split == "train" and len(folders) > 1 and not has_splits else None


def _shards(
    split: str, data_dir: str, folders: Sequence[str], own: Sequence[str] = ()
) -> str | None:
    """A pattern for the split's Parquet files, as Hugging Face's hub lays them out.

    In the split's `own` folders, they may have any name.
    """
    found = set()
    for inner in folders if split in NAMES else ():
        for name in files.list_names(folder := os.path.join(data_dir, inner)):
            if shard := re.fullmatch(rf"({NAMES[split]})-\d+(?P<of>-of-\d+).*\.parquet", name):
                found.add(os.path.join(folder, f"{shard[1]}-*{shard['of']}*.parquet"))
            elif inner in own and name.endswith(".parquet"):
                found.add(os.path.join(folder, "*.parquet"))
    if len(found) > 1:
        raise DataError(
            f"{' and '.join(sorted(found)[:10])} could each be the {split} set. Name the folder of "
            f"one as {flag('data_dir')}, or the files as {flag(FLAGS[split])}."
        )
    return found.pop() if found else None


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
