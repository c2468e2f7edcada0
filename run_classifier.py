"""Fine-tunes BERT to classify or score a text, or a pair of texts (§4.1).

    python run_classifier.py --task_name=MRPC
    python run_classifier.py --train_file=reviews.csv --predict_file=new_reviews.csv

A GLUE task is downloaded, unless --data_dir has it. Files of your own are CSV, TSV, .xlsx or JSON.
The one new layer is W: the label is softmax(C·Wᵀ), or for a score just C·Wᵀ.
"""

import dataclasses
from collections.abc import Sequence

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
    holdout_seed: int | None = option(
        None, "Chooses the rows held out if there is no dev file. Default: --seed.", remembered=True
    )


def loss(outputs: Tensors, batch: Tensors) -> Tensors:
    from bertkit.training import cross_entropy, weighted_sum

    logits, labels = outputs["logits"], batch["label_ids"]
    each = (logits[:, 0] - labels) ** 2 if logits.shape[1] == 1 else cross_entropy(logits, labels)
    return {"loss": weighted_sum(each, batch["example_weights"])}


def run(options: Options) -> None:
    from bertkit import classifier_data
    from bertkit.console import log
    from bertkit.data import classification, glue, labelled
    from bertkit.modeling import BertClassifier
    from bertkit.scoring.classifier_outputs import Predictions, in_googles_names
    from bertkit.training import Arrays, Run

    task = glue.find_task(options.task_name) if options.task_name else None
    options.task_name = task.name if task else None
    job = Run(options, options.task_name or "classifier", BertClassifier)
    splits = classifier_data.read(options, task, job.settings)
    labels = classifier_data.choose_labels(job, task, splits.get("train"))

    gold, examples = {}, {}
    for split, data in splits.items():
        gold[split] = labelled.targets(data, labels, optional=split.startswith("test"))
        features, cut = classification.encode(
            job.start.tokenizer, data.texts, data.pairs, options.max_seq_length, pad=True
        )
        job.describe(split, features, cut, data.texts)
        if split == "train":
            features["label_ids"] = gold[split]
        examples[split] = Arrays(features)
    job.build(examples.get("train"), labels=labels)

    def predict(split: str) -> Predictions:
        logits = job.predict(examples[split], options.batch_size(split))["logits"]
        return Predictions(splits[split], gold[split], logits, labels)

    if options.do_train:
        best_by = "spearman" if len(labels) == 1 else task.best_by if task else "accuracy"
        job.fine_tune(examples["train"], loss, lambda: predict("dev").scores(), best_by)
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
        job.write(test.files(split, task))
    job.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
