"""Pre-trains BERT on masked LM and next-sentence prediction (§3.1, A.2).

    python run_pretraining.py --input_file=records/train.tfrecord --model_size=base \\
        --eval_file=records/train.holdout.tfrecord --output_dir=output/my-bert \\
        --train_batch_size=256 --learning_rate=1e-4 --num_train_steps=1000000

The records come from create_pretraining_data.py, ours or Google's. With no --input_file, a small
model is pre-trained for a minute or so on text that comes with Python. The ablations of §5.1 are
--next_sentence=false and --objective=left_to_right.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors, UsageError, option

SIZES = ("tiny", "mini", "small", "medium", "base", "large")


@dataclasses.dataclass
class Options(flags.RunOptions, flags.ObjectiveOptions):
    input_file: str | None = option(
        None, "The records: files, folders or patterns, with commas between.", free=True
    )
    eval_file: str | None = option(
        None, "Held-out records to score. Default: the first of --input_file.", free=True
    )
    model_size: str | None = option(None, "The size of a new model.", choices=SIZES)
    max_predictions_per_seq: int = option(
        20, "As in the records, from which both lengths are read.", least=1
    )
    num_train_steps: int = option(100_000, "Updates in all.", least=1)
    num_warmup_steps: int = option(10_000, "Updates in which the rate rises.", least=0)
    max_eval_steps: int | None = option(
        None,
        "Batches to score. Default: all of --eval_file, or 100 of --input_file.",
        least=1,
        free=True,
    )
    eval_batch_size: int = 8
    stop_at_step: int | None = option(
        None, "End here, in mid-schedule, for --resume_from to go on from.", least=1, free=True
    )

    def __post_init__(self) -> None:
        self.model_size = self.model_size and self.model_size.lower()
        super().__post_init__()
        model = self.init_checkpoint or self.resume_from or self.bert_config_file
        if self.model_size and model:
            raise UsageError(
                f"--model_size is for a new model, but {model} has a size of its own. Leave one "
                "out."
            )
        if self.do_train and self.input_file and not (self.model_size or model):
            raise UsageError(
                "Say which model to train: --model_size (tiny to large), --bert_config_file or "
                "--init_checkpoint."
            )
        if self.add_tokens:
            raise UsageError(
                "Give --add_tokens to create_pretraining_data.py, and leave it out here. The "
                "records carry the new words, and the model gains them by itself."
            )
        if self.keep_best and self.input_file and not self.eval_file:
            raise UsageError(
                "--keep_best needs held-out records to go by. Name them with --eval_file."
            )


def loss(outputs: Tensors, batch: Tensors, word_task: str = "masked_lm") -> Tensors:
    from bertkit.training import cross_entropy, weighted_sum

    words = cross_entropy(outputs["masked_lm_logits"], batch["masked_lm_ids"])
    terms = {f"{word_task}_loss": weighted_sum(words, batch["masked_lm_weights"])}
    if "next_sentence_logits" in outputs:
        pairs = cross_entropy(outputs["next_sentence_logits"], batch["next_sentence_labels"])
        terms["next_sentence_loss"] = weighted_sum(pairs, batch["example_weights"])
    return terms


def run(options: Options) -> None:
    from bertkit.cli.console import describe, log
    from bertkit.modeling import BertPretrainer
    from bertkit.scoring import pretraining
    from bertkit.tasks import pretraining_data, trial
    from bertkit.training import Records, Run, Schedule, Task, find_start

    job = Run(options, "pretraining", BertPretrainer, default_checkpoint=None)
    is_trial = not options.input_file and (
        options.do_train or (options.do_eval and not options.eval_file)
    )
    train_name, dev_name = options.input_file, options.eval_file
    with job.devices.here():
        if is_trial:
            train_name, held_out = trial.prepare(job)
            dev_name = dev_name or held_out
        train, dev = read(options, train_name, dev_name)
    opened = [records for records in (train, dev) if records]

    def examples_of(records: Any, limit: int = 0) -> Any:
        stored = Records(records.files, records.shapes, limit)
        if is_trial:  # from memory, since a TPU's hosts cannot read this machine's files
            with job.devices.here():
                return stored.in_memory()
        return stored

    if not is_trial:
        job.devices.require_shared(file.path for records in opened for file in records.files)
    vocabulary = next((records.vocabulary for records in opened if records.vocabulary), None)
    job.start = find_start(
        options, job.checkpoint, size=options.model_size or "tiny", of_records=vocabulary
    )
    if not opened and not job.settings:  # someone else's model, to export at its full length
        options.fill({"max_seq_length": job.start.config.max_position_embeddings})
    pretraining_data.settle_objective(job, opened)
    word_task = "next_token" if job.start.config.left_to_right else "masked_lm"
    for records in opened:
        records.require_fit(job.start.config.vocab_size, job.start.config.max_position_embeddings)

    if options.do_train or options.do_eval:
        with job.devices.here():
            pretraining_data.describe(job, train or dev, dev if train and dev_name else None)
    examples = examples_of(train) if options.do_train else None
    job.build(examples, splits={"dev": dev} if dev else {}, next_sentence=options.next_sentence)

    def score() -> dict[str, float]:
        steps = options.max_eval_steps or (0 if dev_name else 100)
        scored = examples_of(dev, limit=steps * options.eval_batch_size)
        tallies = job.predict(scored, options.eval_batch_size, pretraining.tally)
        return pretraining.score(tallies, word_task)

    def show_baseline() -> None:
        log.info(f"Held out, before training: {describe(score())}")

    if examples:
        schedule = Schedule(
            options.learning_rate, options.num_train_steps, options.num_warmup_steps
        )
        if schedule.warmup_steps > schedule.steps:
            log.warning(
                f"The run ends before its {schedule.warmup_steps:,} warm-up steps do. Lower "
                "--num_warmup_steps."
            )
        terms = functools.partial(loss, word_task=word_task)
        task = Task(examples, terms, schedule, best_by="loss", stop_at=options.stop_at_step)
        # The original divides the masked-LM loss by the number of predictions plus 1e-5.
        task.epsilons = {"masked_lm_weights": 1e-5}
        task.score = score if dev and (dev_name or options.eval_steps) else None
        job.train(task, before=show_baseline if dev and dev_name else None)
    if options.do_eval:
        if not dev_name:
            log.info("With no --eval_file, these scores are on the first records of --input_file.")
        metrics = score()
        job.report(metrics, googles={n: v for n, v in metrics.items() if n != "eval_examples"})
    job.finish()
    if is_trial:
        trial.show_next_command(options)


def read(options: Options, train_name: str | None, dev_name: str | None) -> tuple[Any, Any]:
    """The records to train on and to score, as far as this run needs them. They set the lengths."""
    from bertkit.data.pretraining.record_opening import open_records

    needs_train = options.do_train or (options.needs_dev and not dev_name)
    train = open_records(train_name) if train_name and needs_train else None
    dev = (
        (open_records(dev_name) if dev_name else train)
        if options.needs_dev or options.eval_file
        else None
    )
    if records := train or dev:
        for name in ("max_seq_length", "max_predictions_per_seq"):
            if name in options.given and getattr(options, name) != getattr(records, name):
                raise UsageError(
                    f"--{name} is {getattr(options, name)}, but {records.name} was made with "
                    f"{getattr(records, name)}. Leave the flag out."
                )
        options.max_predictions_per_seq = records.max_predictions_per_seq
        options.max_seq_length = records.max_seq_length
    if train and dev and dev_name:
        train.require_apart(dev)
    return train, dev


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
