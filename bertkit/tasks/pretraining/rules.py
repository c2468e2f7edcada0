"""The rules that resolve the start of pre-training, from its records, its text and its model.

Records keep Google's defaults. Text gets those of --recipe=auto, and is made into records to suit.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

from ...data.pretraining.shards import Recipe
from ...errors import UsageError, flag
from ...modeling import BertConfig, Pretrained
from ...options import Inherit, PretrainingOptions, resolve
from ...options.choices import Choice, Choices, Rule, When, defaults, facts
from ...options.corpus import MASKING

Options = PretrainingOptions


class RecordFacts(Protocol):
    """What the rules need to know about opened records."""

    @property
    def name(self) -> str: ...
    @property
    def objective(self) -> str: ...
    @property
    def next_sentence(self) -> bool: ...
    @property
    def has_masks(self) -> bool: ...
    @property
    def max_seq_length(self) -> int: ...
    @property
    def max_predictions_per_seq(self) -> int: ...


class ModelFacts(NamedTuple):
    """`trained_next_sentence` is false for a checkpoint that was trained without that task, and
    `lacks_next_sentence_head` true for one that has lost the head."""

    config: BertConfig
    checkpoint: str | None = None
    trained_next_sentence: bool = True
    lacks_next_sentence_head: bool = False

    @classmethod
    def of(cls, config: BertConfig, checkpoint: Pretrained | None) -> Self:
        if not checkpoint:
            return cls(config)
        lacks_head = "cls.seq_relationship.weight" not in checkpoint.weights
        return cls(config, str(checkpoint), checkpoint.field("next_sentence", True), lacks_head)

    @property
    def objective(self) -> str:
        return "left_to_right" if self.config.left_to_right else "masked_lm"


def recipe(options: Options, has_text: bool) -> Choices:
    is_auto = has_text and not options.is_given("learning_rate") and not options.resume_from
    return facts(recipe=options.recipe or ("auto" if is_auto else "paper"))


def without_dev_set(options: Options) -> Choices:
    """With no held-out data, --keep_best is refused, or turned off if it was only inherited."""
    if not options.keep_best:
        return {}
    if options.given.intersection(options.names(inherit=Inherit.WITH_DEV_SET)):
        raise UsageError(
            f"{flag('keep_best')} needs held-out records to go by. Name them with "
            f"{flag('eval_file')}."
        )
    reason = (
        f"since there is no {flag('eval_file')}, although {options.resume_from} kept its best "
        "weights"
    )
    return {"keep_best": Choice(False, reason, When.ALWAYS)} | facts(best_by=None, patience=None)


def for_records(model: ModelFacts, records: Sequence[RecordFacts]) -> list[Rule[Options]]:
    """Returns the rules for a run that has only records. The first `records` decide."""
    if not records:
        return [
            lambda options: defaults(objective=model.objective),
            partial(next_sentence, model=model, records=()),
        ]
    first = records[0]
    return [
        partial(lengths_of, records=first),
        partial(_masks_for_records, records=first),
        lambda options: defaults(objective=first.objective),
        partial(next_sentence, model=model, records=[first]),
    ]


def lengths_of(options: Options, records: RecordFacts) -> Choices:
    """Records fix the length, and the number of predictions too if their masks are used."""
    lengths = {"max_seq_length": records.max_seq_length}
    if records.has_masks and not options.dynamic_masking:
        lengths["max_predictions_per_seq"] = records.max_predictions_per_seq
    for name, length in lengths.items():
        if name in options.given and getattr(options, name) != length:
            raise UsageError(
                f"{flag(name)} is {getattr(options, name)}, but {records.name} was made with "
                f"{length}. Leave the flag out."
            )
    return facts(**lengths)


def _masks_for_records(options: Options, records: RecordFacts) -> Choices:
    """Masks are drawn for records that have none, and for any others on request."""
    require_usable_masks(options, records, are_ours=False)
    if records.objective == "left_to_right" or (records.has_masks and not options.dynamic_masking):
        return {}
    return facts(dynamic_masking=True) | defaults(
        max_predictions_per_seq=_predictions_needed(options)
    )


def require_usable_masks(options: Options, records: RecordFacts, are_ours: bool) -> None:
    """`are_ours` says that this run made the records from text, with its own masking flags."""
    if records.objective == "left_to_right":
        options.require_no_masks()
    elif records.has_masks and not options.dynamic_masking:
        if not are_ours and (unused := options.given.intersection(MASKING)):
            raise UsageError(
                f"{records.name} has its masks already. For {flag(min(unused))} to count, add "
                f"{flag('dynamic_masking')}, which draws new ones."
            )
    elif options.dynamic_masking is False:
        raise UsageError(
            f"{records.name} has no masks. Leave out {flag('dynamic_masking', False)}."
        )


def next_sentence(options: Options, model: ModelFacts, records: Sequence[RecordFacts]) -> Choices:
    """By default it is trained if the architecture, the checkpoint and the records all have it."""
    has_task = model.config.traits.has_next_sentence
    if options.is_given("next_sentence") and options.next_sentence and not has_task:
        raise UsageError(
            f"A {model.config.family} has no next-sentence task. Leave out {flag('next_sentence')}."
        )
    has_task = has_task and model.trained_next_sentence and all(r.next_sentence for r in records)
    return defaults(next_sentence=has_task and options.objective == "masked_lm")


def for_text(
    model: ModelFacts,
    train_records: Sequence[RecordFacts],
    dev_records: Sequence[RecordFacts],
    trains_on_text: bool,
) -> list[Rule[Options]]:
    """Returns the rules for a run with text. What is left out follows any records beside the text,
    or else the model."""
    records = [*train_records, *dev_records]
    stored_masks = train_records[0] if train_records and train_records[0].has_masks else None
    rules: list[Rule[Options]] = [
        partial(_missing_head, model=model),
        partial(_objective_for_text, model=model, records=records),
        partial(next_sentence, model=model, records=records),
        partial(_masks_for_text, has_stored_masks=bool(stored_masks)),
        # The folder compares the lengths before a vocabulary is learned, so they are settled now.
        lambda options: resolve.length_that_fits(options, model.config.max_position_embeddings),
        partial(_predictions_for_text, stored_masks=stored_masks),
    ]
    if train_records:
        rules.append(partial(lengths_of, records=train_records[0]))
    return [*rules, _short_warmup] if trains_on_text else rules


def _missing_head(options: Options, model: ModelFacts) -> Choices:
    if model.lacks_next_sentence_head and model.trained_next_sentence:
        return {"next_sentence": Choice(False, f"since {model.checkpoint} has no such head")}
    return {}


def _objective_for_text(
    options: Options, model: ModelFacts, records: Sequence[RecordFacts]
) -> Choices:
    if records:
        return defaults(objective=records[0].objective, max_seq_length=records[0].max_seq_length)
    return defaults(objective=model.objective) if model.checkpoint else {}


def _masks_for_text(options: Options, has_stored_masks: bool) -> Choices:
    options.require_packable()
    if options.objective == "left_to_right":
        options.require_no_masks()
        return {}
    return {} if has_stored_masks else defaults(dynamic_masking=True)


def _predictions_for_text(options: Options, stored_masks: RecordFacts | None) -> Choices:
    if stored_masks and not options.dynamic_masking:
        count = stored_masks.max_predictions_per_seq
    elif options.objective == "left_to_right":
        count = options.max_seq_length - 1
    elif options.dynamic_masking:
        count = _predictions_needed(options)
    else:  # stored masks get Google's 20, if that is enough
        count = max(_predictions_needed(options), Recipe.max_predictions_per_seq)
    return defaults(max_predictions_per_seq=count)


def _predictions_needed(options: Options) -> int:
    return max(round(options.max_seq_length * options.highest_masked_share), 1)


def _short_warmup(options: Options) -> Choices:
    if options.resume_from:
        return {}
    return defaults(num_warmup_steps=min(options.num_warmup_steps, options.num_train_steps // 10))


def keep_best(options: Options, begun_options: Mapping[str, Any] | None) -> Choices:
    """For text with a dev set. A small corpus is soon memorized, and its sentence pairs sooner
    still, while the words keep improving. So the next-sentence loss does not count."""
    if not options.do_train or options.is_given("keep_best"):
        return {}
    if begun_options and not begun_options["keep_best"]:
        return {}
    return facts(keep_best=True, best_by=f"{options.word_task}_loss")


def record_order(
    options: Options, begun_options: Mapping[str, Any] | None, is_large_and_remote: bool
) -> Choices:
    """Blocks are stored as None, which is also what runs from before this option have."""
    if options.record_order or options.resume_from:
        in_streams = options.record_order == "streams"
    elif begun_options:
        in_streams = begun_options.get("record_order") == "streams"
    else:
        in_streams = is_large_and_remote
    return facts(record_order="streams" if in_streams else None)


def require_one_objective(
    options: Options, model: ModelFacts, records: Sequence[RecordFacts]
) -> None:
    """The options, the records and the model must agree, unless the run converts the model."""
    for opened in records:
        if opened.objective != options.objective:
            raise UsageError(
                f"{opened.name} was made for {flag('objective', opened.objective)}, and this run "
                f"is {options.objective}. Create the records with "
                f"{flag('objective', options.objective)}."
            )
        if options.next_sentence and not opened.next_sentence:
            raise UsageError(
                f"{opened.name} has no next-sentence labels. Give {flag('next_sentence', False)}, "
                f"or create the records with {flag('next_sentence')}."
            )
    has_objective = model.checkpoint or model.config.left_to_right
    converts = options.do_train and "objective" in options.given and not options.resume_from
    if has_objective and model.objective != options.objective and not converts:
        raise UsageError(
            f"{model.checkpoint or options.bert_config_file} is a model for "
            f"{flag('objective', model.objective)}, and this run is {options.objective}. Use "
            f"records made for {model.objective}; or, to convert the model, start a new run from "
            f"it with {flag('objective', options.objective)}."
        )
