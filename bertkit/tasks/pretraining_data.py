"""What run_pretraining.py learns from its records: the objective, and how the text suits them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ..cli.console import log
from ..data.pretraining.record_opening import PretrainingRecords
from ..errors import UsageError
from ..scoring.pretraining import context_free_loss
from ..training import Run

SAMPLE_TOKENS = 2**21  # of the records, on which the vocabulary and a baseline are measured


def settle_objective(job: Run, opened: Sequence[PretrainingRecords]) -> None:
    """The flags that are left out follow the records and the model. All three must then agree."""
    options: Any = job.options
    checkpoint, config = job.checkpoint, job.start.config
    models = "left_to_right" if config.left_to_right else "masked_lm"
    options.fill({"objective": opened[0].objective if opened else models})
    has_task = [records.next_sentence for records in opened[:1]]
    has_task += [checkpoint.field("next_sentence", True)] if checkpoint else []
    options.fill({"next_sentence": all(has_task) and options.objective == "masked_lm"})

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
    job.start.config = dataclasses.replace(config, left_to_right=left_to_right)
    if not options.next_sentence:
        log.info(f"The objective is {options.objective}, with no next-sentence task.")


def describe(job: Run, records: PretrainingRecords, held_out: PretrainingRecords | None) -> None:
    if vocabulary := job.start.vocabulary:
        first = records.sample(SAMPLE_TOKENS // records.max_seq_length)
        job.describe("the first records", first | {"input_ids": first["text_ids"]})
        if held_out and records.objective == "masked_lm":
            scored = held_out.sample(SAMPLE_TOKENS // held_out.max_seq_length)
            loss = context_free_loss(first, scored, vocabulary)
            log.info(f"Held out, a model that ignores context has masked_lm_loss {loss:.4f}.")
