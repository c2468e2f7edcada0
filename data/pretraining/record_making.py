"""From a corpus of any size to pre-training records, in bounded memory.

1. The corpus is streamed into pieces of text, and held-out documents are set aside.
2. Each piece is tokenized.                                          (in parallel)
3. For each pass, the documents are dealt at random among shards.
4. Each shard becomes records; its random Bs come from its own documents.   (in parallel)
5. The shards are put in place, and the manifest is written.
"""

import collections
import dataclasses
import functools
import hashlib
import itertools
import json
import logging
import math
import os
import random
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..errors import DataError, flag
from ..io import files, tfrecords
from ..io.tfrecords import RecordFile
from ..readers.corpus import Document
from . import holding_out, manifest, mixing, shards
from .shards import Bundle, Recipe, Shard

log = logging.getLogger("bertkit")
PIECE_CHARACTERS = 2**22
SHARD_TOKENS = 2**23  # a corpus that fits in one, with all its passes, gets Google's very records
MOST_SHARDS_IN_ONE_FILE = 8  # up to here, about 600 MB, the records are one file, as Google's are

# Calls a function on each item, for the files that it writes. The last argument labels the work.
Mapper = Callable[[Callable[[Any], None], Sequence[Any], str], None]

Counts = collections.Counter[str]


class Made(NamedTuple):
    """A shard that has been written."""

    file: RecordFile
    counts: Counts


def one_by_one(function: Callable[[Any], None], items: Sequence[Any], label: str) -> None:
    for item in items:
        function(item)


def holdout_name(output_file: str) -> str:
    """records.tfrecord → records.holdout.tfrecord"""
    stem, extension = os.path.splitext(output_file.split(",")[0].strip())
    return f"{stem}.holdout{extension}"


def require_replaceable(output_file: str, holds_out: bool, inputs: Sequence[str]) -> None:
    """Fails if the records would take the place of an input, or of anything but earlier records."""
    names = [*_names(output_file), *([holdout_name(output_file)] if holds_out else [])]
    for name in names:
        files.require_writable(name, inputs)
        files.require_writable(listing := name + manifest.SUFFIX, inputs)
        if not files.is_empty(listing) and b'"format_version"' not in files.read_start(listing, 99):
            raise DataError(f"{listing} is not bertkit's. Move it, or choose another output.")
        # Only the names that the user gave may replace records that are not ours.
        is_ours = files.is_file(listing) or files.gfile.isdir(names[0] + manifest.UNFINISHED_SUFFIX)
        may_replace = is_ours or name in _names(output_file)
        feature = b"input_ids" if is_ours else b"masked_lm_"  # ours may have no masks
        for path in [name, *_shards_named(name)]:
            if not files.is_empty(path) and not (may_replace and holds_records(path, feature)):
                raise DataError(
                    f"{path} is not from create_pretraining_data.py, and the records would replace "
                    "it. Move it, or choose another output."
                )
    if files.is_link(work := names[0] + manifest.UNFINISHED_SUFFIX) or files.is_file(work):
        raise DataError(f"{work} is not bertkit's. Move it, or choose another output.")


def _shards_named(name: str) -> list[str]:
    folder, base = os.path.split(name)
    shard = re.compile(re.escape(base) + r"-\d{5,}-of-\d{5,}")
    return [os.path.join(folder, n) for n in files.list_names(folder or ".") if shard.fullmatch(n)]


def holds_records(path: str, feature: bytes = b"masked_lm_") -> bool:
    start = files.read_start(path, 2**22)
    return feature in start and not any(start[5:8])  # a record's length comes first


def work_folder(output_file: str) -> str:
    return output_file.split(",")[0].strip() + manifest.UNFINISHED_SUFFIX


def clear_unfinished(name: str) -> None:
    """Removes what a job that was stopped had made towards these records."""
    if files.gfile.isdir(work := name + manifest.UNFINISHED_SUFFIX) and not files.is_link(work):
        _clear(work)


def _clear(work: str) -> None:
    for name in files.list_names(work):
        if re.match(r"\.?(piece-\d-\d{6}-|shard-)[0-9a-f]{16}", name):
            files.remove(os.path.join(work, name))
    if not files.list_names(work):
        files.remove(work)


def make_records(
    documents: Iterable[Document],
    output_file: str,
    recipe: Recipe,
    holdout_fraction: float = 0.0,
    mapper: Mapper = one_by_one,
) -> dict[str, Counts]:
    """Returns the counts of `output_file` and, with a `holdout_fraction`, of its `holdout_name`."""
    sided = holding_out.evenly(documents, holdout_fraction, recipe.seed, holding_out.Seen())
    return write_records([sided], output_file, recipe, holdout_fraction > 0, mapper)[0]


def write_records(
    sources: Sequence[holding_out.Sided],
    output_file: str,
    recipe: Recipe,
    holds_out: bool,
    mapper: Mapper = one_by_one,
    weights: Sequence[float] = (),
) -> tuple[dict[str, Counts], list[float]]:
    """Several sources need `weights`, their shares of the records. Also gives their passes."""
    outputs = [output_file, *([holdout_name(output_file)] if holds_out else [])]
    work = work_folder(output_file)
    resuming = files.gfile.isdir(work)
    counts = [Counts() for _ in outputs]
    try:
        pieces = [_split(source, recipe, work) for source in sources]
        every = list(dict.fromkeys(piece for own in pieces for side in own for piece in side))
        mapper(functools.partial(shards.tokenize_piece, recipe), every, "Tokenizing")
        plans = [
            _plan([piece for own in pieces for piece in own[side]], recipe, counts[side], side)
            for side in range(len(outputs))
        ]
    except DataError:
        if not resuming:
            _clear(work)
        raise

    def write(plan: list[Shard]) -> list[Made]:
        mapper(functools.partial(shards.write_shard, recipe), plan, "Writing records")
        results = (files.read_json(f"{shard.path}.json") for shard in plan)
        return [Made(RecordFile(**r["index"]), Counts(r["counts"])) for r in results]

    held_out = plans[1] if holds_out else []
    made = write(held_out + ([] if weights else plans[0]))
    mixed = weights and _mix([own[0] for own in pieces], weights, recipe, write, counts[0])

    # Until the end, the folder of work and the lack of a manifest tell readers to keep out.
    for name in [*_names(output_file), *outputs[1:]]:
        _withdraw(name)
    if not holds_out and files.is_file(holdout_name(output_file) + manifest.SUFFIX):
        log.warning(
            f"{holdout_name(output_file)} is from an earlier job, and is kept. Its documents may "
            "be among these records: do not take it for held out."
        )
    for side, own in ((1, made[: len(held_out)]), (0, made[len(held_out) :])):
        for shard in own:
            counts[side].update(shard.counts)
        if own:
            _publish([shard.file for shard in own], _names(outputs[side]), recipe)
    if mixed:
        _publish_stream(mixed[0], _names(output_file), recipe)
    _clear(work)
    return dict(zip(outputs, counts, strict=True)), mixed[1] if mixed else [recipe.dupe_factor]


def _mix(
    pieces: list[list[str]],
    weights: Sequence[float],
    recipe: Recipe,
    write: Callable[[list[Shard]], list[Made]],
    counts: Counts,
) -> tuple[Iterator[bytes], list[float]]:
    """The sources' records in turns, and their passes. None gets fewer than `dupe_factor`."""

    def make(source: int, passes: int, seed: int) -> list[Made]:
        own = dataclasses.replace(recipe, dupe_factor=passes, seed=recipe.seed + seed)
        return write(_plan(pieces[source], own, Counts(), 0)) if passes else []

    # One pass shows how many records a source gives. It goes last, where a part of it may be left.
    order, lasts = mixing.turns(weights), [make(i, 1, 1) for i in range(len(pieces))]
    sizes = [sum(shard.file.count for shard in last) for last in lasts]
    total = max(size * sum(weights) / weight for size, weight in zip(sizes, weights, strict=True))
    wanted = mixing.taken(order, total := math.ceil(total * recipe.dupe_factor))
    streams = []
    for source, (size, count) in enumerate(zip(sizes, wanted, strict=True)):
        made = make(source, max(math.ceil(count / size - 0.01) - 1, 0), 0) + lasts[source]
        every = sum((shard.counts for shard in made), Counts())
        counts.update({name: round(n * count / every["records"]) for name, n in every.items()})
        streams.append(_read(itertools.cycle(shard.file for shard in made)))
    turns = itertools.islice(itertools.cycle(order.tolist()), total)
    passes = [count / size for count, size in zip(wanted, sizes, strict=True)]
    return (next(streams[source]) for source in turns), passes


def _read(made: Iterable[RecordFile]) -> Iterator[bytes]:
    return itertools.chain.from_iterable(tfrecords.read(file.path) for file in made)


def _names(output_file: str) -> list[str]:
    return [name.strip() for name in output_file.split(",") if name.strip()]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode("utf-8", "replace")).hexdigest()[:16]


def _split(documents: holding_out.Sided, recipe: Recipe, work: str) -> list[list[str]]:
    """The pieces for training, and those held out. A piece is named after all that it depends on,
    so whatever an earlier job left under that name can be used."""
    pieces: list[list[str]] = [[], []]
    pending: list[list[Document]] = [[], []]
    sizes = [0, 0]
    tokenizer = _digest(recipe.vocabulary)

    def flush(side: int) -> None:
        text = json.dumps(pending[side], ensure_ascii=False)
        path = os.path.join(work, f"piece-{side}-{len(pieces[side]):06}-{_digest(tokenizer, text)}")
        if not files.is_file(f"{path}.json"):
            files.write_text(f"{path}.text", text)
        pieces[side].append(path)
        pending[side], sizes[side] = [], 0

    for side, document in documents:
        pending[side].append(document)
        sizes[side] += sum(map(len, document))
        if sizes[side] >= PIECE_CHARACTERS:
            flush(side)
    for side in (0, 1):
        if pending[side]:
            flush(side)
    return pieces


def _plan(
    pieces: list[str], recipe: Recipe, counts: collections.Counter[str], side: int
) -> list[Shard]:
    bundles: list[Bundle] = []
    for piece in pieces:
        found, piece_counts = shards.read_bundles(piece)
        bundles += found
        counts.update(piece_counts)
    if not bundles:
        raise DataError(
            f"No document was held out. Raise {flag('holdout_fraction')}, or put blank lines "
            "between documents. Leave out a source that only repeats another: "
            f"{flag('input_weights')} gives that one more weight."
            if side
            else f"No text is left to train on. Check the files, and {flag('holdout_fraction')}. "
            f"Leave out a source that only repeats another, or give {flag('input_weights')}."
        )

    rng = random.Random(recipe.seed + side)
    deals: list[tuple[list[Bundle], int]] = []
    if (
        passes := SHARD_TOKENS // counts["tokens"]
    ) >= 1:  # a shard holds the corpus, maybe many times
        deals = [(bundles, min(passes, left)) for left in range(recipe.dupe_factor, 0, -passes)]
    else:
        # Two bundles at least, so that a shard has another document for its random Bs.
        hands = max(1, min(math.ceil(counts["tokens"] / SHARD_TOKENS), len(bundles) // 2))
        for _ in range(recipe.dupe_factor):
            deck = rng.sample(bundles, len(bundles))
            deals += [(deck[hand::hands], 1) for hand in range(hands)]
    stem = os.path.join(os.path.dirname(pieces[0]), f"shard-{_digest(recipe, pieces)}")
    seeds = (recipe.seed + (2 * index + side << 64) for index in itertools.count())
    return [Shard(f"{stem}-{index}", *deal, next(seeds)) for index, deal in enumerate(deals)]


def _withdraw(name: str) -> None:
    """Removes the records that an earlier job wrote under this name, the manifest first."""
    try:
        earlier = manifest.Manifest.find(name)
    except DataError:
        return  # a damaged manifest does not say what was written
    if earlier:
        files.remove(name + manifest.SUFFIX)
    for file in earlier.files if earlier else []:
        is_there = files.is_file(file.path) and not files.is_link(file.path)
        if is_there and files.gfile.stat(file.path).length == file.size:
            files.remove(file.path)


def _publish(made: list[RecordFile], names: list[str], recipe: Recipe) -> None:
    if len(names) > 1 or 1 < len(made) <= MOST_SHARDS_IN_ONE_FILE:
        _publish_stream(_read(made), names, recipe)
        return
    placed = []
    for index, file in enumerate(made):
        number = f"-{index:05}-of-{len(made):05}" if len(made) > 1 else ""
        placed.append(dataclasses.replace(file, path=names[0] + number))
        files.remove(f"{file.path}.json")  # so a job killed here makes this shard again
        files.gfile.rename(file.path, placed[-1].path, overwrite=True)
    _finish(names[0], placed, recipe)


def _publish_stream(records: Iterable[bytes], names: list[str], recipe: Recipe) -> None:
    """Several names take the records in turn, as in Google's script."""
    for file in reversed(tfrecords.write_in_turn(names, records)):
        _finish(file.path, [file], recipe)


def _finish(name: str, placed: list[RecordFile], recipe: Recipe) -> None:
    lengths = recipe.max_seq_length, recipe.predictions
    manifest.Manifest(*lengths, recipe.vocabulary, placed).write(name)
