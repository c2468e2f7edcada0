"""--recipe=auto for a classifier: its model, its length, its head, and how it is scored."""

import dataclasses
import math
from typing import Any

import numpy as np

from ...data.features import long_texts
from ...data.readers import repeats
from ...data.readers.labelled import Labelled
from ...errors import UsageError, flag
from ...training import Plan, Setup, recipes
from ...training.recipes import Choice
from ..common import starting_models
from . import holdout
from .task import Classifier

FEW_ROWS, FEW_ROWS_A_CLASS = 1000, 20  # of which a tenth would give no score to rely on
MANY_ROWS = 5000  # which can teach a model what its sentence vectors do not show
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


def scores_in_folds(plan: Plan[Any], train: Labelled) -> bool:
    """Whether to train on all rows, and score the frozen head by cross-validation."""
    options = plan.options
    needs_rows = ("keep_best", "eval_steps", "holdout_method")
    if not fits_head(plan, train) or options.fits_on_dev or any(map(options.is_given, needs_rows)):
        return False
    classes = 0 if options.regression else len({label for own in train.each() for label in own})
    is_few = len(train) < max(FEW_ROWS, FEW_ROWS_A_CLASS * classes)
    return is_few and len({*map(repeats.bare, train.texts)}) > 1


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
