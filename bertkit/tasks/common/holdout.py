"""A seeded tenth of the training file, which is the dev set of NER, SQuAD or SWAG if none is named.

A model stores the seed and a checksum of the rows. So they are found again when it is scored later,
and another file is refused.
"""

import dataclasses
import random
import zlib
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from ...data.readers import repeats, splits, stratifying
from ...display.reporting import log
from ...errors import UsageError, flag
from ...training import Plan

FEWEST_GROUPS = 10  # such as documents. With fewer, one of them is far more than a tenth.
CHECKSUM = "held_out_checksum"  # its name in a model's settings


class Rows(NamedTuple):
    """What a task says of the rows of its training file."""

    inputs: Sequence[Sequence[str]]  # each row's texts, by which its copies are known
    unit: str  # what is held out whole, in the plural
    groups: Sequence[Hashable] = ()  # each row's unit. By default, a row and its copies are one.
    labels: Sequence[Collection[str]] = ()  # each row's. Training keeps some rows of every label.


def paths(plan: Plan[Any], places: splits.Places) -> dict[str, str]:
    """`plan.paths`; but where rows will be held out, with the training file and no dev file."""
    if not (train := file_to_divide(plan.options, places)):
        return plan.paths(places)
    others = plan.but(eval_file=train).paths(places)
    return {"train": train} | {split: path for split, path in others.items() if split != "dev"}


def file_to_divide(options: Any, places: splits.Places) -> str | None:
    """The user's training file, if this run needs a dev set and has none."""
    named, folder = options.splits(), options.data_dir
    if "dev" not in named or named["dev"] or (folder and splits.locate(places, "dev", folder)):
        return None
    return options.train_file or (splits.locate(places, "train", folder) if folder else None)


def add_dev_set(
    plan: Plan[Any], found: Mapping[str, Any], describe: Callable[[Any], Rows]
) -> tuple[Plan[Any], dict[str, Any]]:
    """The splits that the run needs, and a plan whose settings remember any held-out rows."""
    options = plan.options
    if "dev" in found or not options.needs_dev:
        return plan, dict(found)
    whole, earlier = found["train"], plan.earlier_settings
    if earlier is not None and CHECKSUM not in earlier:
        cause = f"This model was trained with no rows held out, so {whole.path} cannot score it."
        return _without_dev_set(plan, cause), dict(found)

    rows = describe(whole)
    held = rows_to_hold(rows, seed_of(options, plan.settings))
    checksum = zlib.crc32(ascii([[*rows.inputs[row]] for row in held]).encode())
    if not options.do_train and checksum != plan.settings[CHECKSUM]:
        raise UsageError(
            f"{whole.path} is not the file that this model was trained on, so the rows that were "
            f"held out cannot be found in it. Give that file, or {flag('eval_file')}."
        )
    if options.resume_from and earlier and checksum != earlier[CHECKSUM]:
        cause = f"The rows that {options.resume_from} held out cannot be found in {whole.path}."
        return _without_dev_set(plan, cause), dict(found)
    kept = sorted({*range(len(whole))} - {*held})
    seen = {repeats.copy_digest(rows.inputs[row]) for row in kept}
    scored = [row for row in held if repeats.copy_digest(rows.inputs[row]) not in seen]
    if not scored:
        cause = f"{whole.path} has too few different {rows.unit} to hold some out."
        return _without_dev_set(plan, cause), dict(found)

    log.info(
        f"With no {flag('eval_file')}, a random tenth of the {rows.unit} of {whole.path} is held "
        f"out as the dev set: {len(held):,} of {len(whole):,} rows."
    )
    if copies := len(held) - len(scored):
        log.info(f"{copies:,} of those rows are copies of training rows, and are not scored.")
    divided = {**found, "train": whole.where(kept), "dev": whole.where(scored)}
    plan = dataclasses.replace(plan, settings={**plan.settings, CHECKSUM: checksum})
    return plan, {split: divided[split] for split in options.splits()}


def rows_to_hold(rows: Rows, seed: int) -> list[int]:
    """Whole groups, as near to a tenth of the rows as they allow. Empty if none can be spared."""
    units = stratifying.units_of(rows.groups or [*map(repeats.copy_digest, rows.inputs)])
    groups = random.Random(seed).sample(units, len(units))
    labels = rows.labels or [()] * len(rows.inputs)
    held = stratifying.HeldOut(labels)

    # A group goes if that brings the count nearer to the quota.
    for group in groups:
        if len(held.rows) + len(group) / 2 < stratifying.SHARE * len(labels):
            held.add(group)

    def can_be_scored(some: Collection[int]) -> bool:
        return any(labels[row] or not rows.labels for row in some)

    spare = filter(can_be_scored, sorted(groups, key=len))
    return sorted(held.rows) if can_be_scored(held.rows) or any(map(held.add, spare)) else []


def seed_of(options: Any, stored: Mapping[str, Any]) -> int:
    """A trained model's own, whatever --seed is now."""
    seeds = {**options.values(["seed", "holdout_seed"]), **stored}
    seed = seeds["seed"] if seeds["holdout_seed"] is None else seeds["holdout_seed"]
    if options.holdout_seed not in (None, seed):
        raise UsageError(
            f"This model's rows were held out by the seed {seed}, and it was trained on those that "
            f"{flag('holdout_seed', options.holdout_seed)} would choose. Leave the flag out."
        )
    return int(seed)


def _without_dev_set(plan: Plan[Any], cause: str) -> Plan[Any]:
    """A training goes ahead unscored, unless the user asked for something that needs a score."""
    options = plan.options
    if not options.do_train or "do_eval" in options.given or options.but(do_eval=False).needs_dev:
        alone = f", or {flag('do_train')} alone" if options.do_train else ""
        raise UsageError(f"{cause} Give {flag('eval_file')}{alone}.")
    log.warning(f"{cause} Nothing is scored. For scores, give {flag('eval_file')}.")
    return plan.but(do_eval=False)
