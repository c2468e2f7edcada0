"""--train_minutes: the steps that this machine makes in that time, and a size of model for them.

A dry run of a spare model measures the speed. The choices are stored, so a rerun measures nothing.
"""

import bisect
import dataclasses
import logging
import math
import os
from collections.abc import Callable
from typing import NamedTuple

import tensorflow as tf

from ...display.reporting import duration, log, set_level
from ...errors import UsageError, flag
from ...modeling import BertConfig
from ...modeling.checkpoints.sources import step_order
from ...modeling.config import PRESETS
from ...training import Job, Schedule, recipes
from ...training.dry_run import DryRun
from ...training.folder import OutputFolder
from ...training.recipes import Choice
from ...training.start import open_start
from ...training.steps import Loss
from .reading import Data

TOKENS_A_WEIGHT = 20  # the best use of a fixed budget (Hoffmann et al. 2022)
USEFUL_PASSES = 16  # after about so many, a text teaches little more (Muennighoff et al. 2023)
TRIAL_STEPS = 100_000  # of which a few are made. Beside so many, the start costs nothing.


class Speed(NamedTuple):
    """In seconds."""

    step: float  # with its share of the saves
    score: float


def fit(data: Data, loss: Loss) -> Data:
    """With the steps in its options, and the size of its model if that was left open."""
    options = data.setup.options
    if not options.train_minutes or "num_train_steps" in options.chosen:
        return data
    log.info("Timing a few steps, to see how many this machine makes.")
    speed = _measure(data, loss)
    if not (options.model_size or options.bert_config_file or data.setup.checkpoint):
        data, speed = _best_size(data, speed, loss)
    steps = _steps(data, speed)
    if not steps:
        raise UsageError(
            f"{flag('train_minutes', options.train_minutes)} is too short: a step takes "
            f"{duration(speed.step)}, and a score {duration(speed.score)}. Give more minutes, or "
            f"lower {flag('max_eval_steps')}."
        )
    reason = f"since a step takes {duration(speed.step)} here"
    choices = {"num_train_steps": Choice(steps, reason)}
    if not options.resume_from:
        choices["num_warmup_steps"] = Choice(min(steps // 10, 10_000), "at most a tenth of them")
    elif prefix := data.setup.checkpoint and data.setup.checkpoint.tf1_prefix:
        done = step_order(prefix)[-1]
        choices["num_train_steps"] = Choice(done + steps, f"with the {done:,} done, and {reason}")
    return data.having(recipes.choose(data.setup.options, choices))


def _steps(data: Data, speed: Speed) -> int:
    """The most that fit, with the scores before, between and after them."""
    options = data.setup.options

    def seconds(steps: int) -> float:
        epoch = sum(data.sizes()) / options.train_batch_size
        period = options.eval_steps or data.score_steps(steps) or epoch
        scores = math.ceil(steps / period) + 1 + options.keep_best
        return steps * speed.step + scores * speed.score

    budget = 60 * options.train_minutes
    candidates = range(1, int(budget / speed.step) + 1)
    return bisect.bisect(candidates, budget, key=seconds)


def _best_size(data: Data, speed: Speed, loss: Loss) -> tuple[Data, Speed]:
    """The largest for whose layers both the time and the text have enough tokens."""
    options = data.setup.options
    text = sum(data.sizes()) * options.max_seq_length

    def tokens(speed: Speed) -> int:
        return int(_steps(data, speed) * options.train_batch_size * options.max_seq_length)

    (best, *larger), reason = PRESETS, "the largest"
    for size in larger:
        config = BertConfig.from_preset(size)
        needed = TOKENS_A_WEIGHT * 12 * config.num_hidden_layers * config.hidden_size**2
        if USEFUL_PASSES * text < needed:
            reason = f"since {size} needs a text of {needed // USEFUL_PASSES:,} tokens"
            reason += f", and this has at most {text:,.0f}"
            break
        reason = f"since {size} needs {needed:,} tokens of training, which do not fit in the time"
        if tokens(speed) < needed:  # and it is no faster
            break
        try:
            own = _measure(resized := _resized(data, size), loss)
        except tf.errors.ResourceExhaustedError:
            reason = f"since a batch of {size} does not fit in memory"
            break
        if tokens(own) < needed:
            break
        data, speed, best, reason = resized, own, size, "the largest"
    return data.having(recipes.choose(options, {"model_size": Choice(best, reason)})), speed


def _resized(data: Data, size: str) -> Data:
    setup = data.setup
    start = open_start(setup.options, None, size=size, of_records=setup.start.vocabulary)
    config = dataclasses.replace(start.config, left_to_right=setup.start.config.left_to_right)
    return data._replace(setup=dataclasses.replace(setup, start=setup.start.with_config(config)))


def _measure(data: Data, loss: Loss) -> Speed:
    options, devices = data.setup.options, data.setup.devices
    trial = DryRun(options.output_dir, devices)
    place = os.path.join(trial.folder, "trial")
    folder = OutputFolder(place, devices, options.is_temporary, trial)
    plain = options.but(resume_from=None, keep_best=False, best_by=None, patience=None)
    setup = dataclasses.replace(data.setup, folder=folder, options=plain.but(overwrite=True))
    examples, uses_muon = data.examples(), options.optimizer == "muon"

    def seconds(work: Callable[[], object]) -> float:
        began = trial.clock()
        work()
        return devices.mean(trial.clock() - began)

    level = set_level(logging.ERROR)
    try:
        built = setup.build(examples, next_sentence=options.next_sentence)
        job = Job(examples, loss, Schedule(1e-9, TRIAL_STEPS, 0), uses_muon=uses_muon)
        step = seconds(lambda: built.train(job)) / TRIAL_STEPS
        score = data.scorer(built)
        scores = [seconds(score) for _ in range(2 if data.dev else 0)]
    finally:
        set_level(level)
        folder.close()
    return Speed(step, min(scores, default=0))  # the first score was traced too
