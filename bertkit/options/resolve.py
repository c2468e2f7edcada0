"""From what the user asked for to the options that a run uses.

A run first takes what the devices and any stored run decide (`for_devices`, inheritance.py). Then
the data decides the rest, in two stages:

1. The start, in `Plan.open`: `start_model` chooses the recipe and the checkpoint, and
   `start_length` chooses the sequence length and all else that encoding needs.
2. The schedule, in `Setup.build`: the learning rate, the batch size, epochs and precision.

Each function is pure, and returns frozen options. The rules of --recipe=auto are in auto.py, and a
task with further rules has them in a rules.py of its own.
"""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

from ..errors import UsageError, flag
from . import auto
from .auto import Goal, TrainingFacts
from .choices import Choice, Choices, Rule, RunOptionsT, When, apply, apply_rules, facts
from .devices import DeviceOptions
from .fine_tuning import FineTuningOptions
from .running import RunOptions

DeviceOptionsT = TypeVar("DeviceOptionsT", bound=DeviceOptions)
Model = TypeVar("Model")
ScheduleRule = Callable[[RunOptionsT, TrainingFacts], Choices]


@dataclasses.dataclass(frozen=True)
class DataFacts(Generic[RunOptionsT]):
    """What a task has learned from reading its rows.

    Attributes:
        goal: what the starting model must be good at. Without it, the script's default is used.
        is_english: whether the training text is English.
        is_papers_data: whether the training set is one of the BERT paper's.
        rules: the task's further rules, which need no open model.
    """

    goal: Goal | None = None
    is_english: bool = True
    is_papers_data: bool = False
    rules: Sequence[Rule[RunOptionsT]] = ()


def for_devices(options: DeviceOptionsT, device_kind: str, backend: str) -> DeviceOptionsT:
    """Decides whether to compile with XLA, and whether to skip padding."""
    options = options.but(backend=backend)
    if device_kind == "TPU":
        options.require_fit_for_tpu()
        return options.but(tpu=options.tpu or "local", static_shapes=True, skip_padding=False)
    compiles = options.static_shapes
    if compiles is None:
        compiles = device_kind == "GPU" or backend == "jax"
    if not (options.deterministic and compiles and device_kind == "GPU"):
        return options.but(static_shapes=compiles)
    # Skipping padding scatters in each layer's gradient, which XLA then does one value at a time.
    if options.skip_padding and "skip_padding" in options.given:
        raise UsageError(
            f"With {flag('deterministic')}, XLA on a GPU is very slow at "
            f"{flag('skip_padding')}. Leave that out, or on TensorFlow add "
            f"{flag('static_shapes', False)}."
        )
    return options.but(static_shapes=True, skip_padding=False)


def with_output_dir(options: RunOptionsT, default: str) -> RunOptionsT:
    return options.but(output_dir=None if options.in_memory else options.output_dir or default)


def recipe_of(options: RunOptions, is_papers_data: bool = False) -> str | None:
    """Returns the recipe of a fine-tuning run. Pre-training has a rule of its own.

    A rerun, and a run that resumes one of bertkit's, has already taken the stored recipe.
    """
    if options.recipe or not isinstance(options, FineTuningOptions):
        return options.recipe
    if is_papers_data or options.is_papers_task:
        return "paper"
    return "paper" if options.is_given("learning_rate") or options.resume_from else "auto"


def may_choose_model(options: RunOptions) -> bool:
    """Whether the data will decide which checkpoint the run starts from."""
    is_named = any(options.values(["init_checkpoint", "bert_config_file", "vocab_file"]).values())
    is_new_training = bool(options.do_train) and not options.resume_from
    return is_new_training and not is_named and recipe_of(options) == "auto"


def start_model(
    options: RunOptionsT, data: DataFacts[RunOptionsT], default_checkpoint: str | None
) -> RunOptionsT:
    """The first half of the start: the recipe, the checkpoint, and what the rows decide."""
    options = options.but(recipe=recipe_of(options, data.is_papers_data))
    if data.goal and may_choose_model(options):
        options = options.but(given=options.given - {"init_checkpoint"})  # it may be given empty
        options = apply(options, {"init_checkpoint": auto.model_for(data.goal, data.is_english)})
    # As in Google's scripts, a config and a vocabulary without a checkpoint mean random weights.
    is_random = options.bert_config_file and options.vocab_file
    if options.do_train and not (options.init_checkpoint or options.resume_from or is_random):
        options = apply(options, facts(init_checkpoint=default_checkpoint))
    return apply_rules(options, data.rules)


def start_length(
    options: RunOptionsT,
    positions: int,
    model: Model,
    rules: Iterable[Callable[[RunOptionsT, Model], Choices]] = (),
) -> RunOptionsT:
    """The second half of the start, once the `model` is open. It has this many `positions`."""
    for rule in rules:
        options = apply(options, rule(options, model))
    return apply(options, length_that_fits(options, positions))


def length_that_fits(options: DeviceOptions, positions: int) -> dict[str, Choice]:
    """Shortens the default length to the model's positions. A length that was given must fit."""
    if options.max_seq_length <= positions:
        return {}
    if options.is_given("max_seq_length"):
        raise UsageError(
            f"{flag('max_seq_length')} is {options.max_seq_length}, but the model has only "
            f"{positions} positions. Use at most that."
        )
    reason = f"since the model has {positions} positions"
    return {"max_seq_length": Choice(positions, reason, When.ALWAYS)}


def schedule(
    options: RunOptionsT,
    training: TrainingFacts,
    rules: Iterable[ScheduleRule[RunOptionsT]] = (),
) -> RunOptionsT:
    """The precision, and the schedule of fine-tuning. The task's `rules` take precedence.

    `apply` ignores an automatic choice unless the recipe is auto and the option was left out.
    """
    for rule in rules:
        options = apply(options, rule(options, training))
    options = apply(options, auto.precision(training.has_fast_bfloat16, training.hidden_size))
    if isinstance(options, FineTuningOptions):
        return apply(options, auto.fine_tuning_schedule(options, training))
    return options


def for_timing(options: RunOptionsT) -> RunOptionsT:
    """Returns the options of a throwaway run that measures the speed of this one."""
    return options.but(
        resume_from=None, keep_best=False, best_by=None, patience=None, overwrite=True
    )


def for_saving(options: RunOptionsT, folder: str) -> RunOptionsT:
    """Returns the options with which a trained model in memory is exported to a folder."""
    return options.but(
        output_dir=folder,
        do_train=False,
        do_export=True,
        overwrite=True,
        resume_from=None,
        init_checkpoint="(in memory)",  # so that no command mistakes the folder for its own run
    )
