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


TABLES = Places(
    {
        "train": [r"train.csv|train\.\w+(\.gz|\.zst)?"],
        "dev": [r"dev.csv|(dev|val|valid|validation)\.\w+(\.gz|\.zst)?"],
        "test": [r"test.csv|test\.\w+(\.gz|\.zst)?"],
    }
)


def _usual_name(places: Places, split: str) -> str:
    return places.patterns[split][0].partition("|")[0]


def locate(places: Places, split: str, data_dir: str | None) -> str | None:
    if not data_dir:
        name = _usual_name(places, split)
        return downloads.fetch(f"{places.download}/{name}") if places.download else None
    if not files.gfile.isdir(data_dir):
        raise DataError(f"{data_dir} is not a folder. Check {flag('data_dir')}.")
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
    return None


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
