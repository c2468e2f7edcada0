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
from bertkit.flags import Tensors, UsageError, describe, log, option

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
    max_predictions_per_seq: int = option(20, "If given, it must be that of the records.", least=1)
    num_train_steps: int = option(100_000, "The number of training steps.", least=1)
    num_warmup_steps: int = option(10_000, "The steps in which the learning rate rises.", least=0)
    max_eval_steps: int | None = option(
        None,
        "Batches to score. Default: all of --eval_file, or 100 of --input_file.",
        least=1,
        free=True,
    )
    eval_batch_size: int = 8
    stop_at_step: int | None = option(
        None,
        "Stop at this step of the schedule, for --resume_from to continue.",
        least=1,
        free=True,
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


def run(options: Options) -> Any:
    from bertkit.modeling import BertPretrainer
    from bertkit.scoring import pretraining
    from bertkit.tasks import pretraining_data, trial
    from bertkit.training import Records, Schedule, Task, make_plan

    plan = make_plan(options, "pretraining", BertPretrainer, default_checkpoint=None)
    options, here = plan.options, plan.devices.here
    train_name, dev_name = options.input_file, options.eval_file
    is_trial = not train_name and (options.do_train or (options.do_eval and not dev_name))
    with here():
        if is_trial:
            options, train_name, held_out = trial.make_records(options, plan.checkpoint)
            dev_name = dev_name or held_out
        train, dev, options = pretraining_data.read_splits(options, train_name, dev_name)
    opened = [records for records in (train, dev) if records]
    if not is_trial:
        plan.devices.require_shared(file.path for records in opened for file in records.files)
    setup = pretraining_data.open_model(dataclasses.replace(plan, options=options), opened)
    options = setup.options
    word_task = "next_token" if setup.start.config.left_to_right else "masked_lm"

    def examples_of(records: Any, limit: int = 0) -> Any:
        stored = Records(records.files, records.shapes, limit)
        with here():  # a trial's come from memory, since a TPU's hosts cannot read our files
            return stored.in_memory() if is_trial else stored

    if options.do_train or options.do_eval:
        with here():
            pretraining_data.describe(setup, train or dev, dev if train and dev_name else None)
    examples = examples_of(train) if options.do_train else None
    splits = {"dev": dev} if dev else {}
    built = setup.build(examples, splits=splits, next_sentence=options.next_sentence)

    def score() -> dict[str, float]:
        steps = options.max_eval_steps or (0 if dev_name else 100)
        scored = examples_of(dev, limit=steps * options.eval_batch_size)
        tallies = built.predict(scored, options.eval_batch_size, pretraining.tally)
        return pretraining.score(tallies, word_task)

    def show_baseline() -> None:
        log.info(f"Held out, before training: {describe(score())}")

    schedule = Schedule(options.learning_rate, options.num_train_steps, options.num_warmup_steps)
    if examples and schedule.warmup_steps > schedule.steps:
        log.warning(
            f"The run ends before its {schedule.warmup_steps:,} warm-up steps do. Lower "
            "--num_warmup_steps."
        )
    task = examples and Task(
        examples,
        functools.partial(loss, word_task=word_task),
        schedule,
        score if dev and (dev_name or options.eval_steps) else None,
        best_by="loss",
        # The original divides the masked-LM loss by the number of predictions plus 1e-5.
        epsilons={"masked_lm_weights": 1e-5},
        stop_at=options.stop_at_step,
    )
    trained = built.train(task, before=show_baseline if dev and dev_name else None)
    if options.do_eval:
        if not dev_name:
            log.info("With no --eval_file, these scores are on the first records of --input_file.")
        metrics = score()
        trained.report(metrics, {n: v for n, v in metrics.items() if n != "eval_examples"})
    outcome = trained.finish()
    if is_trial and not options.is_temporary:
        trial.show_next_command(options)
    return outcome


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
