"""--resume_from: continuing another run's options, checkpoint and learning-rate schedule."""

import os
from collections.abc import Mapping
from typing import Any

from ..data.io import files
from ..data.io.inputs import IN_MEMORY
from ..display.reporting import log
from ..errors import UsageError, flag
from ..modeling.checkpoints.sources import step_order
from ..options import Inherit, RunOptions, inheritance
from ..options.choices import RunOptionsT
from ..storage import run_info
from ..storage.run_info import RunInfo
from .optimizer import Rewarming, Schedule


def inherit_options(options: RunOptionsT, kind: str) -> RunOptionsT:
    """Reads the run of --resume_from, and gives its values to the options that were left out."""
    assert options.resume_from
    resumed = run_info.near(options.resume_from)
    if resumed.get("model") != kind:
        if not options.is_given("learning_rate"):
            log.warning(
                f"{options.resume_from} does not say how it was trained, so the learning rate and "
                "its schedule are the defaults. Give those of that run."
            )
        return options

    before = inheritance.with_holdout_seed(resumed["options"], options)
    # A rerun takes the values from its own run.json, so that it continues as it began.
    source = _own_resumed_run(options, kind) or resumed | {"options": before}
    stored = _with_usable_paths(source, options)
    _require_inheritable(options, stored)
    options = inheritance.from_resumed_run(options, stored)
    _report_differences(options, before)
    return options


def _own_resumed_run(options: RunOptions, kind: str) -> RunInfo:
    """Returns the output folder's run, if this command is a rerun of it."""
    if not options.output_dir or options.overwrite:
        return {}
    info = run_info.read(options.output_dir)
    return info if info.get("model") == kind and info["options"].get("resume_from") else {}


def _with_usable_paths(info: RunInfo, options: RunOptions) -> dict[str, Any]:
    """Returns a run's options. Its data paths may be relative to another working folder."""
    stored, base = dict(info["options"]), info.get("working_folder", "")
    for name in options.names(path="training data") + options.names(path="other data"):
        paths = stored.get(name)
        if paths and not files.is_remote(paths) and IN_MEMORY not in paths:
            stored[name] = ",".join(os.path.join(base, path) for path in paths.split(","))
    return stored


def _require_inheritable(options: RunOptions, stored: Mapping[str, Any]) -> None:
    if options.names_training_data:
        return
    for path in filter(None, map(stored.get, options.names(path="training data"))):
        if not files.glob(f"{path.split(',')[0]}*") and not files.gfile.exists(path):
            raise UsageError(
                f"The training data of {options.resume_from} is no longer where it was. Give it "
                "again."
            )
    for name in options.names(inherit=Inherit.WITH_DATA):
        if IN_MEMORY in str(stored.get(name)) and not options.is_given(name):
            raise UsageError(
                f"{flag(name)} of {options.resume_from} was rows in memory. Give it again."
            )


def _report_differences(options: RunOptions, before: Mapping[str, Any]) -> None:
    if before.get("unlabelled_file") and not getattr(options, "unlabelled_file", None):
        log.warning(
            f"Other training data is named, so that run's {flag('unlabelled_file')} is left out. "
            "Give it again to keep it."
        )
    names = options.names(inherit=Inherit.ALWAYS) + options.names(inherit=Inherit.WITH_DEV_SET)
    changes = [
        f"{flag(name)} was {before[name]} and is now {value}"
        for name, value in options.values(names).items()
        if before.get(name, value) != value
    ]
    differences = f" These differ: {'; '.join(changes)}." if changes else ""
    log.info(f"Options that are left out are those of {options.resume_from}.{differences}")


def checkpoint_of(options: RunOptions) -> str:
    """Returns the newest checkpoint of --resume_from.

    To extend a run with a level schedule, it is the last one before the learning rate decayed.
    """
    assert options.resume_from
    saved = run_info.checkpoint_prefixes(os.path.join(options.resume_from, "checkpoints"))
    resumed = run_info.near(options.resume_from)
    before = resumed.get("options", {})
    is_longer = getattr(options, "train_minutes", None) or any(
        getattr(options, name, 0) > before.get(name, 0)
        for name in ("num_train_steps", "num_train_epochs")
    )
    if is_longer and options.learning_rate_schedule == "level":
        last_level_step = resumed.get("schedule", {}).get("level_until")
        saved = [prefix for prefix in saved if step_order(prefix)[-1] == last_level_step] or saved
    return saved[0] if saved else options.resume_from


def with_rewarming(
    schedule: Schedule, checkpoint: str, begun: Mapping[str, Any] | None
) -> Schedule:
    """Warms up again if the resumed `checkpoint` was trained at a lower learning rate.

    `begun` is the stored schedule of this run, if this is a rerun.
    """
    if begun is not None:
        return schedule._replace(rewarming=Rewarming(*begun.get("rewarming", ())))
    if not (fields := run_info.near(checkpoint).get("schedule")):
        return schedule
    earlier = Schedule(**fields | {"rewarming": Rewarming(*fields["rewarming"])})
    step = step_order(checkpoint)[-1]
    rate = max(float(earlier.rate(step)), 0.0)
    schedule = schedule.after(step, rate)
    if schedule.rewarming.steps:
        log.info(
            f"That run's learning rate had come to {rate:.2g}, so this one warms up again, for "
            f"{schedule.rewarming.steps:,} steps."
        )
    return schedule
