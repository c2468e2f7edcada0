"""Fine-tunes BERT to classify or score a text, or a pair of texts (§4.1).

    python run_classifier.py --task_name=MRPC
    python run_classifier.py --train_file=reviews.csv --predict_file=new_reviews.csv
    python run_classifier.py --classes=billing,delivery,refund --unlabelled_file=tickets.txt

A GLUE task is downloaded, unless --data_dir has it. Your own data can be CSV, TSV, Excel, JSON,
JSON Lines, Parquet or Arrow. The head is one linear layer W on the pooled [CLS] vector C. Class
probabilities are softmax(C·Wᵀ), and a regression output is C·Wᵀ. In multi-label classification,
each label has its own sigmoid.
"""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bertkit import flags
from bertkit.flags import Tensors

if TYPE_CHECKING:
    from bertkit.tasks.classifier.label_kinds import LabelKind
    from bertkit.training import Outcome


@dataclasses.dataclass
class Options(flags.ClassifierOptions):
    learning_rate: float = 2e-5  # the paper's. For --recipe=auto, see bertkit/options/auto.py.


def loss(
    outputs: Tensors,
    batch: Tensors,
    kind: "LabelKind | None" = None,
    pooling: str | None = None,
    temperature: float = 2.0,
    untaught: Sequence[int] = (),
) -> Tensors:
    """Cross-entropy for a class or for each label of a set, and the squared error for a score.

    Args:
        kind: which of those the labels are. Their losses are in tasks/classifier/label_kinds.py.
        pooling: how to combine the windows of a long text, if it is read in windows.
        temperature: that of distillation, if the batch has a teacher's logits.
        untaught: the labels of a kept head that the training set lacks.
    """
    from keras import ops

    from bertkit.tasks.classifier import label_kinds, windows
    from bertkit.training import weighted_sum, with_teacher

    logits, weights = outputs["logits"], batch["example_weights"]
    if pooling:
        logits = windows.pool(logits, batch["text_of_row"], weights, pooling)
    kind = kind or label_kinds.of_head(logits.shape[1])
    logits = kind.widen(logits)
    # An untaught label gets a logit of -1e4, so the model does not learn that no row has it.
    is_taught = [label not in untaught for label in range(logits.shape[1])]
    taught_logits = ops.where(ops.array(is_taught), logits, -1e4) if untaught else logits
    losses = kind.supervision.losses(taught_logits, batch["label_ids"])
    if "start_logits" in batch:  # staying near them keeps what the model knows of those labels
        losses += label_kinds.drift(logits - batch["start_logits"], kind, untaught)
    if "teacher_logits" in batch:
        distilled = kind.supervision.taught(logits, batch["teacher_logits"], temperature)
        losses = with_teacher(losses, distilled, batch["teacher_share"])
    return {"loss": weighted_sum(losses, weights)}


def run(options: flags.ClassifierOptions) -> "Outcome":
    from bertkit.modeling import BertClassifier
    from bertkit.tasks.classifier import examples, fine_tuning, reading, scoring
    from bertkit.training import make_plan

    plan = make_plan(options, reading.run_name(options), BertClassifier)
    data = reading.read_splits(plan)

    setup = plan.open(data, data.model_rules())
    train = examples.encode(setup, data)
    built = setup.build(
        train,
        splits=data.splits,
        results=data.result_files(),
        settings=data.thresholds(setup.options),
        fits_head=data.fits_head,
        epoch_size=examples.epoch_size(train),
        schedule_rules=data.schedule_rules(),
        **data.head_arguments(setup),
    )

    trained, dev = fine_tuning.run(built, data, loss)
    if built.options.do_eval and dev:
        trained.report_on("dev", dev, more_scores=scoring.mismatched_scores(built, trained.bundle))
    for split in data.test_splits:
        test = scoring.predict(built, trained.bundle, split)
        trained.report_on(split, test, test.files(split, data.glue_task))
    return trained.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
