"""Fine-tunes BERT to classify or score a text, or a pair of texts (§4.1).

    python run_classifier.py --task_name=MRPC
    python run_classifier.py --train_file=reviews.csv --predict_file=new_reviews.csv

A GLUE task is downloaded, unless --data_dir has it. Files of your own are CSV, TSV, .xlsx or JSON.
The one new layer is W: the label is softmax(C·Wᵀ), or for a score just C·Wᵀ.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors, option


@dataclasses.dataclass
class Options(flags.FineTuningOptions, flags.TableOptions):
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
    holdout_seed: int | None = option(
        None, "Chooses the rows held out if there is no dev file. Default: --seed.", remembered=True
    )
    literal_labels: bool = option(
        False,
        "Each label is a class as it is written, even one such as food#price, 0,1 or -.",
        free=True,
        remembered=True,
    )
    decimal_mark: str | None = option(
        None,
        "In labels that are numbers. The other one marks thousands. Default: as they show.",
        choices=("point", "comma"),
        free=True,
        remembered=True,
    )


def loss(outputs: Tensors, batch: Tensors) -> Tensors:
    from bertkit.training import cross_entropy, weighted_sum

    logits, labels = outputs["logits"], batch["label_ids"]
    each = (logits[:, 0] - labels) ** 2 if logits.shape[1] == 1 else cross_entropy(logits, labels)
    return {"loss": weighted_sum(each, batch["example_weights"])}


def run(options: Options) -> None:
    from bertkit.cli.console import log
    from bertkit.data.features import classification
    from bertkit.data.readers import glue, labelled
    from bertkit.modeling import BertClassifier
    from bertkit.scoring.classifier_outputs import Predictions, file_names, in_googles_names
    from bertkit.tasks import classifier_data
    from bertkit.training import Arrays, Run
    from bertkit.training.run import ROWS_AT_ONCE

    options.task_name = options.task_name and glue.find_task(options.task_name).name
    job = Run(options, options.task_name or "classifier", BertClassifier)
    task = glue.find_task(options.task_name) if options.task_name else None
    splits = classifier_data.read(options, task, job.settings, job)
    labels = classifier_data.choose_labels(job, task, splits.get("train"))
    multi_label = classifier_data.is_multi_label(job)

    def encode(split: str, rows: slice) -> tuple[Tensors, Any]:
        texts, pairs = splits[split].texts, splits[split].pairs
        return classification.encode(
            job.start.tokenizer,
            texts[rows],
            pairs and pairs[rows],
            options.max_seq_length,
            pad=True,
        )

    gold, examples, results = {}, None, {"dev": ["errors.tsv"]}
    for split in splits:
        data = splits[split] = classifier_data.to_score(split, splits[split], labels)
        if not multi_label:
            gold[split] = labelled.targets(data, labels, optional=split.startswith("test"))
        features, cut = encode(split, slice(None if split == "train" else ROWS_AT_ONCE))
        job.describe(split + ", at its start" * (len(cut) < len(data)), features, cut, data.texts)
        if split == "train":
            examples = Arrays(features | {"label_ids": gold[split]})
        elif split.startswith("test"):
            results[split] = [*file_names(data, split, task).values()]
    job.build(examples, splits=splits, results=results, labels=labels, multi_label=multi_label)

    def predict(split: str) -> Predictions:
        outputs = job.predict_in_turns(
            len(splits[split]), lambda rows: encode(split, rows)[0], options.batch_size(split)
        )
        return Predictions(splits[split], gold.get(split), outputs["logits"], labels, multi_label)

    if examples:
        best_by = "spearman" if len(labels) == 1 else task.best_by if task else "accuracy"
        job.fine_tune(examples, loss, lambda: predict("dev").scores(), best_by)
    if options.do_eval:
        dev = predict("dev")
        metrics = dev.scores()
        if "dev mismatched" in splits:  # MNLI's second dev set
            other = predict("dev mismatched").scores()
            metrics |= {f"mismatched_{n}": other[n] for n in ("accuracy", "eval_examples")}
        if not dev.is_regression:
            log.info(f"\n{dev.by_class()}\n")
        job.report(metrics, in_googles_names(metrics))
        job.write({"errors.tsv": dev.errors()})
    for split in (split for split in splits if split.startswith("test")):
        test = predict(split)
        if split == "test":
            job.report_test(test.scores())
        job.write(test.streams(split, task))
    job.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
