"""Fine-tunes BERT to classify or score a text, or a pair of texts (§4.1).

    python run_classifier.py --task_name=MRPC
    python run_classifier.py --train_file=reviews.csv --predict_file=new_reviews.csv

A GLUE task is downloaded, unless --data_dir has it. Files of your own are CSV, TSV or JSON Lines.
The one new layer is W: the label is softmax(C·Wᵀ), or for a score just C·Wᵀ.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors, option


@dataclasses.dataclass
class Options(flags.FineTuningOptions):
    task_name: str | None = option(
        None,
        "CoLA, SST-2, MRPC, STS-B, QQP, MNLI, QNLI, RTE, WNLI or XNLI. Leave it out for your own "
        "data.",
    )
    text_column: str | None = option(
        None, "The text's column, if its name is unusual.", remembered=True
    )
    text_pair_column: str | None = option(
        None, "The second text's column, likewise.", remembered=True
    )
    label_column: str | None = option(None, "The label's column, likewise.", remembered=True)
    regression: bool | None = option(
        None, "The labels are scores, not classes. Default: if they have decimals."
    )
    xnli_language: str = option("zh", "The language of XNLI's rows.")
    learning_rate: float = 2e-5


def loss(outputs: Tensors, batch: Tensors) -> Tensors:
    from bertkit.training import cross_entropy, weighted_sum

    logits, labels = outputs["logits"], batch["label_ids"]
    each = (logits[:, 0] - labels) ** 2 if logits.shape[1] == 1 else cross_entropy(logits, labels)
    return {"loss": weighted_sum(each, batch["example_weights"])}


def run(options: Options) -> None:
    from bertkit.classifier_splits import note_pairs, read_glue, read_own
    from bertkit.console import log
    from bertkit.data import classification, glue, labelled
    from bertkit.modeling import BertClassifier
    from bertkit.scoring.classifier_outputs import Predictions
    from bertkit.training import Arrays, Run

    task = glue.find_task(options.task_name) if options.task_name else None
    options.task_name = task and task.name
    job = Run(options, task.name if task else "classifier", BertClassifier)
    splits = read_glue(options, task) if task else read_own(options, job.settings)
    note_pairs(splits, task, job.settings)
    labels = choose_labels(job, task, splits.get("train"))
    gold = {
        split: labelled.targets(data, labels, optional=split.startswith("test"))
        for split, data in splits.items()
    }

    examples = {}
    for split, data in splits.items():
        features, cut = classification.encode(
            job.start.tokenizer, data.texts, data.pairs, options.max_seq_length, pad=True
        )
        job.describe(split, features, cut)
        examples[split] = Arrays(
            features | ({"label_ids": gold[split]} if split == "train" else {})
        )
    job.build(examples.get("train"), labels=labels)

    def predict(split: str) -> Predictions:
        size = options.eval_batch_size if split.startswith("dev") else options.predict_batch_size
        return Predictions(
            splits[split], gold[split], job.predict(examples[split], size)["logits"], labels
        )

    if options.do_train:
        best_by = "spearman" if len(labels) == 1 else task.best_by if task else "accuracy"
        job.fine_tune(examples["train"], loss, lambda: predict("dev").scores(), best_by)
    if options.do_eval:
        dev = predict("dev")
        metrics = dev.scores()
        if "dev mismatched" in splits:
            metrics |= {
                f"mismatched_{n}": v
                for n, v in predict("dev mismatched").scores().items()
                if n in ("accuracy", "eval_examples")
            }
        if len(labels) > 1:
            log.info(f"\n{dev.by_class()}\n")
        job.report(
            metrics,
            googles={
                f"eval_{n}": metrics[n]
                for n in ("accuracy", "pearson", "spearman", "loss")
                if n in metrics
            }
            | {"loss": metrics["loss"]},
        )
        job.write({"errors.tsv": dev.errors()})
    for split in (split for split in splits if split.startswith("test")):
        test = predict(split)
        written = {"_".join(["test_results", *split.split()[1:]]) + ".tsv": test.googles_file()}
        if task:
            written[f"{glue.LEADERBOARD_NAMES.get((task.name, split), task.name)}.tsv"] = (
                test.leaderboard_file(task)
            )
        if split == "test":
            written.update([test.with_input_rows()])
            job.report_test(test.scores())
        job.write(written)
    job.finish()


def choose_labels(job: Any, task: Any, train: Any) -> tuple[str, ...]:
    """The task's or the training set's labels. If the checkpoint has the same, its order wins."""
    from bertkit.console import log
    from bertkit.data import glue, labelled

    labels = (
        task.labels
        if task
        else train and (glue.REGRESSION if job.options.regression else labelled.class_names(train))
    )
    size, stored = (
        job.checkpoint.head_size(job.head.architecture),
        job.checkpoint.labels(job.head.architecture),
    )
    labels = (
        labels or stored or (glue.REGRESSION if size == 1 else tuple(map(str, range(size or 2))))
    )
    if (
        stored
        and len(stored) == len(labels)
        and (not train or {*map(str.casefold, stored)} == {*map(str.casefold, labels)})
    ):
        labels = stored
    if train and not stored and size == len(labels):
        log.info(f"{job.checkpoint} has a head of this size with no label names. It is kept.")
    log.info(
        "The labels are scores."
        if len(labels) == 1
        else f"Labels: {', '.join(labels[:20])}{', …' * (len(labels) > 20)}."
    )
    return tuple(labels)


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
