"""The rules of --recipe=auto that all tasks share. docs/auto.md describes them for users."""

import enum
import math
from typing import Literal, NamedTuple

from ..errors import flag
from ..runtime.search import DEFAULT_EMBEDDERS
from .choices import Choice
from .fine_tuning import FineTuningOptions
from .running import RunOptions


class Goal(enum.Enum):
    """What the starting model must be good at."""

    FEW_SHOT_CLASSES = "classification from few rows"
    CLASSES = "classification from many rows"
    EMBEDDINGS = "sentence embeddings"
    SEARCH = "search"
    TAGS = "tagging words"
    PAIRS = "pairs of texts"


E5, MINILM = "intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L6-v2"
MPNET = "sentence-transformers/all-mpnet-base-v2"
GRANITE, MULTILINGUAL_MINILM = DEFAULT_EMBEDDERS
ROBERTA, XLM_R = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
# For English, and for any other language. The multilingual models keep accents, and cover the
# scripts of a hundred languages.
MODELS = {
    Goal.FEW_SHOT_CLASSES: (E5, MULTILINGUAL_MINILM),
    Goal.CLASSES: (ROBERTA, XLM_R),
    Goal.EMBEDDINGS: (MINILM, MULTILINGUAL_MINILM),
    Goal.SEARCH: (GRANITE, MULTILINGUAL_MINILM),
    Goal.TAGS: (ROBERTA, XLM_R),
    Goal.PAIRS: (ROBERTA, XLM_R),
}
MEGABYTES = {
    E5: 133,
    GRANITE: 95,
    MINILM: 91,
    MPNET: 438,
    MULTILINGUAL_MINILM: 471,
    ROBERTA: 499,
    XLM_R: 1116,
}

NARROWEST, BASE_WIDTH = 128, 768  # the hidden sizes of BERT-Tiny and BERT-base
NARROWEST_IN_BFLOAT16 = 128  # a narrower model has too little arithmetic to make up for the casts
FROZEN_LAYERS_FACTOR = 4  # on the learning rate, when only the top layers are trained
HEAD_ONLY_RATE = 1e-3
SMALL_BATCH, SMALL_DATA = 16, 10_000  # the batch size for fewer examples than that
MAX_EPOCHS = 50
LONG_RUN = 3000  # updates
BIAS_CORRECTION = Choice(True, "which keeps the first updates small")


class TrainingFacts(NamedTuple):
    """What the schedule of fine-tuning depends on.

    `head` says whether the head starts from "random" weights, is "fitted" to the frozen encoder
    before training, or is "kept" from the checkpoint.
    """

    examples: int
    hidden_size: int
    head: Literal["random", "fitted", "kept"] = "random"
    has_dev: bool = False
    replicas: int = 1
    has_fast_bfloat16: bool = False
    depth: int = 12


def model_for(goal: Goal, is_english: bool) -> Choice:
    english, multilingual = MODELS[goal]
    name, language = (english, "English") if is_english else (multilingual, "any language")
    return Choice(name, f"for {goal.value}, in {language} ({download_of(name)})")


def download_of(name: str) -> str:
    return f"a download of {MEGABYTES[name]} MB, the first time"


def fine_tuning_schedule(options: FineTuningOptions, facts: TrainingFacts) -> dict[str, Choice]:
    batch_size = batch_size_for(options, facts)
    epochs = _epochs(options, facts, batch_size)
    updates = math.ceil(epochs * facts.examples / batch_size)
    return {
        "learning_rate": fine_tuning_rate(options, facts.hidden_size),
        "adam_bias_correction": BIAS_CORRECTION,
        "train_batch_size": Choice(batch_size, f"for {facts.examples:,} examples"),
        "num_train_epochs": Choice(epochs, f"which make {updates:,} updates"),
    } | evaluation(options, facts)


def fine_tuning_rate(options: FineTuningOptions, hidden_size: int) -> Choice:
    """Returns 5e-4 × (128 / width)^1.5, and at most 5e-4: a wider model needs a lower rate.

    That is four times as high if lower layers are frozen. A head that is trained alone gets 1e-3.
    """
    if options.freeze_encoder:
        return Choice(HEAD_ONLY_RATE, "since only the head is trained")
    rate = two_digits(5e-4 * (NARROWEST / max(hidden_size, NARROWEST)) ** 1.5)
    reason = f"for a width of {hidden_size}"
    if getattr(options, "frozen_layers", None):
        return Choice(two_digits(FROZEN_LAYERS_FACTOR * rate), f"{reason}, with frozen layers")
    return Choice(rate, reason)


def batch_size_for(options: FineTuningOptions, facts: TrainingFacts) -> int:
    if options.is_given("train_batch_size") or facts.examples >= SMALL_DATA:
        return options.train_batch_size
    micro_batches = facts.replicas * (options.gradient_accumulation_steps or 1)
    return options.train_batch_size if SMALL_BATCH % micro_batches else SMALL_BATCH


def _epochs(options: FineTuningOptions, facts: TrainingFacts, batch_size: int) -> float:
    """A narrow model learns less from each update, and a random head needs more updates."""
    if options.is_given("num_train_epochs"):
        return options.num_train_epochs
    width = max(facts.hidden_size, NARROWEST)
    if facts.head == "random":
        min_updates = max(200 * BASE_WIDTH / width, 200)
    elif facts.head == "fitted" and getattr(options, "frozen_layers", None):
        min_updates = 50  # at their higher rate, the top layers fit a few rows sooner
    else:
        min_updates = max(50 * BASE_WIDTH / width, 100)
    min_epochs = 5 if width < BASE_WIDTH and facts.head != "kept" else 3
    epochs = math.ceil(min_updates * batch_size / facts.examples)
    return float(min(max(epochs, min_epochs), MAX_EPOCHS))


def evaluation(
    options: FineTuningOptions, facts: TrainingFacts, more_updates: int = 0
) -> dict[str, Choice]:
    """A short run is evaluated once, at its end. A long run gets early stopping."""
    if not facts.has_dev or options.is_given("keep_best"):
        return {}
    batch_size, eval_steps = batch_size_for(options, facts), options.eval_steps
    updates = math.ceil(_epochs(options, facts, batch_size) * facts.examples / batch_size)
    updates += more_updates
    if updates < LONG_RUN:
        return {"eval_steps": Choice(updates, "so that a short run is evaluated only at its end")}
    tenth = updates // 10
    patience = max(math.ceil(3 * tenth / (eval_steps or tenth)), 3)  # 30% of the run, or more
    return {
        "eval_steps": Choice(tenth, "a tenth of the run"),
        "patience": Choice(patience, "to stop when more training does not help"),
        "keep_best": Choice(True, "to export the weights that scored best"),
    }


def pretraining_schedule(hidden_size: int, family: str, is_new: bool) -> dict[str, Choice]:
    """Adam's best rate falls in proportion to the width. BERT-base gets about Google's rates.

    ModernBERT normalizes before each layer, so a new one tolerates a higher rate.
    """
    if is_new:
        rate, start = (5e-3 if family == "modernbert" else 1e-3), "random weights"
    else:
        rate, start = 3e-4, "a checkpoint"
    rate = two_digits(rate * NARROWEST / max(hidden_size, NARROWEST))
    return {
        "learning_rate": Choice(rate, f"for a width of {hidden_size}, from {start}"),
        "adam_bias_correction": BIAS_CORRECTION,
    }


def precision(has_fast_bfloat16: bool, hidden_size: int) -> dict[str, Choice]:
    if not has_fast_bfloat16 or hidden_size < NARROWEST_IN_BFLOAT16:
        return {}
    return {"precision": Choice("bfloat16", "in which this device trains faster")}


def two_digits(rate: float) -> float:
    return float(f"{rate:.1e}")


def advice_for_poor_model(options: RunOptions, steps: int) -> str:
    """Returns the likely cause, and the fix, for a model that is no better than a baseline."""
    if not options.do_train:
        return "Check that it is a model for this data, and that the labels mean the same."
    if options.recipe != "paper":
        errors = "errors.tsv" if options.output_dir else 'result.files["errors.tsv"]'
        return (
            "The labels may not be predictable from the texts, or there may be too few rows. Look "
            f"at the wrong predictions in {errors}, and add more rows."
        )
    opening = f"It made only {steps:,} updates, and the" if steps < 500 else "The"
    fix = flag("recipe", "auto")
    if options.is_given("learning_rate"):
        fix += f", with no {flag('learning_rate')}"
    return f"{opening} paper's settings suit BERT-base on thousands of rows. Try {fix}."
