"""Fine-tunes BERT to find named entities, as on CoNLL-2003 (§5.3).

    python run_ner.py --data_dir=conll2003
    python run_ner.py --train_file=train.conll --eval_file=dev.conll --predict_file=test.conll

The files have a word and its tag on each line, in IOB1, IOB2 or BIOES, and a blank line after each
sentence. Tables of tokens and tags are also accepted, as are span exports from doccano, Label
Studio and Prodigy. The head is one linear layer that classifies the first token of each word, with
no CRF. With --feature_layers, the encoder is frozen, and the selected layers feed a BiLSTM.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from bertkit import flags
from bertkit.flags import Tensors

if TYPE_CHECKING:
    from bertkit.training import Outcome


@dataclasses.dataclass
class Options(flags.NerOptions):
    max_seq_length: int = 256
    train_batch_size: int = 16
    num_train_epochs: float = 4.0


def loss(
    outputs: Tensors, batch: Tensors, temperature: float = 2.0, untaught: Sequence[int] = ()
) -> Tensors:
    from keras import ops

    from bertkit.training import cross_entropy, softened_cross_entropy, weighted_sum, with_teacher

    losses = cross_entropy(outputs["logits"], batch["label_ids"])
    if untaught:  # O, which is first, may also be an entity of a type that the data does not mark
        log_probabilities = ops.take(ops.log_softmax(outputs["logits"]), ops.array(untaught), -1)
        if "untaught_probabilities" in batch:
            outside = ops.sum(batch["untaught_probabilities"] * log_probabilities, -1)
        else:
            outside = ops.logsumexp(log_probabilities, -1)
        losses = ops.where(batch["label_ids"] == untaught[0], -outside, losses)
    if "teacher_logits" in batch:
        distilled = softened_cross_entropy(outputs["logits"], batch["teacher_logits"], temperature)
        losses = with_teacher(losses, distilled, batch["teacher_share"])
    return {"loss": weighted_sum(losses, batch["label_weights"])}


def run(options: flags.NerOptions) -> "Outcome":
    from bertkit.interface import HeadInfo
    from bertkit.modeling import BertTokenClassifier
    from bertkit.tasks.ner import head, reading, retyped, rules
    from bertkit.tasks.ner.rehearsal import Rehearsal
    from bertkit.tasks.ner.task import Ner
    from bertkit.training import make_plan

    plan = make_plan(options, "ner", BertTokenClassifier, "google-bert/bert-base-cased")
    data = reading.read_splits(plan)

    setup, splits = plan.open(data), data.splits
    tags = head.choose(setup, train := splits.get("train"))
    rehearsal = Rehearsal.of(plan, setup, tags)  # keeps any types that the new data lacks
    setup = setup.with_schedule([partial(retyped.rule, setup=setup, train=train, head=tags)])
    task = Ner(setup.tokenizer, setup.stored, head_info=HeadInfo(tags.labels))
    built = setup.build(
        task.examples(setup, splits),
        splits=splits,
        results=task.results(splits),
        settings={**rehearsal.settings, **rules.decoding(setup.options, tags.labels)},
        schedule_rules=[
            *rehearsal.schedule_rules,
            partial(rules.few_rows, sentences=len(train or ())),
        ],
        labels=tags.labels,
        features=tags.features,
    )
    built = rehearsal.added_to(built)
    built.freeze_lower_layers(built.options.frozen_layers)

    trained = built.fine_tune(
        partial(loss, temperature=built.options.teacher_temperature, untaught=tags.untaught),
        lambda: built.predictions("dev").scores(),
        best_by="f1",
    )
    if built.options.do_eval:
        trained.report_on("dev", built.predictions("dev"))
    if built.options.do_predict:
        trained.report_on("test", built.predictions("test"))
    return trained.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
