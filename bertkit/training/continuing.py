"""The schedule that the options make of a script's, and going on from another run's."""

import os

from ..display.reporting import log
from ..errors import UsageError, flag
from ..modeling.checkpoints.sources import step_order
from ..options import RunOptions
from . import checkpoints, run_info
from .optimizer import Rewarming, Schedule


def require_possible(options: RunOptions) -> None:
    if options.final_learning_rate > options.learning_rate:
        raise UsageError(
            f"{flag('final_learning_rate')} is {options.final_learning_rate:g}, above the peak "
            f"{flag('learning_rate')} of {options.learning_rate:g}. Lower it."
        )
    if "decay_proportion" in options.given and options.learning_rate_schedule != "level":
        raise UsageError(
            f"{flag('decay_proportion')} needs {flag('learning_rate_schedule', 'level')}. Add that."
        )


def checkpoint_of(options: RunOptions) -> str:
    """The newest of --resume_from; or, to make a level run longer, the last before its decay."""
    assert options.resume_from
    saved = checkpoints.prefixes(os.path.join(options.resume_from, "checkpoints"))
    earlier = run_info.near(options.resume_from)
    before = earlier.get("options", {})
    is_longer = getattr(options, "train_minutes", None) or any(
        getattr(options, name, 0) > before.get(name, 0) for name in run_info.LENGTHS
    )
    if is_longer and options.learning_rate_schedule == "level":
        last = earlier.get("schedule", {}).get("level_until")
        saved = [prefix for prefix in saved if step_order(prefix)[-1] == last] or saved
    return saved[0] if saved else options.resume_from


def resolve(schedule: Schedule, options: RunOptions, other_run: str | None) -> Schedule:
    """`other_run` is the checkpoint that this run goes on from."""
    if options.learning_rate_schedule == "level":
        until = schedule.steps - round(schedule.steps * options.decay_proportion)
        schedule = schedule._replace(
            level_until=max(until, min(schedule.warmup_steps, schedule.steps))
        )
    schedule = schedule._replace(final=options.final_learning_rate or schedule.final)
    begun = {} if options.dry_run or not other_run else run_info.read(options.output_dir or "")
    if "schedule" in begun:  # it goes on as it began
        return schedule._replace(rewarming=Rewarming(*begun["schedule"].get("rewarming", ())))
    if other_run and (fields := run_info.near(other_run).get("schedule")):
        earlier = Schedule(**fields | {"rewarming": Rewarming(*fields["rewarming"])})
        step = step_order(other_run)[-1]
        rate = max(float(earlier.rate(step)), 0.0)
        if (schedule := schedule.after(step, rate)).rewarming.steps:
            log.info(
                f"That run's learning rate had come to {rate:.2g}, so this one warms up again, for "
                f"{schedule.rewarming.steps:,} steps."
            )
    return schedule
