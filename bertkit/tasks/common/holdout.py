"""A seeded tenth of the training file, which is the dev set of NER, SQuAD or SWAG if none is named.

A model stores the seed and a checksum of the rows. So they are found again when it is scored later,
and another file is refused.
"""

import dataclasses
import random
import zlib
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ...data.readers import repeats, splits, stratifying
from ...display.reporting import log
from ...errors import UsageError, flag
from ...options import HoldoutOptions
from ...options.choices import facts
from ...training import Plan, TaskData

FEWEST_GROUPS = 10  # such as documents. With fewer, a single group is far more than a tenth.
CHECKSUM = "held_out_checksum"  # its name in a model's settings
OptionsT = TypeVar("OptionsT", bound=HoldoutOptions)


class Rows(NamedTuple):
    """How a task describes the rows of its training file."""

    inputs: Sequence[Sequence[str]]  # each row's texts, which identify its duplicates
    unit: str  # what is held out as a whole, in the plural
    groups: Sequence[Hashable] = ()  # each row's unit. By default, a row and its duplicates.
    labels: Sequence[Collection[str]] = ()  # of each row. Training keeps rows of every label.


def paths(plan: Plan[OptionsT], places: splits.Places) -> dict[str, str]:
    """Like `plan.paths`. If rows will be held out, it has the training file and no dev file."""
    if train := file_to_divide(plan.options, places):
        return {"train": train} | plan.paths(places, skip=["dev"])
    return plan.paths(places)


def file_to_divide(options: HoldoutOptions, places: splits.Places) -> str | None:
    """Returns the user's training file, if this run needs a dev set and has none."""
    named, folder = options.splits(), options.data_dir
    if "dev" not in named or named["dev"] or (folder and splits.locate(places, "dev", folder)):
        return None
    return options.train_file or (splits.locate(places, "train", folder) if folder else None)


def add_dev_set(
    plan: Plan[OptionsT], data: TaskData[Any, OptionsT], describe: Callable[[Any], Rows]
) -> TaskData[Any, OptionsT]:
    """Holds rows out of the training file, if the run needs a dev set and has none."""
    options = plan.options
    if "dev" in data.splits or not options.needs_dev:
        return data
    whole, earlier = data.splits["train"], plan.earlier_settings
    if earlier is not None and CHECKSUM not in earlier:
        cause = f"This model was trained with no rows held out, so {whole.path} cannot score it."
        return _without_dev_set(options, data, cause)

    rows = describe(whole)
    held_out = rows_to_hold(rows, seed_of(options, plan.settings))
    checksum = zlib.crc32(ascii([list(rows.inputs[row]) for row in held_out]).encode())
    if not options.do_train and checksum != plan.settings[CHECKSUM]:
        raise UsageError(
            f"{whole.path} is not the file that this model was trained on, so the rows that were "
            f"held out cannot be found in it. Give that file, or {flag('eval_file')}."
        )
    if options.resume_from and earlier and checksum != earlier[CHECKSUM]:
        cause = f"The rows that {options.resume_from} held out cannot be found in {whole.path}."
        return _without_dev_set(options, data, cause)
    trained, scored = _divide(rows, held_out)
    if not scored:
        cause = f"{whole.path} has too few different {rows.unit} to hold some out."
        return _without_dev_set(options, data, cause)

    log.info(
        f"With no {flag('eval_file')}, a random tenth of the {rows.unit} of {whole.path} is held "
        f"out as the dev set: {len(held_out):,} of {len(whole):,} rows."
    )
    if copies := len(held_out) - len(scored):
        log.info(f"{copies:,} of those rows are copies of training rows, and are not scored.")
    divided = {**data.splits, "train": whole.where(trained), "dev": whole.where(scored)}
    needed = {split: divided[split] for split in options.splits()}
    return TaskData(needed, data.facts, {**data.settings, CHECKSUM: checksum})


def _divide(rows: Rows, held_out: Sequence[int]) -> tuple[list[int], list[int]]:
    """Returns the rows to train on, and the held-out rows that duplicate none of them."""
    trained = sorted(set(range(len(rows.inputs))).difference(held_out))
    seen = {repeats.copy_digest(rows.inputs[row]) for row in trained}
    return trained, [row for row in held_out if repeats.copy_digest(rows.inputs[row]) not in seen]


def rows_to_hold(rows: Rows, seed: int) -> list[int]:
    """Returns whole groups that make about a tenth of the rows. Empty if none can be spared."""
    units = stratifying.units_of(rows.groups or [*map(repeats.copy_digest, rows.inputs)])
    groups = random.Random(seed).sample(units, len(units))
    labels = rows.labels or [()] * len(rows.inputs)
    held_out = stratifying.HeldOut(labels)

    # A group is held out if that brings the count closer to a tenth.
    for group in groups:
        if len(held_out.rows) + len(group) / 2 < stratifying.SHARE * len(labels):
            held_out.add(group)

    def can_be_scored(group: Collection[int]) -> bool:
        return any(labels[row] or not rows.labels for row in group)

    spare = filter(can_be_scored, sorted(groups, key=len))
    return (
        sorted(held_out.rows)
        if can_be_scored(held_out.rows) or any(map(held_out.add, spare))
        else []
    )


def seed_of(options: HoldoutOptions, stored: Mapping[str, Any]) -> int:
    """Returns the holdout seed. A trained model has its own `stored`, whatever --seed is now."""
    seeds = {**options.values(["seed", "holdout_seed"]), **stored}
    seed = seeds["seed"] if seeds["holdout_seed"] is None else seeds["holdout_seed"]
    if options.holdout_seed not in (None, seed):
        raise UsageError(
            f"This model's rows were held out by the seed {seed}, and it was trained on those that "
            f"{flag('holdout_seed', options.holdout_seed)} would choose. Leave the flag out."
        )
    return int(seed)


def _without_dev_set(
    options: OptionsT, data: TaskData[Any, OptionsT], cause: str
) -> TaskData[Any, OptionsT]:
    """A training goes ahead without scores, unless the user asked for something that needs them."""
    if (
        not options.do_train
        or "do_eval" in options.given
        or options.keep_best
        or options.eval_steps
    ):
        alone = f", or {flag('do_train')} alone" if options.do_train else ""
        raise UsageError(f"{cause} Give {flag('eval_file')}{alone}.")
    log.warning(f"{cause} Nothing is scored. For scores, give {flag('eval_file')}.")
    rules = [*data.facts.rules, lambda options: facts(do_eval=False)]
    return dataclasses.replace(data, facts=dataclasses.replace(data.facts, rules=rules))
