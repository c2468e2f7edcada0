"""Results that came from other data. They move to earlier/, and the newest take their names."""

import itertools
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from ..data.io import files
from ..data.io.inputs import Input
from ..storage.own_files import OwnFiles
from .run_info import RunInfo

EARLIER = "earlier"
# One file may be both the dev set and the test set, and then each has results of its own.
OF_DEV = re.compile(r"metrics\.json|eval_\w+\.\w+|errors\.tsv|class_scores\.tsv|confusions\.png")


class Origin(NamedTuple):
    """What a result is made of."""

    path: Input
    fingerprint: str  # of the rows, and of the model if that is not the folder's own


def moves(
    own_files: OwnFiles, stored: RunInfo, planned: Mapping[str, Origin | None]
) -> dict[str, dict[str, str]]:
    """For each planned result that would replace another's: where that one's files are to go."""
    sources, fingerprints = stored.get("sources", {}), stored.get("fingerprints", {})

    def batch(name: str) -> tuple[object, ...]:
        return sources.get(name), fingerprints.get(name), bool(OF_DEV.fullmatch(name))

    there = [name for name in own_files.entries if "/" not in name and own_files.owns(name)]
    taken = {*files.list_names(own_files.path(EARLIER))}
    places: dict[tuple[object, ...], str] = {}
    found = {}
    for name, origin in planned.items():
        if not origin or name not in there or fingerprints.get(name) == origin.fingerprint:
            continue
        if batch(name) not in places:
            stem = os.path.splitext(os.path.basename(sources.get(name, "results")))[0][:100]
            names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
            places[batch(name)] = place = next(free for free in names if free not in taken)
            taken.add(place)
        found[name] = {
            own: f"{EARLIER}/{places[batch(name)]}/{own}"
            for own in there
            if batch(own) == batch(name)
        }
    return found
