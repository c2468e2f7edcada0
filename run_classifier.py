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
from bertkit.flags import Tensors, option


@dataclasses.dataclass
class Options(flags.ClassifierOptions, flags.HoldoutOptions):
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
    from bertkit.tasks.classifier import label_kinds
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
    if "start_logits" in batch:  # which keeps what the model knows of the absent labels
        losses += label_kinds.drift(logits - batch["start_logits"], kind, untaught)
    if "teacher_logits" in batch:
        taught = how.taught(logits, batch["teacher_logits"], temperature)
        losses = with_teacher(losses, taught, batch["teacher_share"])
    return {"loss": weighted_sum(losses, weights)}


def run(options: Options) -> Any:
    from bertkit.data.readers import glue
    from bertkit.modeling import BertClassifier
    from bertkit.tasks.classifier import decisions, examples, fine_tuning, reading, recipe
    from bertkit.tasks.classifier.predictions import Labels
    from bertkit.tasks.classifier.task import Classifier
    from bertkit.training import make_plan

    name = options.task_name and glue.find_task(options.task_name).name
    plan = make_plan(options.but(task_name=name), name or "classifier", BertClassifier)
    of_glue = glue.find_task(plan.options.task_name) if plan.options.task_name else None
    plan, splits, labels, kind, *_ = data = reading.prepare(plan, of_glue)
    for split, rows in splits.items():  # an unknown label is refused before any long work
        kind.gold(rows, labels, optional=split.startswith("test"))

    own_rows = None if of_glue else splits.get("train")
    setup = recipe.with_length(plan.open(), own_rows)
    setup = recipe.with_pooling(setup, kind.is_score or data.fits_head)
    setup = recipe.with_layers_and_weights(
        setup, own_rows, fits_head=data.fits_head, lacks_labels=bool(data.untaught)
    )
    task, options = Classifier(setup.tokenizer, setup.stored), setup.options
    built = setup.build(
        examples.prepare(setup, task, data),
        splits=splits,
        results=task.results(splits, of_glue),
        fits_head=data.fits_head,
        **data.head,
    )
    task = Classifier(setup.tokenizer, built.bundle.settings, built.model)

    def predict(split: str) -> Labels:
        confirm = partial(examples.confirm, setup, split)
        return task.predict(splits[split], built.runner(split), confirm)

    best_by = of_glue.best_by if of_glue else kind.supervision.best_by
    trained, out_of_fold = fine_tuning.run(built, task, data, loss, predict, best_by)
    dev = predict("dev") if "dev" in splits else None
    temperature = decisions.fit(trained, dev, out_of_fold)
    task = dataclasses.replace(task, settings=trained.bundle.settings)

    if options.do_eval and (scored := dev or out_of_fold):
        # MNLI has a second dev set.
        other = predict("dev mismatched").scores() if "dev mismatched" in splits else {}
        more = {f"mismatched_{n}": other[n] for n in ("accuracy", "eval_examples") if other}
        scored = task.labelled(scored.data, scored.gold, scored.logits / temperature)
        trained.report_on("dev", scored, more_scores=more)
    for split in (split for split in splits if split.startswith("test")):
        test = predict(split)
        trained.report_on(split, test, test.files(split, of_glue))
    return trained.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
