"""The options that must be settled before text can become records."""

from collections.abc import Sequence
from typing import Any

from ...data.pretraining.record_opening import PretrainingRecords
from ...data.pretraining.shards import Recipe
from ...errors import UsageError, flag
from ...modeling import BertConfig, Pretrained
from ...storage import staging
from ...training import Plan, recipes, run_info
from ...training.folder import OutputFolder
from ...training.start import fit_length
from . import corpora


def keeping_the_best(folder: OutputFolder, options: Any) -> Any:
    """A small corpus is soon learned by heart. Its pairs are learned sooner still, while the words
    go on improving, so the next-sentence loss has no say."""
    begun = run_info.read(folder.name) if folder.has_begun and not options.overwrite else {}
    if not options.do_train or options.is_given("keep_best"):
        return options
    if begun and not begun["options"]["keep_best"]:
        return options
    word_task = "masked_lm" if options.objective == "masked_lm" else "next_token"
    return options.but(keep_best=True, best_by=f"{word_task}_loss")


def choose_next_sentence(
    options: Any,
    config: BertConfig,
    checkpoint: Pretrained | None,
    records: Sequence[PretrainingRecords],
) -> Any:
    """Left out, the task is trained if the model, the checkpoint and the records all have it."""
    has_task = [config.traits.has_next_sentence, *(r.next_sentence for r in records)]
    has_task += [checkpoint.field("next_sentence", True)] if checkpoint else []
    options = options.filled({"next_sentence": all(has_task) and options.objective == "masked_lm"})
    if options.next_sentence and not config.traits.has_next_sentence:
        raise UsageError(
            f"A {config.family} has no next-sentence task. Leave out {flag('next_sentence')}."
        )
    return options


def predictions_for(options: Any) -> int:
    """Enough for the longest example. Records with masks have Google's 20, if that will do."""
    needed = max(round(options.max_seq_length * corpora.highest_share(options)), 1)
    return needed if options.dynamic_masking else max(needed, Recipe.max_predictions_per_seq)


def resolve(
    plan: Plan[Any],
    records: Sequence[PretrainingRecords],
    to_train: Sequence[PretrainingRecords],
    has_text: bool,
) -> Any:
    """What is left out follows the records beside the text, or else the model."""
    options, checkpoint = plan.options, plan.checkpoint
    if "," in options.output_dir:
        raise UsageError(
            f"Records cannot be written to a folder with a comma. Rename {flag('output_dir')}."
        )
    given = options.bert_config_file and BertConfig.from_json_file(
        staging.local_file(options.bert_config_file)
    )
    preset = BertConfig.from_preset(
        options.model_size or "tiny", family=options.architecture or "bert"
    )
    config = checkpoint.config(given or None) if checkpoint else given or preset
    may_have = checkpoint and checkpoint.field("next_sentence", True) and options.next_sentence
    if checkpoint and may_have and "cls.seq_relationship.weight" not in checkpoint.weights:
        choice = recipes.Choice(False, f"since {checkpoint} has no such head")
        options = recipes.apply(options, {"next_sentence": choice})
    if records:
        options = options.filled(
            {n: getattr(records[0], n) for n in ("objective", "max_seq_length")}
        )
    elif checkpoint and checkpoint.field("left_to_right"):
        options = options.filled({"objective": "left_to_right"})
    is_masked = options.objective == "masked_lm"
    options = choose_next_sentence(options, config, checkpoint, records)
    if not is_masked:
        options.require_no_masks()
    elif not (to_train and to_train[0].has_masks):
        options = options.filled({"dynamic_masking": True})
    options.require_packable()
    if has_text and not options.resume_from:
        warmup = min(options.num_warmup_steps, options.num_train_steps // 10)
        options = options.filled({"num_warmup_steps": warmup})

    # The lengths are settled now, since the folder compares them before a vocabulary is learned.
    options = fit_length(options, config)
    predictions = predictions_for(options) if is_masked else options.max_seq_length - 1
    if to_train and to_train[0].has_masks and not options.dynamic_masking:
        predictions = to_train[0].max_predictions_per_seq
    return options.filled({"max_predictions_per_seq": predictions})
