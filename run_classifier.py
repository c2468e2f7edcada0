"""Fine-tunes BERT to classify or score a text, or a pair of texts (§4.1).

    python run_classifier.py --task_name=MRPC
    python run_classifier.py --train_file=reviews.csv --predict_file=new_reviews.csv

A GLUE task is downloaded, unless --data_dir has it. Files of your own are CSV, TSV, .xlsx or JSON.
The one new layer is W: the label is softmax(C·Wᵀ), or for a score just C·Wᵀ. Where a row has any
number of labels, each has its own sigmoid.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors, log, option


@dataclasses.dataclass
class Options(flags.ClassifierOptions):
    task_name: str | None = option(
        None,
        "CoLA, SST-2, MRPC, STS-B, QQP, MNLI, QNLI, RTE, WNLI or XNLI. Leave it out for your own "
        "data.",
    )
    text_column: str | None = option(
        None, "The text's column, if its name is unusual; or several to join.", remembered=True
    )
    text_pair_column: str | None = option(
        None, "The column of a pair's second text, if its name is unusual.", remembered=True
    )
    label_column: str | None = option(
        None,
        "The label's column, if its name is unusual; or a 0/1 column for each label.",
        remembered=True,
    )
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
        "The decimal mark of numeric labels. The other one marks thousands. Default: as they show.",
        choices=("point", "comma"),
        free=True,
        remembered=True,
    )

    @property
    def is_papers_task(self) -> bool:
        return bool(self.task_name)


def loss(
    outputs: Tensors,
    batch: Tensors,
    kind: Any = None,
    pooling: str | None = None,
    temperature: float = 2.0,
    untaught: Sequence[int] = (),
) -> Tensors:
    """Cross-entropy for a class or for each label of a set, and the squared error for a score."""
    import tensorflow as tf

    from bertkit.data.features import long_texts
    from bertkit.scoring import label_kinds
    from bertkit.training import weighted_sum, with_teacher

    logits, weights = outputs["logits"], batch["example_weights"]
    if pooling:
        logits = long_texts.pool(logits, batch["text_of_row"], tf.size(weights), pooling)
    kind = kind or label_kinds.of_head(logits.shape[1])
    logits, how = kind.widen(logits), kind.supervision
    # A label that the training set lacks is not taught as one that no row has.
    is_taught = [label not in untaught for label in range(logits.shape[1])]
    losses = how.losses(
        tf.where(is_taught, logits, -1e4) if untaught else logits, batch["label_ids"]
    )
    if "teacher_logits" in batch:
        taught = how.taught(logits, batch["teacher_logits"], temperature)
        losses = with_teacher(losses, taught, batch["teacher_share"])
    return {"loss": weighted_sum(losses, weights)}


def run(options: Options) -> Any:
    import numpy as np

    from bertkit.data.features import long_texts
    from bertkit.data.readers import glue
    from bertkit.modeling import BertClassifier
    from bertkit.scoring import baselines, classes
    from bertkit.scoring.classifier_outputs import Predictions, file_names, in_googles_names
    from bertkit.tasks import (
        classifier_data,
        classifier_recipe,
        classifier_rows,
        decisions,
        frozen_head,
    )
    from bertkit.training import make_plan

    name = options.task_name and glue.find_task(options.task_name).name
    plan = make_plan(options.but(task_name=name), name or "classifier", BertClassifier)
    task = glue.find_task(plan.options.task_name) if plan.options.task_name else None
    plan, splits, labels, kind, *_ = prepared = classifier_data.prepare(plan, task)
    gold = {s: kind.gold(data, labels, optional=s.startswith("test")) for s, data in splits.items()}
    setup = classifier_recipe.with_length(plan.open(), None if task else splits.get("train"))
    setup = classifier_recipe.with_pooling(setup, kind.is_score or prepared.fits_head)
    options = setup.options

    examples = (
        classifier_rows.training_set(setup, splits["train"], gold["train"], labels, kind)
        if options.do_train
        else None
    )
    for split in [split for split in splits if split != "train"]:
        classifier_rows.survey(setup, split, splits[split])
    tests = [split for split in splits if split.startswith("test")]
    results = {split: [*file_names(splits[split], split, task).values()] for split in tests}
    built = setup.build(
        examples,
        splits=splits,
        results=classes.with_results({"dev": ["errors.tsv"]} | results),
        fits_head=prepared.fits_head,
        **prepared.head,
    )

    in_folds = bool(options.do_eval) and "dev" not in splits
    if prepared.fits_head:
        out_of_fold = frozen_head.fit(built, splits["train"], gold["train"], in_folds=in_folds)

    def predict(split: str) -> Predictions:
        if split == "dev" and in_folds:
            return Predictions(splits["train"], gold["train"], out_of_fold, labels, kind)
        logits = classifier_rows.predict(setup, built, splits[split], options.batch_size(split))
        logits = np.asarray(kind.widen(logits))
        known = classifier_rows.confirmed(setup, split, splits[split], gold[split], logits, labels)
        return Predictions(splits[split], known, logits, labels, kind, options.label_separator)

    pooling = options.window_pooling if options.long_texts == "windows" else None
    trained = built.fine_tune(
        partial(
            loss,
            kind=kind,
            pooling=pooling,
            temperature=options.teacher_temperature,
            untaught=prepared.untaught,
        ),
        None if in_folds else lambda: predict("dev").scores(),
        task.best_by if task else kind.supervision.best_by,
        partial(long_texts.as_rows, drop_empty=not options.static_shapes) if pooling else dict,
    )
    if options.do_train and options.recipe == "auto" and built.model.mean_pooling:
        frozen_head.sharpen(
            built.model,
            gold["train"],
            lambda rows: classifier_rows.predict(
                setup, built, splits["train"].where(rows), options.eval_batch_size
            ),
        )
    kind = decisions.fit(trained, kind, partial(predict, "dev"))
    if options.do_eval:
        dev = predict("dev")
        metrics = dev.scores()
        if "dev mismatched" in splits:  # MNLI's second dev set
            other = predict("dev mismatched").scores()
            metrics |= {f"mismatched_{n}": other[n] for n in ("accuracy", "eval_examples")}
        if table := dev.by_class():
            log.info(f"\n{table}\n")
        trained.report(metrics, in_googles_names(metrics), baselines.of_labels(dev.gold, labels))
        trained.write({"errors.tsv": dev.errors()} | dev.class_files())
    for split in tests:
        test = predict(split)
        if split == "test":
            trained.report_test(test.scores(), test.class_files("test_"))
        trained.write(test.streams(split, task))
    return trained.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
