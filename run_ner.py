"""Fine-tunes BERT to find named entities, as on CoNLL-2003 (§5.3).

    python run_ner.py --data_dir=conll2003
    python run_ner.py --train_file=train.conll --eval_file=dev.conll --predict_file=test.conll

The files have a word and its tag on each line, in IOB1, IOB2 or BIOES, and a blank line after each
sentence. Or they are tables, with tokens and tags, or texts and spans from doccano, Label Studio or
Prodigy. The one new layer classifies each word's first piece; there is no CRF. With
--feature_layers the encoder is frozen instead, and those of its layers feed a BiLSTM.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors, UsageError, flag, option


@dataclasses.dataclass
class Options(
    flags.FineTuningOptions,
    flags.ColumnsOptions,
    flags.LabelOptions,
    flags.TagFileOptions,
    flags.TeacherOptions,
    flags.BiLSTMOptions,
    flags.HoldoutOptions,
):
    document_context: bool = option(
        True,
        "Fill each sentence's row with its document, in files that mark them with -DOCSTART-.",
        remembered=True,
    )
    max_seq_length: int = 256
    train_batch_size: int = 16
    num_train_epochs: float = 4.0
    feature_layers: str | None = option(
        None,
        "The feature-based approach. Layers with commas between (0 is the first, -1 the last), "
        "`all` or `embeddings`.",
    )
    feature_mix: str = option(
        "concat", "How the --feature_layers are joined.", choices=("concat", "weighted")
    )
    lstm_size: int = option(768, "The BiLSTM's units in each direction.", least=1)

    def __post_init__(self) -> None:
        if self.feature_layers:
            if "freeze_encoder" in self.given and not self.freeze_encoder:
                raise UsageError(
                    f"{flag('feature_layers')} needs a frozen encoder. Leave out "
                    f"{flag('freeze_encoder', False)}."
                )
            self.freeze_encoder = True
            if self.bilstm:
                raise UsageError(
                    f"{flag('feature_layers')} has a BiLSTM of its own. Leave out {flag('bilstm')}."
                )
        elif self.is_given("feature_mix"):
            raise UsageError(
                f"{flag('feature_mix')} needs {flag('feature_layers')}, such as -1,-2,-3,-4."
            )
        elif self.is_given("lstm_size") and not self.bilstm:
            raise UsageError(
                f"{flag('lstm_size')} needs {flag('feature_layers')}, such as -1,-2, or "
                f"{flag('bilstm')}."
            )
        super().__post_init__()


def loss(
    outputs: Tensors, batch: Tensors, temperature: float = 2.0, untaught: Sequence[int] = ()
) -> Tensors:
    import tensorflow as tf

    from bertkit.training import cross_entropy, softened_cross_entropy, weighted_sum, with_teacher

    losses = cross_entropy(outputs["logits"], batch["label_ids"])
    if untaught:  # O, which is first, may also be an entity of a type that the data does not mark
        log_probabilities = tf.gather(tf.nn.log_softmax(outputs["logits"]), untaught, axis=-1)
        if "untaught_probabilities" in batch:
            outside = tf.reduce_sum(batch["untaught_probabilities"] * log_probabilities, -1)
        else:
            outside = tf.reduce_logsumexp(log_probabilities, -1)
        losses = tf.where(batch["label_ids"] == untaught[0], -outside, losses)
    if "teacher_logits" in batch:
        taught = softened_cross_entropy(outputs["logits"], batch["teacher_logits"], temperature)
        losses = with_teacher(losses, taught, batch["teacher_share"])
    return {"loss": weighted_sum(losses, batch["label_weights"])}


def run(options: Options) -> Any:
    from bertkit.modeling import BertTokenClassifier
    from bertkit.tasks.common import bilstm, holdout, starting_models
    from bertkit.tasks.ner import reading, rehearsal
    from bertkit.tasks.ner.task import Ner
    from bertkit.training import make_plan

    plan = make_plan(options, "ner", BertTokenClassifier, "google-bert/bert-base-cased")
    splits, rules = Ner.read_splits(plan)
    if options.do_train:
        plan = plan.for_examples(len(splits["train"]))
        plan = starting_models.choose(plan, "each word's tag", splits["train"].all("words"))
    plan, splits = holdout.add_dev_set(plan, splits, reading.rows_for_holdout)

    setup = plan.open()
    known = reading.stored_labels(setup)
    labels = reading.choose_labels(setup, splits.get("train"))
    untaught = reading.untaught(setup, splits.get("train"), labels)
    head: dict[str, Any] = {"labels": labels, "features": bilstm.choose(setup)}
    settings = reading.settings_for(splits["train"], rules) if options.do_train else {}
    task = Ner(setup.tokenizer, setup.stored | settings, SimpleNamespace(**head))
    examples, results = task.examples(setup, splits), task.results(splits)
    rehearses = bool(untaught) and rehearsal.is_used(plan)
    if examples and rehearses:
        settings[rehearsal.SETTING] = reading.types_of(labels[index] for index in untaught)
        if labels == known:
            setup = rehearsal.with_lower_rate(setup, examples.count)
    built = setup.build(examples, splits=splits, results=results, settings=settings, **head)
    if rehearses:
        built = rehearsal.keep_absent_types(built, untaught)

    trained = built.fine_tune(
        partial(loss, temperature=setup.options.teacher_temperature, untaught=untaught),
        lambda: built.predictions("dev").scores(),
        best_by="f1",
    )
    if options.do_eval:
        trained.report_on("dev", built.predictions("dev"))
    if options.do_predict:
        trained.report_on("test", built.predictions("test"))
    return trained.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
