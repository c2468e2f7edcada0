"""Pre-trains BERT on masked LM and next-sentence prediction (§3.1, A.2).

    python run_pretraining.py --input_file=docs/ --init_checkpoint=google-bert/bert-base-uncased
    python run_pretraining.py --input_file=records/train.tfrecord --model_size=base \\
        --eval_file=records/train.holdout.tfrecord --output_dir=output/my-bert \\
        --train_batch_size=256 --learning_rate=1e-4 --num_train_steps=1000000

The input is text, or records from bertkit's or Google's create_pretraining_data.py. With no
--input_file, a small model is pre-trained for a minute or so on text that comes with Python.
--dry_run estimates the time, memory and disk space of a run. The ablations of §5.1 are
--next_sentence=false and --objective=left_to_right.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bertkit import flags
from bertkit.flags import Tensors

if TYPE_CHECKING:
    from bertkit.training import Outcome


@dataclasses.dataclass
class Options(flags.PretrainingOptions):
    eval_batch_size: int = 8


def loss(outputs: Tensors, batch: Tensors, word_task: str = "masked_lm") -> Tensors:
    from bertkit.training import cross_entropy, weighted_sum

    words = cross_entropy(outputs["masked_lm_logits"], batch["masked_lm_ids"])
    terms = {f"{word_task}_loss": weighted_sum(words, batch["masked_lm_weights"])}
    if "next_sentence_logits" in outputs:
        pairs = cross_entropy(outputs["next_sentence_logits"], batch["next_sentence_labels"])
        terms["next_sentence_loss"] = weighted_sum(pairs, batch["example_weights"])
    return terms


def run(options: flags.PretrainingOptions) -> "Outcome":
    from bertkit.cli import workers
    from bertkit.modeling import BertPretrainer
    from bertkit.tasks.pretraining import reading, schedule
    from bertkit.tasks.pretraining.progress import Progress
    from bertkit.training import Job, Schedule, make_plan

    plan = make_plan(options, "pretraining", BertPretrainer, default_checkpoint=None)
    data = reading.prepare(plan, workers.on_cores(plan.options.num_workers))
    named_loss = functools.partial(loss, word_task=data.options.word_task)
    data = schedule.resolve(plan, data, named_loss)

    options = data.options
    examples = data.examples() if options.do_train else None
    splits = {"dev": data.dev} if data.dev else {}
    built = data.setup.build(examples, splits=splits, next_sentence=options.next_sentence)

    rates = Schedule(options.learning_rate, options.num_train_steps, options.num_warmup_steps)
    progress, job = Progress(data, built, rates), None
    if examples:
        job = Job(
            examples,
            named_loss,
            rates,
            progress.score if data.held_out or options.eval_steps else None,
            best_by="loss",
            # The original divides the masked-LM loss by the number of predictions plus 1e-5.
            epsilons={"masked_lm_weights": 1e-5},
            stop_at=options.stop_at_step,
            score_steps=data.score_steps(rates.steps),
            watch=progress.watch,
            uses_muon=options.optimizer == "muon",
            true_count=sum(data.sizes()),
        )
    trained = built.train(job)
    if options.do_eval:
        progress.report(trained)
    outcome = trained.finish()
    progress.suggest_next_command()
    return outcome


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
