"""More training on only some of a tagger's types: keeping the types that the new data lacks.

The starting model is the teacher of those types (Li and Hoiem 2016, "Learning without forgetting").
A word that the data tags O may be an unmarked entity, so it is taught what the starting model made
of it. But the new sentences may have no such entities at all. So copies of them are added, in which
words are replaced by tokens that the starting model takes for entities of the absent types.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow as tf

from ...data.features.sequences import INPUTS, Features
from ...display.reporting import log
from ...options import NerOptions, auto
from ...options.auto import TrainingFacts
from ...options.choices import Choice, Choices
from ...options.resolve import ScheduleRule
from ...training import Arrays, Built, Plan, Setup
from .head import TagHead
from .reading import types_of

Rows = dict[str, np.ndarray]
SETTING = "absent_types"  # lists them, in the settings of a model that is trained so
RATE_SHARE = 0.25  # of the usual learning rate
PROBE_ROWS = 1024  # with random tokens, among which those of the absent types are found
MOST_COPIES = 4096  # unless half the training set is more
ENTITY_SHARE, OTHER_SHARE = 0.5, 0.15  # of the words that are replaced in a copy


@dataclasses.dataclass(frozen=True)
class Rehearsal:
    """What a run does to keep the absent types. With no `untaught` tags, it does nothing."""

    untaught: Sequence[int] = ()
    settings: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    schedule_rules: Sequence[ScheduleRule[NerOptions]] = ()

    @classmethod
    def of(cls, plan: Plan[NerOptions], setup: Setup[NerOptions], head: TagHead) -> Self:
        """Only the auto recipe rehearses, and a rerun only if its run began that way."""
        earlier = plan.earlier_settings
        if not head.untaught or setup.options.recipe != "auto":
            return cls()
        if earlier is not None and SETTING not in earlier:
            return cls()
        absent_types = types_of(head.labels[index] for index in head.untaught)
        return cls(
            head.untaught, {SETTING: absent_types}, [lower_rate] if head.is_unchanged else []
        )

    def added_to(self, built: Built[NerOptions]) -> Built[NerOptions]:
        """Call it while the model has its starting weights."""
        return _with_copies(built, self.untaught) if self.untaught else built


def lower_rate(options: NerOptions, facts: TrainingFacts) -> Choices:
    """For data with no new type. Adam's steps stay large however little there is to learn."""
    if options.freeze_encoder:
        return {}
    usual = auto.fine_tuning_rate(options, facts.hidden_size).value
    reason = "to keep the types that the training set lacks"
    return {"learning_rate": Choice(RATE_SHARE * usual, reason)}


def _with_copies(built: Built[NerOptions], untaught: Sequence[int]) -> Built[NerOptions]:
    """Adds the starting model's answers as targets, and the copies with replaced words."""
    options = built.options
    assert isinstance(built.examples, Arrays)
    rows = {name: np.asarray(values) for name, values in built.examples.features.items()}
    rng, count = np.random.default_rng(options.seed), built.examples.count

    def keep(outputs: Features, _: Features) -> Features:
        probabilities = tf.nn.softmax(outputs["logits"])
        return {"probabilities": tf.gather(probabilities, untaught, axis=-1)}

    def predict(batch: Rows) -> np.ndarray:
        """[rows, length, untaught]"""
        inputs = Arrays({name: batch[name] for name in INPUTS})
        return built.predict(inputs, options.eval_batch_size, keep)["probabilities"]

    def copies_with(tokens: np.ndarray, size: int) -> tuple[Rows, np.ndarray]:
        chosen = np.resize(rng.permutation(count), size)
        copies = {name: values[chosen] for name, values in rows.items()}
        shares = np.where(copies["label_ids"] == untaught[0], OTHER_SHARE, ENTITY_SHARE)
        is_replaced = (copies["label_weights"] > 0) & (rng.random(shares.shape) < shares)
        copies["input_ids"][is_replaced] = rng.choice(tokens, is_replaced.sum())
        return copies, is_replaced

    def with_targets(batch: Rows, is_replaced: np.ndarray) -> Rows:
        """A replaced word counts as far as it is of no type that the data has."""
        targets = predict(batch)
        # The data says that any other word is not of its types, so their share goes to O.
        targets[..., 0] += np.where(is_replaced, 0, 1 - targets.sum(-1))
        # In an entity's place, an unknown word may be of a type that the starting model lacks.
        targets[is_replaced & (batch["label_ids"] != untaught[0]), 0] = 0
        labels = np.where(is_replaced, untaught[0], batch["label_ids"])
        return batch | {"label_ids": labels, "untaught_probabilities": targets}

    taught = with_targets(rows, np.zeros(rows["label_ids"].shape, bool))
    probes, is_replaced = copies_with(np.arange(built.model.config.vocab_size), PROBE_ROWS)
    is_absent_type = predict(probes)[..., 1:].sum(-1) > 0.5
    # Half are tokens of the absent types. Half are random, or every odd word would be an entity.
    of_absent_types = probes["input_ids"][is_replaced & is_absent_type]
    tokens = np.concatenate(
        [of_absent_types, probes["input_ids"][is_replaced][: len(of_absent_types) or None]]
    )

    # A few copies would be learned by heart. So several epochs become one, each with new copies.
    rounds = max(min(int(options.num_train_epochs), MOST_COPIES // count), 1)
    copies = with_targets(*copies_with(tokens, min(rounds * count, max(MOST_COPIES, count // 2))))
    if "teacher_share" in copies:  # the logits of --teacher are of the words that were replaced
        copies["teacher_share"][:] = 0
    log.info(
        "The absent types are kept by teaching the starting model's answers, on the training rows "
        f"and on {len(copies['input_ids']):,} copies of them with other words. They are scored "
        "only on a file that marks them."
    )
    joined = {name: np.concatenate([*[taught[name]] * rounds, copies[name]]) for name in taught}
    return dataclasses.replace(built, examples=Arrays(joined), repeats=rounds)
