"""The rules of --recipe=auto for a tagger."""

import math
from collections.abc import Sequence

from ...options import NerOptions, auto
from ...options.auto import TrainingFacts
from ...options.choices import Choice, Choices

FEW_ROWS = 400
MIN_EPOCHS, MIN_UPDATES = 8, 150
RATE_FACTOR = 7  # on the rate for training all layers


def few_rows(options: NerOptions, facts: TrainingFacts, sentences: int) -> Choices:
    """A full-size model learns from a few sentences as well with only its upper half, which
    tolerates a much higher learning rate, and so needs fewer updates.

    `sentences` does not count the retyped copies, which are among the examples.
    """
    is_tuned_by_hand = any(map(options.is_given, ("frozen_layers", "learning_rate", "bilstm")))
    is_full_size = facts.hidden_size >= auto.BASE_WIDTH and options.may_freeze_layers(facts.depth)
    is_new_head = facts.head == "random" and options.init_checkpoint
    if is_tuned_by_hand or not (is_full_size and is_new_head) or sentences >= FEW_ROWS:
        return {}
    rate = auto.two_digits(RATE_FACTOR * auto.fine_tuning_rate(options, facts.hidden_size).value)
    rows = max(MIN_UPDATES * auto.batch_size_for(options, facts), MIN_EPOCHS * sentences)
    epochs = min(math.ceil(rows / facts.examples), auto.MAX_EPOCHS)
    return {
        "frozen_layers": Choice(facts.depth // 2, "for so few rows: the upper half is trained"),
        "learning_rate": Choice(rate, f"for a width of {facts.hidden_size}, with frozen layers"),
        "num_train_epochs": Choice(float(epochs), f"for {facts.examples:,} examples"),
    }


def decoding(options: NerOptions, labels: Sequence[str]) -> dict[str, bool]:
    """Returns the setting that gives each entity one type. It needs a new head's order of tags."""
    if not options.do_train:
        return {}
    in_pairs = ["O", *(prefix + tag[2:] for tag in labels[1::2] for prefix in ("B-", "I-"))]
    return {"tags_by_span": options.recipe == "auto" and [*labels] == in_pairs}
