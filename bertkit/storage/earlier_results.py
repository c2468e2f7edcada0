"""When other data is scored in a folder, its earlier results move to earlier/ and are not lost."""

import itertools
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from ..data.io import files
from ..data.io.inputs import Input
from .own_files import OwnFiles
from .run_info import RunInfo

EARLIER = "earlier"
# One file may be both the dev set and the test set, and then each has results of its own.
OF_DEV = re.compile(r"metrics\.json|eval_\w+\.\w+|errors\.tsv|class_scores\.tsv|confusions\.png")


class Origin(NamedTuple):
    """The input that a result comes from."""

    path: Input
    fingerprint: str  # of the rows, and also of the model if that is not the folder's


def moves(
    own_files: OwnFiles, stored: RunInfo, planned: Mapping[str, Origin | None]
) -> dict[str, dict[str, str]]:
    """For each planned result that would replace one from other data, returns the files to move
    first, each with its new path. The results of one input move together."""
    sources, fingerprints = stored.get("sources", {}), stored.get("fingerprints", {})

    def group_of(name: str) -> tuple[object, ...]:
        return sources.get(name), fingerprints.get(name), bool(OF_DEV.fullmatch(name))

    existing = [name for name in own_files.entries if "/" not in name and own_files.owns(name)]
    used_folders = set(files.list_names(own_files.path(EARLIER)))
    folder_of: dict[tuple[object, ...], str] = {}
    needed_moves = {}
    for name, origin in planned.items():
        if not origin or name not in existing or fingerprints.get(name) == origin.fingerprint:
            continue
        group = group_of(name)
        if group not in folder_of:
            folder_of[group] = _unused_name(sources.get(name, "results"), used_folders)
            used_folders.add(folder_of[group])
        members = (other for other in existing if group_of(other) == group)
        needed_moves[name] = {old: f"{EARLIER}/{folder_of[group]}/{old}" for old in members}
    return needed_moves


def _unused_name(source: str, used: set[str]) -> str:
    stem = os.path.splitext(os.path.basename(source))[0][:100]
    candidates = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(name for name in candidates if name not in used)
