"""From a corpus of any size to pre-training records, in bounded memory.

1. The corpus is streamed into pieces of text, and held-out documents are set aside.
2. Each piece is tokenized.                                          (in parallel)
3. For each pass, the documents are dealt at random among shards.
4. Each shard becomes records. Its random Bs come from its own documents.   (in parallel)
5. The shards are moved into place, and the manifest is written.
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
from .holding_out import HELD_OUT, TRAIN
from .shards import Bundle, Recipe, Shard

log = logging.getLogger("bertkit")
PIECE_CHARACTERS = 2**22
# If all passes over the corpus fit in one shard, the records are identical to Google's.
SHARD_TOKENS = 2**23
# Up to this size, about 600 MB, the records are one file, like Google's.
MOST_SHARDS_IN_ONE_FILE = 8

# Calls a function on each item. The function writes files, and the last argument labels the
# progress.
Mapper = Callable[[Callable[[Any], None], Sequence[Any], str], None]

Counts = collections.Counter[str]


class WrittenShard(NamedTuple):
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
    """Raises if the records would overwrite an input, or anything other than earlier records."""
    given_names = _names(output_file)
    names = [*given_names, holdout_name(output_file)] if holds_out else given_names
    work = names[0] + manifest.UNFINISHED_SUFFIX
    for name in names:
        files.require_writable(name, inputs)
        files.require_writable(listing := name + manifest.SUFFIX, inputs)
        if not files.is_empty(listing) and b'"format_version"' not in files.read_start(listing, 99):
            raise DataError(f"{listing} is not bertkit's. Move it, or choose another output.")
        is_ours = files.is_file(listing) or files.gfile.isdir(work)
        _require_only_records(name, is_ours, is_given=name in given_names)
    if files.is_link(work) or files.is_file(work):
        raise DataError(f"{work} is not bertkit's. Move it, or choose another output.")


def _require_only_records(name: str, is_ours: bool, is_given: bool) -> None:
    """Records from another program may be overwritten only under a name that the user gave."""
    feature = b"input_ids" if is_ours else b"masked_lm_"  # bertkit's records may have no masks
    for path in [name, *_shards_named(name)]:
        if not files.is_empty(path) and not (
            (is_ours or is_given) and holds_records(path, feature)
        ):
            raise DataError(
                f"{path} is not from create_pretraining_data.py, and the records would overwrite "
                "it. Move it, or choose another output."
            )


def _shards_named(name: str) -> list[str]:
    folder, base = os.path.split(name)
    shard = re.compile(re.escape(base) + r"-\d{5,}-of-\d{5,}")
    return [os.path.join(folder, n) for n in files.list_names(folder or ".") if shard.fullmatch(n)]


def holds_records(path: str, feature: bytes = b"masked_lm_") -> bool:
    start = files.read_start(path, 2**22)
    return feature in start and not any(start[5:8])  # the high bytes of the first record's length


def work_folder(output_file: str) -> str:
    return output_file.split(",")[0].strip() + manifest.UNFINISHED_SUFFIX


def clear_unfinished(name: str) -> None:
    """Removes the work files that an interrupted job left for these records."""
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
    """Writes the records of one source.

    Returns the counts of `output_file` and, with a `holdout_fraction`, of its `holdout_name`.
    """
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
    """Writes the records, and returns the counts of each output and the passes over each source.

    Several sources need `weights`, which are their shares of the records.
    """
    work = work_folder(output_file)
    is_resuming = files.gfile.isdir(work)
    counts, held_out_counts = Counts(), Counts()
    try:
        train_pieces, held_out_pieces = _tokenize(sources, recipe, work, mapper)
        train_plan = _plan([*itertools.chain(*train_pieces)], recipe, counts, TRAIN)
        held_out_plan = []
        if holds_out:
            held_out_plan = _plan(held_out_pieces, recipe, held_out_counts, HELD_OUT)
    except DataError:
        if not is_resuming:
            _clear(work)
        raise

    # One call writes both sides, so that they share the workers. `_mix` plans its own shards.
    written = _write_shards(held_out_plan + ([] if weights else train_plan), recipe, mapper)
    held_out_shards, train_shards = written[: len(held_out_plan)], written[len(held_out_plan) :]
    passes: list[float] = [recipe.dupe_factor]
    if weights:
        mixed, passes = _mix(train_pieces, weights, recipe, mapper, counts)

    # Until the end, readers refuse the records: the work folder exists, and the manifest does not.
    _withdraw_outputs(output_file, holds_out)
    counts_by_output = {output_file: counts}
    if holds_out:
        counts_by_output[holdout_name(output_file)] = held_out_counts
        _publish(held_out_shards, [holdout_name(output_file)], recipe, held_out_counts)
    if weights:
        _publish_stream(mixed, _names(output_file), recipe)
    else:
        _publish(train_shards, _names(output_file), recipe, counts)
    _clear(work)
    return counts_by_output, passes


def _tokenize(
    sources: Sequence[holding_out.Sided], recipe: Recipe, work: str, mapper: Mapper
) -> tuple[list[list[str]], list[str]]:
    """Tokenizes the corpus. Returns each source's training pieces, and all held-out pieces."""
    pieces = [_split(source, recipe, work) for source in sources]
    distinct = dict.fromkeys(piece for sides in pieces for side in sides for piece in side)
    mapper(functools.partial(shards.tokenize_piece, recipe), list(distinct), "Tokenizing")
    held_out = [piece for sides in pieces for piece in sides[HELD_OUT]]
    return [sides[TRAIN] for sides in pieces], held_out


def _write_shards(plan: list[Shard], recipe: Recipe, mapper: Mapper) -> list[WrittenShard]:
    mapper(functools.partial(shards.write_shard, recipe), plan, "Writing records")
    results = (files.read_json(f"{shard.path}.json") for shard in plan)
    return [WrittenShard(RecordFile(**r["index"]), Counts(r["counts"])) for r in results]


def _mix(
    pieces: list[list[str]],
    weights: Sequence[float],
    recipe: Recipe,
    mapper: Mapper,
    counts: Counts,
) -> tuple[Iterator[bytes], list[float]]:
    """Returns the sources' records, interleaved, and the number of passes over each source.

    Every source gets at least `dupe_factor` passes. The records' counts are added to `counts`.
    """

    def write(source: int, passes: int, seed_offset: int) -> list[WrittenShard]:
        if not passes:
            return []
        varied = dataclasses.replace(recipe, dupe_factor=passes, seed=recipe.seed + seed_offset)
        return _write_shards(_plan(pieces[source], varied, Counts(), TRAIN), recipe, mapper)

    # One pass measures how many records a source gives. That pass is read last, and maybe in part.
    last_passes = [write(source, passes=1, seed_offset=1) for source in range(len(pieces))]
    sizes = [sum(shard.file.count for shard in last_pass) for last_pass in last_passes]
    per_pass = max(size * sum(weights) / w for size, w in zip(sizes, weights, strict=True))
    order, total = mixing.turns(weights), math.ceil(per_pass * recipe.dupe_factor)
    wanted = mixing.examples_per_source(order, total)
    streams = []
    for source, (size, count) in enumerate(zip(sizes, wanted, strict=True)):
        earlier_passes = max(math.ceil(count / size - 0.01) - 1, 0)
        written = write(source, earlier_passes, seed_offset=0) + last_passes[source]
        totals = sum((shard.counts for shard in written), Counts())
        counts.update({name: round(n * count / totals["records"]) for name, n in totals.items()})
        streams.append(_read(itertools.cycle(shard.file for shard in written)))
    turns = itertools.islice(itertools.cycle(order.tolist()), total)
    passes = [count / size for count, size in zip(wanted, sizes, strict=True)]
    return (next(streams[source]) for source in turns), passes


def _read(record_files: Iterable[RecordFile]) -> Iterator[bytes]:
    return itertools.chain.from_iterable(tfrecords.read(file.path) for file in record_files)


def _names(output_file: str) -> list[str]:
    return [name.strip() for name in output_file.split(",") if name.strip()]


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode("utf-8", "replace")).hexdigest()[:16]


def _split(documents: holding_out.Sided, recipe: Recipe, work: str) -> list[list[str]]:
    """Writes the documents to pieces of text, and returns the pieces' paths for each side.

    A piece's name is a hash of everything it depends on, so a piece that an earlier job left under
    that name can be reused.
    """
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
    for side in (TRAIN, HELD_OUT):
        if pending[side]:
            flush(side)
    return pieces


def _plan(pieces: list[str], recipe: Recipe, counts: Counts, side: int) -> list[Shard]:
    """Deals one side's documents among shards, and adds the pieces' counts to `counts`."""
    bundles: list[Bundle] = []
    for piece in pieces:
        piece_bundles, piece_counts = shards.read_bundles(piece)
        bundles += piece_bundles
        counts.update(piece_counts)
    if not bundles:
        raise _nothing_left(side)

    rng = random.Random(recipe.seed + side)
    deals: list[tuple[list[Bundle], int]] = []  # each shard's bundles and passes
    passes = SHARD_TOKENS // counts["tokens"]
    if passes >= 1:  # a shard holds the whole corpus, `passes` times
        deals = [(bundles, min(passes, left)) for left in range(recipe.dupe_factor, 0, -passes)]
    else:
        # A shard gets at least two bundles, so that it has another document for its random Bs.
        per_pass = max(1, min(math.ceil(counts["tokens"] / SHARD_TOKENS), len(bundles) // 2))
        for _ in range(recipe.dupe_factor):
            shuffled = rng.sample(bundles, len(bundles))
            deals += [(shuffled[first::per_pass], 1) for first in range(per_pass)]
    stem = os.path.join(os.path.dirname(pieces[0]), f"shard-{_digest(recipe, pieces)}")
    seeds = (recipe.seed + (2 * index + side << 64) for index in itertools.count())
    return [Shard(f"{stem}-{index}", *deal, next(seeds)) for index, deal in enumerate(deals)]


def _nothing_left(side: int) -> DataError:
    advice = (
        f"If a source only repeats another, remove it, and use {flag('input_weights')} to give the "
        "other more weight."
    )
    if side == HELD_OUT:
        return DataError(
            f"No document was held out. Increase {flag('holdout_fraction')}, or put blank lines "
            f"between documents. {advice}"
        )
    return DataError(
        f"No text is left to train on. Check the files and {flag('holdout_fraction')}. {advice}"
    )


def _withdraw_outputs(output_file: str, holds_out: bool) -> None:
    for name in _names(output_file):
        _withdraw(name)
    held_out = holdout_name(output_file)
    if holds_out:
        _withdraw(held_out)
    elif files.is_file(held_out + manifest.SUFFIX):
        log.warning(
            f"{held_out} is from an earlier job, and is kept. Its documents may be among the new "
            "records, so do not use it as held-out data."
        )


def _withdraw(name: str) -> None:
    """Removes the records that an earlier job wrote under this name, starting with the manifest."""
    try:
        earlier = manifest.Manifest.find(name)
    except DataError:
        return  # a damaged manifest does not say which files were written
    if not earlier:
        return
    files.remove(name + manifest.SUFFIX)
    for file in earlier.files:
        exists = files.is_file(file.path) and not files.is_link(file.path)
        if exists and files.gfile.stat(file.path).length == file.size:
            files.remove(file.path)


def _publish(written: list[WrittenShard], names: list[str], recipe: Recipe, counts: Counts) -> None:
    """Moves or merges the shards into the output files, and adds their counts to `counts`."""
    for shard in written:
        counts.update(shard.counts)
    shard_files = [shard.file for shard in written]
    if len(names) > 1 or 1 < len(written) <= MOST_SHARDS_IN_ONE_FILE:
        _publish_stream(_read(shard_files), names, recipe)
        return
    placed = []
    for index, file in enumerate(shard_files):
        number = f"-{index:05}-of-{len(written):05}" if len(written) > 1 else ""
        placed.append(dataclasses.replace(file, path=names[0] + number))
        files.remove(f"{file.path}.json")  # so that a job killed here writes this shard again
        files.gfile.rename(file.path, placed[-1].path, overwrite=True)
    _finish(names[0], placed, recipe)


def _publish_stream(records: Iterable[bytes], names: list[str], recipe: Recipe) -> None:
    """Writes the records to the files in round-robin order, as Google's script does."""
    for file in reversed(tfrecords.write_in_turn(names, records)):
        _finish(file.path, [file], recipe)


def _finish(name: str, placed: list[RecordFile], recipe: Recipe) -> None:
    lengths = recipe.max_seq_length, recipe.predictions
    manifest.Manifest(*lengths, recipe.vocabulary, placed).write(name)
