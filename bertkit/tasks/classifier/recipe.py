"""--recipe=auto for a classifier: its model, its length, its head, and how it is scored."""

import collections
import dataclasses
import math
from typing import Any

import numpy as np

from ...data.features import long_texts
from ...data.readers import labelled
from ...data.readers.labelled import Labelled
from ...errors import UsageError, flag
from ...training import Plan, Setup, overlap, recipes
from ...training.recipes import Choice
from ..common import starting_models
from . import holdout
from .task import Classifier

FEW_ROWS, FEW_ROWS_A_CLASS = 1000, 20  # of which a tenth would give no score to rely on
MANY_ROWS = 5000  # which can teach a model what its sentence vectors do not show
FEW_DEV_ROWS, FOLDS = 50, 4
MIN_DEPTH_TO_FREEZE = 6  # a smaller model needs all its layers, and is quick to train
LOPSIDED = 2  # times as many rows in the largest class as in the smallest
SAMPLE_ROWS = 2000
MUCH_CUT = 0.2  # of the tokens


def choose_start(plan: Plan[Any], train: Labelled) -> Plan[Any]:
    amount = "many" if len(train) >= MANY_ROWS else "few"
    need = "how texts relate" if train.pairs else f"a text's class from {amount} rows"
    return starting_models.choose(plan, need, train.texts)


def fits_head(plan: Plan[Any], train: Labelled) -> bool:
    """A pair's label lies in how its texts relate, which no frozen vector shows."""
    options, checkpoint = plan.options, plan.checkpoint
    if options.recipe != "auto" or options.resume_from or train.pairs or not checkpoint:
        return False
    is_tuned = checkpoint.head_size(Classifier.head.architecture) and options.keep_head != "never"
    return not is_tuned and not checkpoint.config().left_to_right


def has_few_rows(options: Any, train: Labelled) -> bool:
    classes = 0 if options.regression else len({label for own in train.each() for label in own})
    return len(train) < max(FEW_ROWS, FEW_ROWS_A_CLASS * classes)


def scores_in_folds(plan: Plan[Any], train: Labelled) -> bool:
    """Whether to train on all rows and score by cross-validation, in place of holding rows out."""
    options = plan.options
    if not _suits_folds(plan, train):
        return False
    if earlier := holdout.begun_run(options):  # which keeps the rows that it trains on
        return not earlier["options"].get("holdout_method")
    needs_rows = ("keep_best", "eval_steps", "holdout_method", "teacher")
    return not any(map(options.is_given, needs_rows))


def _suits_folds(plan: Plan[Any], train: Labelled) -> bool:
    """Random folds would predict the past from the future."""
    options = plan.options
    return fits_head(plan, train) and has_few_rows(options, train) and not options.time_column


def choose_folds(plan: Plan[Any], train: Labelled, dev: Labelled | None) -> np.ndarray | None:
    """Each training row's fold, if there are too few other rows to judge and calibrate by."""
    if not _suits_folds(plan, train) or (dev and plan.options.teacher):
        return None
    if dev and overlap.are_unseen(dev, overlap.trained_rows(train, None)).sum() >= FEW_DEV_ROWS:
        return None
    return holdout.folds(train, plan.options.group_column, FOLDS)


def with_layers_and_weights(
    setup: Setup[Any], train: Labelled | None, *, fits_head: bool, lacks_labels: bool
) -> Setup[Any]:
    """The layers to freeze, and the weights of the classes.

    `lacks_labels`: the checkpoint has learned labels that no training row has.
    """
    options, depth = setup.options, setup.start.config.num_hidden_layers
    if (options.frozen_layers or 0) >= depth:
        raise UsageError(
            f"{flag('frozen_layers')} is {options.frozen_layers}, but the model has {depth} "
            f"layers. Use fewer, or {flag('freeze_encoder')}."
        )
    if not train:
        return setup
    choices, is_few = {}, not train.pairs and has_few_rows(options, train)
    may_freeze = not (options.freeze_encoder or options.add_tokens or options.teacher)
    if may_freeze and depth >= MIN_DEPTH_TO_FREEZE and (lacks_labels or (fits_head and is_few)):
        purpose = "to keep the absent labels" if lacks_labels else "for so few rows"
        choices["frozen_layers"] = Choice(2 * depth // 3, f"{purpose}: the top third is trained")
    counts = collections.Counter(map(labelled.plain, train.labels or ())).values()
    if is_few and counts and not options.regression and max(counts) >= LOPSIDED * min(counts):
        reason = f"since the classes have from {min(counts):,} to {max(counts):,} rows"
        choices["class_weights"] = Choice("balanced", reason)
    return dataclasses.replace(setup, options=recipes.apply(options, choices))


def require_unseen_rows(plan: Plan[Any]) -> None:
    """A run that goes on from one that trained on all its rows has none to hold out."""
    if not (plan.options.resume_from and plan.options.recipe == "auto" and plan.checkpoint):
        return
    if not plan.checkpoint.settings.keys() & {*holdout.KEYS.values()}:
        raise UsageError(
            f"{plan.options.resume_from} held no rows out, so a part of its training set cannot "
            f"score it. Give {flag('eval_file')}, or {flag('do_train')} alone."
        )


def with_length(setup: Setup[Any], train: Labelled | None) -> Setup[Any]:
    """Long enough for all but one row in a hundred, as far as the model's positions go."""
    options = setup.options
    if options.recipe != "auto" or not train:
        return setup
    some, most = slice(None, None, len(train) // SAMPLE_ROWS + 1), options.max_seq_length
    most = most if "max_seq_length" in options.given else setup.start.config.max_position_embeddings
    pairs, reading = train.pairs and train.pairs[some], long_texts.Reading(min(most, 512))
    rows = long_texts.encode(setup.tokenizer, train.texts[some], pairs, reading)
    needed = np.quantile(rows.tokens, 0.99) + setup.tokenizer.vocabulary.template.framing
    length = min(max(32 * math.ceil(needed / 32), options.max_seq_length), reading.max_seq_length)
    choices = {}
    if length > options.max_seq_length:
        choices["max_seq_length"] = Choice(length, "for the longest texts")
    if (lost := np.sum(rows.lost) / max(np.sum(rows.tokens), 1)) > MUCH_CUT:
        choices["long_texts"] = Choice(
            "windows", f"since cutting would lose {lost:.0%} of the text"
        )
    return dataclasses.replace(setup, options=recipes.apply(options, choices))


def with_pooling(setup: Setup[Any], by_mean: bool) -> Setup[Any]:
    """Of the windows' logits. A score, or a head that is fitted to mean vectors, goes `by_mean`."""
    if setup.options.long_texts != "windows":
        return setup
    own = {"window_pooling": "mean" if by_mean else "max"}
    return dataclasses.replace(setup, options=setup.options.filled(own))
