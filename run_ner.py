"""Fine-tunes BERT to find named entities, as on CoNLL-2003 (§5.3).

    python run_ner.py --data_dir=conll2003
    python run_ner.py --train_file=train.conll --eval_file=dev.conll --predict_file=test.conll

The files have a word and its tag on each line, in IOB1, IOB2 or BIOES, and a blank line after each
sentence. Or they are JSON, with tokens and tags, or texts and spans from doccano, Label Studio or
Prodigy. The one new layer classifies each word's first piece; there is no CRF. With
--feature_layers the encoder is frozen instead, and those of its layers feed a BiLSTM.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors, UsageError, log, option

SENTENCES_AT_ONCE = 2**13


@dataclasses.dataclass
class Options(
    flags.FineTuningOptions,
    flags.LabelOptions,
    flags.TagFileOptions,
    flags.TeacherOptions,
    flags.BiLSTMOptions,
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
                    "--feature_layers needs a frozen encoder. Leave out --freeze_encoder=false."
                )
            self.freeze_encoder = True
            if self.bilstm:
                raise UsageError("--feature_layers has a BiLSTM of its own. Leave out --bilstm.")
        elif self.is_given("feature_mix"):
            raise UsageError("--feature_mix needs --feature_layers, such as -1,-2,-3,-4.")
        elif self.is_given("lstm_size") and not self.bilstm:
            raise UsageError("--lstm_size needs --feature_layers, such as -1,-2, or --bilstm.")
        super().__post_init__()


def loss(
    outputs: Tensors, batch: Tensors, temperature: float = 2.0, untaught: Sequence[int] = ()
) -> Tensors:
    import tensorflow as tf

    from bertkit.scoring.label_kinds import softened_cross_entropy
    from bertkit.training import cross_entropy, weighted_sum, with_teacher

    losses = cross_entropy(outputs["logits"], batch["label_ids"])
    if untaught:  # O, which is first, may also be an entity of a type that the data does not mark
        log_probabilities = tf.nn.log_softmax(outputs["logits"])
        outside = tf.reduce_logsumexp(tf.gather(log_probabilities, untaught, axis=-1), -1)
        losses = tf.where(batch["label_ids"] == untaught[0], -outside, losses)
    if "teacher_logits" in batch:
        taught = softened_cross_entropy(outputs["logits"], batch["teacher_logits"], temperature)
        losses = with_teacher(losses, taught, batch["teacher_share"])
    return {"loss": weighted_sum(losses, batch["label_weights"])}


def run(options: Options) -> Any:
    from bertkit.data.features import entities, tagging
    from bertkit.data.readers import conll
    from bertkit.modeling import BertTokenClassifier
    from bertkit.scoring import baselines, classes
    from bertkit.scoring.entities import Comparison
    from bertkit.tasks import distillation, ner_data, starting_models
    from bertkit.training import Arrays, make_plan

    plan = make_plan(options, "ner", BertTokenClassifier, "google-bert/bert-base-cased")
    splits, rules = ner_data.read_splits(plan)
    if options.do_train:
        plan = plan.for_examples(len(splits["train"].sentences))
        plan = starting_models.choose(plan, "each word's tag", splits["train"].all("words"))
    setup = plan.open()
    options = setup.options
    labels, features = ner_data.choose_labels(setup, splits.get("train")), choose_features(setup)
    for data in splits.values():
        ner_data.spell_as(labels, data)
    untaught = ner_data.untaught(setup, splits.get("train"), labels)
    tag_ids = {s: entities.tag_ids(data, labels) for s, data in splits.items() if s != "test"}

    examples, settings = None, dict(setup.settings)
    for split, data in splits.items():
        first = None if split == "train" else data.parts(SENTENCES_AT_ONCE)[0]
        rows = encode(setup, split, data, slice(first))
        if split == "train":
            tagged = tagging.with_labels(rows, tag_ids["train"])
            if options.teacher:
                more = partial(encode, setup, "unlabelled")
                tagged = distillation.for_tagger(setup, data, tagged, rows, labels, rules, more)
            examples = Arrays(tagged)
            settings["word_rules"] = rules._asdict()
    has_texts = "test" in splits and ner_data.has_texts(splits["test"])
    results = {
        "dev": ["eval_predictions.conll", "errors.tsv"],
        "test": ["predictions.conll", *(["predictions.jsonl"] if has_texts else [])],
    }
    built = setup.build(
        examples,
        splits=splits,
        results=classes.with_results(results),
        settings=settings,
        labels=labels,
        features=features,
    )

    def predict(split: str) -> list[str]:
        tags = []
        for some in built.chunks(splits[split].parts(SENTENCES_AT_ONCE)):
            rows = encode(setup, None, splits[split], some)
            outputs = built.predict(Arrays(rows.features), options.batch_size(split))
            tags += [labels[index] for index in tagging.decode(rows, outputs["logits"])[0].numpy()]
        return tags

    trained = built.fine_tune(
        partial(loss, temperature=options.teacher_temperature, untaught=untaught),
        lambda: Comparison(splits["dev"], predict("dev")).scores(),
        "f1",
    )
    if options.do_eval:
        dev = Comparison(splits["dev"], tags := predict("dev"))
        log.info(f"\n{dev.by_type()}\n")
        trained.report(dev.scores(), None, baselines.of_entities(splits.get("train"), dev.data))
        lines = conll.prediction_lines(splits["dev"], tags)
        trained.write(
            {"eval_predictions.conll": lines, "errors.tsv": dev.errors()} | dev.class_files()
        )
    if options.do_predict:
        test, tags = splits["test"], predict("test")
        if test.has_tags:
            scored = Comparison(test, tags)
            trained.report_test(scored.scores(), scored.class_files("test_"))
        else:
            trained.report_test(None)
        spans = {"predictions.jsonl": ner_data.span_lines(test, tags)} if has_texts else {}
        trained.write({"predictions.conll": conll.prediction_lines(test, tags)} | spans)
    return trained.finish()


def encode(job: Any, split: str | None, data: Any, some: slice = slice(None)) -> Any:
    """The windows of some sentences. With the name of their `split`, it describes them."""
    import tensorflow as tf

    from bertkit.data.features import tagging
    from bertkit.data.io import ragged
    from bertkit.data.tokenization.tokenizer import as_tensor

    is_part = len(data.sentences[some]) < len(data.sentences)
    data = dataclasses.replace(data, sentences=data.sentences[some])
    options, documents = job.options, None
    if options.document_context and data.marks_documents:
        documents = tf.constant([sentence.document for sentence in data.sentences])
    elif options.document_context and "document_context" in options.given:
        log.warning(
            f"{data.path} marks no documents with -DOCSTART-, so each sentence stands alone."
        )
    splits = ragged.splits(tf.constant([len(sentence.words) for sentence in data.sentences]))
    rows = tagging.encode(
        job.start.tokenizer,
        as_tensor(data.all("words")),
        splits,
        options.max_seq_length,
        documents,
        pad=True,
    )
    if split:
        name = (
            split
            + (", at its start" if is_part else "")
            + (", with document context" if documents is not None else "")
        )
        job.describe(name, rows.features, texts=data.all("words"))
    return rows


def choose_features(job: Any) -> Any:
    from bertkit.tasks import bilstm

    return bilstm.choose(job)


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
