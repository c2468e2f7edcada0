"""The rules of --recipe=auto for a classifier. Each is a pure function of the options and facts."""

import collections
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from ...data.readers import labelled
from ...data.readers.labelled import Labelled
from ...options import ClassifierOptions, auto, resolve
from ...options.auto import Goal, TrainingFacts
from ...options.choices import Choice, Choices, defaults

FEW_ROWS, FEW_ROWS_A_CLASS = 1000, 20  # with fewer, a held-out tenth gives no reliable score
MANY_ROWS = 5000  # from this many on, a full-size encoder beats a sentence-embedding model
FEW_DEV_ROWS, FOLDS = 50, 4
IMBALANCE = 2  # the ratio of the largest class to the smallest, from which classes are weighted
MAX_LENGTH = 512
MUCH_CUT = 0.2  # of the tokens
POOL_EPOCHS = 3  # over the unlabelled texts
POOL_WEIGHT = 0.3  # in the loss, of a text that the model has labelled


class RowFacts(NamedTuple):
    """`class_sizes` is empty for scores and for multi-label rows."""

    rows: int
    classes: int = 0
    class_sizes: Sequence[int] = ()
    has_pairs: bool = False

    @classmethod
    def of(cls, train: Labelled, are_scores: bool) -> Self:
        if are_scores:
            return cls(len(train), has_pairs=bool(train.pairs))
        classes = {label for labels in train.labels_by_row() for label in labels}
        sizes = collections.Counter(map(labelled.plain, train.labels or ()))
        return cls(len(train), len(classes), list(sizes.values()), bool(train.pairs))

    @property
    def are_few(self) -> bool:
        return self.rows < max(FEW_ROWS, FEW_ROWS_A_CLASS * self.classes)


class LengthFacts(NamedTuple):
    """Measured on a sample of the training set, with rows of at most `limit` tokens."""

    limit: int
    needed: float  # for 99% of the rows to fit
    share_cut: float  # of all tokens, at the limit


def goal(facts: RowFacts) -> Goal:
    if facts.has_pairs:
        return Goal.PAIRS
    return Goal.CLASSES if facts.rows >= MANY_ROWS else Goal.FEW_SHOT_CLASSES


def may_fit_head(options: ClassifierOptions, facts: RowFacts) -> bool:
    """Whether a new head may be fitted to frozen sentence vectors before fine-tuning.

    Not for pairs: their label lies in how two texts relate, which no frozen vector shows.
    """
    return resolve.recipe_of(options) == "auto" and not options.resume_from and not facts.has_pairs


def suits_folds(options: ClassifierOptions, facts: RowFacts) -> bool:
    """Few rows are cross-validated, unless they have times: folds would learn from the future."""
    return facts.are_few and not options.time_column


def trains_on_all_rows(
    options: ClassifierOptions, facts: RowFacts, begun_options: Mapping[str, Any] | None
) -> bool:
    """For a head that is fitted: whether to cross-validate instead of holding rows out."""
    if not suits_folds(options, facts) or options.keep_best:
        return False
    if begun_options is not None:  # a rerun keeps the rows that it trains on
        return not begun_options.get("holdout_method")
    return not any(map(options.is_given, ("keep_best", "eval_steps", "holdout_method", "teacher")))


def needs_folds(options: ClassifierOptions, facts: RowFacts, unseen_dev_rows: int | None) -> bool:
    """For a head that is fitted: whether the dev set, if any, is too small to calibrate on."""
    if not suits_folds(options, facts):
        return False
    return unseen_dev_rows is None or (unseen_dev_rows < FEW_DEV_ROWS and not options.teacher)


def threshold(options: ClassifierOptions) -> Choices:
    """For multi-label rows. The best threshold is half the best F1 (Lipton et al. 2014)."""
    if options.tune_thresholds:
        return {}
    return {"threshold": Choice(0.3, "since at 0.5 too few labels are given")}


def length_limit(options: ClassifierOptions, positions: int) -> int:
    if "max_seq_length" in options.given:
        return options.max_seq_length
    return min(positions, MAX_LENGTH)


def length(options: ClassifierOptions, facts: LengthFacts) -> Choices:
    """Long enough for 99% of the rows. If even the limit cuts much, texts are read in windows."""
    choices = {}
    enough = min(32 * math.ceil(facts.needed / 32), facts.limit)
    if enough > options.max_seq_length:
        choices["max_seq_length"] = Choice(enough, "for the longest texts")
    if facts.share_cut > MUCH_CUT:
        reason = f"since cutting would lose {facts.share_cut:.0%} of the text"
        choices["long_texts"] = Choice("windows", reason)
    return choices


def window_pooling(options: ClassifierOptions, by_mean: bool) -> Choices:
    """Scores, and heads that are fitted to mean vectors, pool their windows `by_mean`."""
    if options.long_texts != "windows":
        return {}
    return defaults(window_pooling="mean" if by_mean else "max")


def frozen_layers(
    options: ClassifierOptions, facts: RowFacts, depth: int, *, fits_head: bool, lacks_labels: bool
) -> Choices:
    """`lacks_labels` says that the checkpoint has learned labels which no training row has."""
    if not options.may_freeze_layers(depth):
        return {}
    if lacks_labels:
        purpose = "to keep the absent labels"
    elif fits_head and facts.are_few:
        purpose = "for so few rows"
    else:
        return {}
    return {"frozen_layers": Choice(2 * depth // 3, f"{purpose}: the top third is trained")}


def class_weights(facts: RowFacts) -> Choices:
    sizes = facts.class_sizes
    if facts.has_pairs or not facts.are_few or not sizes or max(sizes) < IMBALANCE * min(sizes):
        return {}
    reason = f"since the classes have from {min(sizes):,} to {max(sizes):,} rows"
    return {"class_weights": Choice("balanced", reason)}


def class_names(facts: RowFacts, *, has_names: bool, are_listed: bool) -> Choices:
    """With many rows, a name adds nothing, unless --classes may describe a class that has none."""
    if not has_names or not (facts.are_few or are_listed):
        return {}
    return {"learn_class_names": Choice(True, "since the names say what the classes mean")}


def labelling_model(options: ClassifierOptions) -> Choices:
    """Two models label texts better than either alone. The small one is still delivered."""
    is_default_start = options.init_checkpoint == auto.E5 and "init_checkpoint" in options.chosen
    if not is_default_start or "labelling_checkpoint" in options.given:
        return {}
    reason = f"to help label the unlabelled texts ({auto.download_of(auto.MPNET)})"
    return {"labelling_checkpoint": Choice(auto.MPNET, reason)}


def pool_updates(texts: int, batch_size: int) -> int:
    return math.ceil(POOL_EPOCHS * texts / batch_size)


def pool_evaluation(options: ClassifierOptions, facts: TrainingFacts, texts: int) -> Choices:
    """The general rule counts only the updates of the labelled rows."""
    if not texts:
        return {}
    batch_size = auto.batch_size_for(options, facts)
    return auto.evaluation(options, facts, pool_updates(texts, batch_size))
