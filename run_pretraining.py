"""Pre-trains BERT on masked LM and next-sentence prediction (§3.1, A.2).

    python run_pretraining.py --input_file=docs/ --init_checkpoint=google-bert/bert-base-uncased
    python run_pretraining.py --input_file=records/train.tfrecord --model_size=base \\
        --eval_file=records/train.holdout.tfrecord --output_dir=output/my-bert \\
        --train_batch_size=256 --learning_rate=1e-4 --num_train_steps=1000000

It takes text, or records from create_pretraining_data.py, ours or Google's. With no --input_file,
a small model is pre-trained for a minute or so on text that comes with Python. --dry_run says what
a run will cost. The ablations of §5.1 are --next_sentence=false and --objective=left_to_right.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors, UsageError, flag, log, option

SIZES = ("tiny", "mini", "small", "medium", "base", "large")


@dataclasses.dataclass
class Options(flags.RunOptions, flags.ExampleOptions, flags.VocabularyOptions):
    input_file: str | None = option(
        None, "Text or records: files, folders or patterns, with commas between.", free=True
    )
    eval_file: str | None = option(
        None,
        "Text or records to score, each source apart too. Default: documents that are held out of "
        "text, or the first records of --input_file.",
        free=True,
    )
    model_size: str | None = option(None, "The size of a new model.", choices=SIZES)
    architecture: str | None = option(
        None, "The layers of a new model. Default: bert.", choices=("bert", "modernbert")
    )
    optimizer: str = option(
        "adam",
        "muon updates the layers' matrices by Muon, and the other weights by Adam.",
        choices=("adam", "muon"),
        required=True,
    )
    final_masked_lm_prob: float | None = option(
        None,
        "The share to predict at the last step. It moves there in a line from --masked_lm_prob.",
        above=0,
        most=1,
    )
    max_predictions_per_seq: int = option(
        20,
        "The most tokens to predict in an example. Default: that of the records, or enough.",
        least=1,
    )
    num_train_steps: int = option(100_000, "The number of training steps.", least=1)
    train_minutes: float | None = option(
        None,
        "Train for about so long, in place of --num_train_steps. With no model named, it also "
        "chooses a --model_size.",
        above=0,
        most=10**6,
    )
    num_warmup_steps: int = option(
        10_000,
        "The steps in which the learning rate rises. With text: at most a tenth of all.",
        least=0,
    )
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
    encoding: str = "utf-8"
    holdout_fraction: float | None = option(
        None,
        "The share of the text's documents to hold out. Default: 0.05, or less of a large source.",
        least=0,
        below=1,
    )
    holdout_method: str | None = option(
        None,
        "Hold out documents that have no copy in training, or any. Default: the first.",
        choices=("distinct", "any"),
        kept=True,
    )
    record_order: str | None = option(
        None,
        "Shuffle small blocks of the files, or long streams. Default: streams for many in a "
        "bucket.",
        choices=("blocks", "streams"),
    )

    def __post_init__(self) -> None:
        for name in ("model_size", "architecture", "optimizer"):
            setattr(self, name, getattr(self, name) and getattr(self, name).lower())
        super().__post_init__()
        if self.final_masked_lm_prob:
            if self.dynamic_masking is False or self.objective != "masked_lm" or not self.do_train:
                raise UsageError(
                    f"{flag('final_masked_lm_prob')} is for masks that are drawn in training, and "
                    "this run draws none. Leave it out."
                )
            self.dynamic_masking = True
        model = self.init_checkpoint or self.resume_from or self.bert_config_file
        for name, what in {"model_size": "a size", "architecture": "layers"}.items():
            if getattr(self, name) and model:
                raise UsageError(
                    f"{flag(name)} is for a new model, but {model} has {what} of its own. "
                    "Leave one out."
                )
        if self.train_minutes and (self.is_given("num_train_steps") or not self.do_train):
            raise UsageError(
                f"{flag('train_minutes')} sets the steps of a run that trains. Give it with "
                f"{flag('do_train')} and without {flag('num_train_steps')}, or leave it out."
            )
        if (
            self.do_train
            and self.input_file
            and not (self.model_size or model or self.train_minutes)
        ):
            raise UsageError(
                f"Say which model to train: {flag('model_size')} (tiny to large), "
                f"{flag('bert_config_file')} or {flag('init_checkpoint')}. With "
                f"{flag('train_minutes')}, a size is chosen."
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
    from bertkit.cli import workers
    from bertkit.modeling import BertPretrainer
    from bertkit.tasks.pretraining import budget, embedded_corpus, health, reading
    from bertkit.training import Job, Schedule, make_plan, overlap, recipes

    plan = make_plan(options, "pretraining", BertPretrainer, default_checkpoint=None)
    with plan.devices.here():
        data = reading.prepare(plan, workers.on_cores(plan.options.num_workers))
    word_task = data.word_task
    own_loss = functools.partial(loss, word_task=word_task)
    data = budget.fit(data, own_loss)
    rates = recipes.for_pretraining(data.setup.start.config, is_new=not plan.checkpoint)
    data = data.having(options := recipes.apply(data.setup.options, rates))
    examples = data.examples() if options.do_train else None
    splits = {"dev": data.dev} if data.dev else {}
    built = data.setup.build(examples, splits=splits, next_sentence=options.next_sentence)
    score = data.scorer(built)

    with plan.devices.here():
        context_free = data.context_free_loss()
    if context_free:
        rows = "Held out" if data.is_held_out else "On the records that are scored"
        log.info(f"{rows}, a model that ignores context has {word_task}_loss {context_free:.4f}.")
    schedule = Schedule(options.learning_rate, options.num_train_steps, options.num_warmup_steps)
    watch = health.Watch(
        built.folder, schedule, f"{word_task}_loss", context_free, options.keep_best
    )
    job = (
        None
        if examples is None
        else Job(
            examples,
            own_loss,
            schedule,
            score if data.is_held_out or options.eval_steps else None,
            best_by="loss",
            # The original divides the masked-LM loss by the number of predictions plus 1e-5.
            epsilons={"masked_lm_weights": 1e-5},
            stop_at=options.stop_at_step,
            score_steps=data.score_steps(schedule.steps),
            watch=watch,
            uses_muon=options.optimizer == "muon",
        )
    )
    if job:
        data.report_passes(job.last_step * options.train_batch_size)
    if job and schedule.warmup_steps > schedule.steps:
        log.warning(
            f"The run ends before its {schedule.warmup_steps:,} warm-up steps do. Lower "
            f"{flag('num_warmup_steps')}."
        )

    trained = built.train(job)
    if options.do_eval:
        if not data.is_held_out:
            log.info(
                f"With no {flag('eval_file')}, these scores are on the first records of "
                f"{flag('input_file')}."
            )
        metrics = score()
        googles = {n: v for n, v in metrics.items() if n != "eval_examples" and ":" not in n}
        trained.report(metrics | overlap.as_score(data.shared), googles)
        if job:
            watch(trained.step, metrics)
    outcome = trained.finish()
    if data.is_embedded and not options.is_temporary:
        embedded_corpus.show_next_command(options)
    return outcome


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
