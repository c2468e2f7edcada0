"""What run_pretraining.py learns from its records: the objective, and how the text suits them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..data.pretraining.record_opening import PretrainingRecords, open_records
from ..errors import UsageError
from ..reporting import log
from ..scoring.pretraining import context_free_loss
from ..training import Plan, Setup
from ..training.start import Start

SAMPLE_TOKENS = 2**21  # of the records, on which the vocabulary and a baseline are measured


def read_splits(options: Any, train_name: str | None, dev_name: str | None) -> tuple[Any, Any, Any]:
    """The records to train on and to score, as far as they are needed; and the options, with their
    lengths."""
    needs_train = options.do_train or (options.needs_dev and not dev_name)
    train, dev = open_records(train_name) if train_name and needs_train else None, None
    if options.needs_dev or options.eval_file:
        dev = open_records(dev_name) if dev_name else train
    if records := train or dev:
        lengths = {n: getattr(records, n) for n in ("max_seq_length", "max_predictions_per_seq")}
        for name, length in lengths.items():
            if name in options.given and getattr(options, name) != length:
                raise UsageError(
                    f"--{name} is {getattr(options, name)}, but {records.name} was made with "
                    f"{length}. Leave the flag out."
                )
        options = options.but(**lengths)
    if train and dev and dev_name:
        train.require_apart(dev)
    return train, dev, options


def open_model(plan: Plan[Any], opened: Sequence[PretrainingRecords]) -> Setup[Any]:
    """The records give a new model its vocabulary, and must fit one that is not new."""
    vocabulary = next((records.vocabulary for records in opened if records.vocabulary), None)
    setup = plan.open(plan.options.model_size or "tiny", vocabulary)
    options, config = setup.options, setup.start.config
    if not opened and not plan.settings:  # someone else's model, to export at its full length
        options = options.filled({"max_seq_length": config.max_position_embeddings})
    options, start = choose_objective(options, setup.start, opened)
    for records in opened:
        records.require_fit(config.vocab_size, config.max_position_embeddings)
    return dataclasses.replace(setup, options=options, start=start)


def choose_objective(
    options: Any, start: Start, opened: Sequence[PretrainingRecords]
) -> tuple[Any, Start]:
    """The flags that are left out follow the records and the model. All three must then agree."""
    checkpoint, config = start.checkpoint, start.config
    models = "left_to_right" if config.left_to_right else "masked_lm"
    options = options.filled({"objective": opened[0].objective if opened else models})
    has_task = [records.next_sentence for records in opened[:1]]
    has_task += [checkpoint.field("next_sentence", True)] if checkpoint else []
    options = options.filled({"next_sentence": all(has_task) and options.objective == "masked_lm"})

    for records in opened:
        if records.objective != options.objective:
            raise UsageError(
                f"{records.name} was made for --objective={records.objective}, and this run is "
                f"{options.objective}. Create the records with --objective={options.objective}."
            )
        if options.next_sentence and not records.next_sentence:
            raise UsageError(
                f"{records.name} has no next-sentence labels. Give --next_sentence=false, or "
                "create the records with --next_sentence."
            )
    converts = options.do_train and "objective" in options.given and not options.resume_from
    if (checkpoint or config.left_to_right) and models != options.objective and not converts:
        raise UsageError(
            f"{checkpoint or options.bert_config_file} is a model for --objective={models}, and "
            f"this run is {options.objective}. Use records made for {models}; or, to convert the "
            f"model, start a new run from it with --objective={options.objective}."
        )
    left_to_right = options.objective == "left_to_right"
    if not options.next_sentence:
        log.info(f"The objective is {options.objective}, with no next-sentence task.")
    return options, start.with_config(dataclasses.replace(config, left_to_right=left_to_right))


def describe(
    job: Setup[Any], records: PretrainingRecords, held_out: PretrainingRecords | None
) -> None:
    if vocabulary := job.start.vocabulary:
        first = records.sample(SAMPLE_TOKENS // records.max_seq_length)
        job.describe("the first records", first | {"input_ids": first["text_ids"]})
        if held_out and records.objective == "masked_lm":
            scored = held_out.sample(SAMPLE_TOKENS // held_out.max_seq_length)
            loss = context_free_loss(first, scored, vocabulary)
            log.info(f"Held out, a model that ignores context has masked_lm_loss {loss:.4f}.")
