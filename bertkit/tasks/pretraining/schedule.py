"""Resolves the schedule of pre-training: the order of records, the steps and the learning rate.

For --train_minutes, a few steps of a spare model measure this machine's speed. The choices are
stored, so a rerun measures nothing.
"""

import bisect
import dataclasses
import logging
import math
import os
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...data.io import files
from ...display.reporting import duration, log, progress, set_level
from ...errors import UsageError, flag, is_out_of_memory
from ...modeling import BertConfig
from ...modeling.checkpoints.sources import step_order
from ...modeling.config import PRESETS
from ...options import PretrainingOptions, auto
from ...options.choices import Choice, Choices, Rule, When
from ...options.resolve import for_timing
from ...storage.output import Output
from ...storage.output_folder import OutputFolder
from ...training import Job, Plan, Records, Schedule, Setup
from ...training.estimating import Estimator
from ...training.start import open_start
from ...training.trained_weights import Loss
from . import rules
from .data import Data

TOKENS_A_WEIGHT = 20  # the best use of a fixed compute budget (Hoffmann et al. 2022)
USEFUL_PASSES = 16  # after about this many, a text teaches little more (Muennighoff et al. 2023)
TRIAL_STEPS = 100_000  # only a few are made. Among this many, the start-up time does not count.


class Speed(NamedTuple):
    """The seconds of a step, with its share of the saves, and the seconds of an evaluation."""

    step: float
    score: float


def resolve(plan: Plan[PretrainingOptions], data: Data, loss: Loss) -> Data:
    if not (train := data.train) or not data.options.do_train:
        return data
    is_remote = any(files.is_remote(file.path) for file in train.files)
    is_large_and_remote = is_remote and not Records(train.files, train.shapes).fit_a_window
    begun = plan.begun.options if plan.begun else None
    data = _with(
        data,
        partial(rules.record_order, begun_options=begun, is_large_and_remote=is_large_and_remote),
    )
    if data.options.train_minutes and "num_train_steps" not in data.options.chosen:
        data = _fit_to_minutes(data, loss)
    return _with(data, rate_rule(data.setup))


def rate_rule(setup: Setup[PretrainingOptions]) -> Rule[PretrainingOptions]:
    config, is_new = setup.start.config, not setup.checkpoint
    return lambda options: auto.pretraining_schedule(config.hidden_size, config.family, is_new)


def _with(data: Data, rule: Rule[PretrainingOptions]) -> Data:
    return dataclasses.replace(data, setup=data.setup.with_schedule([rule]))


def _fit_to_minutes(data: Data, loss: Loss) -> Data:
    """Chooses the number of steps, and the model's size if that was left out."""
    options, checkpoint = data.options, data.setup.checkpoint
    log.info("Timing a few steps, to see how many this machine makes.")
    speed = _measure(data, loss)
    if not (options.model_size or options.bert_config_file or checkpoint):
        data, speed = _best_size(data, speed, loss)
    steps = _steps(data, speed)
    if not steps:
        raise UsageError(
            f"{flag('train_minutes', options.train_minutes)} is too short: a step takes "
            f"{duration(speed.step)}, and a score {duration(speed.score)}. Give more minutes, or "
            f"lower {flag('max_eval_steps')}."
        )
    resumed = checkpoint.tf1_prefix if options.resume_from and checkpoint else None
    done = step_order(resumed)[-1] if resumed else 0
    return _with(data, partial(measured_steps, steps=steps, seconds=speed.step, done=done))


def measured_steps(options: PretrainingOptions, steps: int, seconds: float, done: int) -> Choices:
    """`done` are the steps of the run of --resume_from."""
    reason = f"since a step takes {duration(seconds)} here"
    if options.resume_from:
        return {
            "num_train_steps": Choice(
                done + steps, f"with the {done:,} done, and {reason}", When.ANY_RECIPE
            )
        }
    return {
        "num_train_steps": Choice(steps, reason, When.ANY_RECIPE),
        "num_warmup_steps": Choice(
            min(steps // 10, 10_000), "at most a tenth of them", When.ANY_RECIPE
        ),
    }


def _steps(data: Data, speed: Speed) -> int:
    """Returns the most steps that fit, with the evaluations before, between and after them."""
    options = data.options

    def seconds(steps: int) -> float:
        epoch = sum(data.sizes()) / options.train_batch_size
        period = options.eval_steps or data.score_steps(steps) or epoch
        scores = math.ceil(steps / period) + 1 + options.keep_best
        return steps * speed.step + scores * speed.score

    budget = 60 * (options.train_minutes or 0)
    candidates = range(1, int(budget / speed.step) + 1)
    return bisect.bisect(candidates, budget, key=seconds)


def _best_size(data: Data, speed: Speed, loss: Loss) -> tuple[Data, Speed]:
    """Chooses the largest size for whose layers both the time and the text give enough tokens."""
    options = data.options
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
        if tokens(speed) < needed:  # and a larger model is no faster
            break
        try:
            larger_speed = _measure(resized := _resized(data, size), loss)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            reason = f"since a batch of {size} does not fit in memory"
            break
        if tokens(larger_speed) < needed:
            break
        data, speed, best, reason = resized, larger_speed, size, "the largest"
    return _with(data, lambda options: {"model_size": Choice(best, reason, When.ANY_RECIPE)}), speed


def _resized(data: Data, size: str) -> Data:
    start = data.setup.start
    config = open_start(data.options, None, size=size, of_records=start.vocabulary).config
    return data.with_config(dataclasses.replace(config, left_to_right=start.config.left_to_right))


def _measure(data: Data, loss: Loss) -> Speed:
    config, devices = data.setup.start.config, data.setup.devices
    label = f"Timing {config.num_hidden_layers} layers, {config.hidden_size} wide"
    with progress(label, 0, "batch", disable=not devices.is_chief) as bar:
        return _time_a_spare_model(
            data, loss, Estimator(data.options.output_dir, devices, bar.update)
        )


def _time_a_spare_model(data: Data, loss: Loss, estimator: Estimator) -> Speed:
    options, devices, output = data.options, data.setup.devices, Output()
    if options.output_dir:  # saving checkpoints takes time too
        place = os.path.join(estimator.place_for(options.output_dir), "trial")
        output = OutputFolder(place, devices.is_chief, devices.here)
    setup = dataclasses.replace(
        data.setup, options=for_timing(options), output=output, pacer=estimator
    )
    examples = data.examples()

    def seconds(work: Callable[[], object]) -> float:
        began = estimator.clock()
        work()
        return devices.mean(estimator.clock() - began)

    level = set_level(logging.ERROR)
    try:
        built = setup.build(examples, next_sentence=options.next_sentence)
        job = Job(
            examples, loss, Schedule(1e-9, TRIAL_STEPS, 0), uses_muon=options.optimizer == "muon"
        )
        step = seconds(lambda: built.train(job)) / TRIAL_STEPS
        score = data.scorer(built)
        scores = [seconds(score) for _ in range(2 if data.dev else 0)]
    finally:
        set_level(level)
        output.close()
    return Speed(step, min(scores, default=0))  # the first evaluation was also traced
