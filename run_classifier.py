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
from bertkit.flags import Tensors, UsageError, option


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
    from bertkit.data import classification, glue, labelled
    from bertkit.modeling import BertClassifier

    from bertkit.console import log
    from bertkit.scoring.classifier_outputs import Predictions
    from bertkit.training import Arrays, Run

    task = glue.find_task(options.task_name) if options.task_name else None
    options.task_name = task and task.name
    job = Run(options, task.name if task else "classifier", BertClassifier)
    splits = read(options, task)
    labels = choose_labels(job, task, splits.get("train"))
    pairs = {data.pairs is not None for data in splits.values()} or (
        {bool(task.pair)} if task else set()
    )
    if len((pairs | {job.settings.get("pairs")}) - {None}) > 1:
        raise UsageError(
            "Some of the data, or the model's own, is pairs of texts, and some single texts. Check "
            "the headers, and --text_pair_column."
        )
    if pairs:
        job.settings["pairs"] = pairs.pop()
    gold = {split: labelled.targets(data, labels) for split, data in splits.items()}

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


def read(options: Options, task: Any) -> dict[str, Any]:
    """The splits that this run needs, by name."""
    from bertkit.data import glue, labelled

    from bertkit.console import log

    named, splits = options.splits(), {}
    if task:
        if own := options.given & {"text_column", "text_pair_column", "label_column", "regression"}:
            raise UsageError(
                f"--{min(own)} is for data of your own. Leave it out, or leave out --task_name."
            )
        for split in task.files:
            kind, _, extra = split.partition(" ")
            if kind not in named or (extra and named[kind]):
                continue
            if path := named[kind] or glue.locate(
                task, split, options.data_dir, options.xnli_language
            ):
                splits[split] = glue.read(
                    task, path, options.encoding, options.xnli_language, needs_labels=kind != "test"
                )
            else:
                log.info(
                    f"{options.data_dir} has no {task.files[split]}, so the {extra} set is left "
                    "out."
                )
        return splits

    columns = labelled.Columns(options.text_column, options.text_pair_column, options.label_column)
    paths = {
        split: path or labelled.locate(split, options.data_dir) for split, path in named.items()
    }
    holds_out = "dev" in paths and not paths["dev"] and (options.train_file or paths.get("train"))
    if holds_out:
        paths = {"train": holds_out} | {
            split: path for split, path in paths.items() if split == "test"
        }
    for split, path in paths.items():
        if not path:
            raise UsageError(
                f"There is no {split} set. Give --{flags.SPLIT_FLAGS[split]}, or a GLUE task as "
                "--task_name."
            )
        splits[split] = labelled.read_labelled(
            path, columns, options.encoding, needs_labels=split != "test"
        )
    if "train" in splits and options.regression is None:
        options.regression = labelled.has_scores(splits["train"])
    if holds_out:
        train, splits["dev"] = labelled.hold_out(
            splits.pop("train"), options.seed, keep_classes=not options.regression
        )
        log.info(f"With no --eval_file, a random tenth of {holds_out} is held out as the dev set.")
        splits = ({"train": train} if options.do_train else {}) | splits
    return splits


def choose_labels(job: Any, task: Any, train: Any) -> tuple[str, ...]:
    """The task's or the training set's labels. Where the checkpoint has the same, its order wins."""
    from bertkit.data import glue, labelled

    from bertkit.console import log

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
