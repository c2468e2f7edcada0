"""Fine-tunes BERT to find the answer to a question in a passage: SQuAD 1.1 (§4.2) and 2.0 (§4.3).

    python run_squad.py --learning_rate=5e-5 --num_train_epochs=3
    python run_squad.py --train_file=train.json --eval_file=dev.json

SQuAD is downloaded, unless the files are named. The new weights are two vectors, S and E. The span
from token i to token j scores S·Tᵢ + E·Tⱼ, and "no answer" is the span at [CLS].
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors, UsageError, log, option

QUESTIONS_AT_ONCE = 1000


@dataclasses.dataclass
class Options(flags.FineTuningOptions, flags.BiLSTMOptions):
    version_2_with_negative: bool | None = option(
        None, "Some questions have no answer. Default: as the files show.", remembered=True
    )
    doc_stride: int = option(
        128, "Tokens from one window of a long passage to the next.", least=1, remembered=True
    )
    max_query_length: int = option(
        64, "The most tokens in a question. A longer one is cut.", least=1, remembered=True
    )
    n_best_size: int = option(
        20,
        "How many of the best starts and ends to pair, and how many answers to list.",
        least=1,
        most=512,
        free=True,
        remembered=True,
    )
    max_answer_length: int = option(
        30, "Tokens in the longest answer.", least=1, free=True, remembered=True
    )
    null_score_diff_threshold: float = option(
        0.0, "The margin by which no answer must beat the best span.", free=True, remembered=True
    )
    verbose_logging: bool = option(
        False, "Accepted for Google's commands. It changes nothing.", free=True
    )
    max_seq_length: int = 384
    eval_batch_size: int = 8
    predict_batch_size: int = 8
    lstm_size: int = option(768, "The BiLSTM's units in each direction.", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.is_given("lstm_size") and not self.bilstm:
            raise UsageError("--lstm_size needs --bilstm. Add that, or leave it out.")

    def split_flags(self) -> dict[str, str]:
        """Either file stands in for the other: Google's script has only --predict_file."""
        other = {"eval_file": "predict_file", "predict_file": "eval_file"}
        return {
            split: flag if getattr(self, flag) else other.get(flag, flag)
            for split, flag in super().split_flags().items()
        }

    @property
    def is_papers_task(self) -> bool:
        return not self.train_file


def loss(outputs: Tensors, batch: Tensors) -> Tensors:
    from bertkit.training import cross_entropy, weighted_sum

    start = cross_entropy(outputs["start_logits"], batch["start_positions"])
    end = cross_entropy(outputs["end_logits"], batch["end_positions"])
    return {"loss": weighted_sum((start + end) / 2, batch["example_weights"])}


def run(options: Options) -> Any:
    from bertkit.data.features import spans, windows
    from bertkit.data.tokenization.tokenizer import as_tensor
    from bertkit.modeling import BertSpanLabeler
    from bertkit.scoring import baselines
    from bertkit.scoring.squad_outputs import Answers
    from bertkit.tasks import bilstm, squad_data, starting_models
    from bertkit.training import Arrays, make_plan

    plan = make_plan(options, "squad", BertSpanLabeler)
    splits, version_2 = squad_data.read_splits(plan.options)
    if options.do_train:
        contexts = [question.context for question in splits["train"].questions]
        plan = plan.for_examples(len(contexts))
        plan = starting_models.choose(plan, "how texts relate", contexts)
    setup = plan.but(version_2_with_negative=version_2).open()
    options = setup.options
    sizes = windows.Sizes(options.max_seq_length, options.doc_stride, options.max_query_length)
    sizes.check(setup.tokenizer.vocabulary.template.framing)
    log.info(
        "As in SQuAD 2.0, a question may have no answer."
        if version_2
        else "As in SQuAD 1.1, every question has an answer."
    )

    def encode(questions: list[Any]) -> tuple[Any, Any]:
        texts, contexts = [q.text for q in questions], as_tensor([q.context for q in questions])
        return windows.slide(setup.tokenizer, as_tensor(texts), contexts, sizes, pad=True), contexts

    examples = write_training_records(setup, splits["train"], sizes) if options.do_train else None
    for split in (split for split in splits if split != "train"):
        name, some = setup.first_chunk(split, len(questions := splits[split].questions))
        setup.describe(name, encode(questions[some])[0].features, texts=(q.text for q in questions))
    names = [
        "predictions.json",
        "nbest_predictions.json",
        *(["null_odds.json"] if version_2 else []),
    ]
    results = {"test" if options.do_predict else "dev": names}
    built = setup.build(examples, splits=splits, results=results, features=bilstm.choose(setup))

    def predict(split: str) -> Answers:
        chunks, threshold = [], options.null_score_diff_threshold if version_2 else None
        for some in built.chunks(len(splits[split].questions)):
            rows, contexts = encode(splits[split].questions[some])
            outputs = built.predict(Arrays(rows.features), options.batch_size(split))
            found = spans.rank_spans(rows, outputs, options.n_best_size, options.max_answer_length)
            chunks.append((found, spans.best_answers(found, contexts, threshold)))
        return Answers.join(splits[split], chunks, version_2)

    trained = built.fine_tune(loss, lambda: predict("dev").scores(), best_by="f1")
    if options.do_eval:
        answers = predict("dev")
        trained.report(answers.scores(), None, baselines.of_questions(splits["dev"], version_2))
    if options.do_predict:
        if not options.do_eval or splits["test"] is not splits["dev"]:
            answers = predict("test")
        trained.report_test(answers.scores())
    if options.do_eval or options.do_predict:
        trained.write(answers.files(options.n_best_size))
    return trained.finish()


def write_training_records(job: Any, data: Any, sizes: Any) -> Any:
    """Each window is an example. They go to a file as they are made, and stream back from it."""
    import tensorflow as tf

    from bertkit.data.features import windows
    from bertkit.data.features.sequences import INPUTS
    from bertkit.data.io import tfrecords
    from bertkit.data.readers import squad
    from bertkit.data.tokenization.tokenizer import as_tensor
    from bertkit.training import Records

    questions, answers = squad.answer_spans(data)

    def examples() -> Iterator[bytes]:
        for first in range(0, len(questions), QUESTIONS_AT_ONCE):
            some = slice(first, first + QUESTIONS_AT_ONCE)
            texts, contexts = (
                as_tensor([q.text for q in questions[some]]),
                as_tensor([q.context for q in questions[some]]),
            )
            rows = windows.slide(job.start.tokenizer, texts, contexts, sizes, pad=True)
            if not first:
                job.describe(
                    "train, at its start", rows.features, texts=(q.text for q in questions)
                )
            yield from tfrecords.serialize(
                rows.features | windows.answer_positions(rows, *tf.unstack(answers[some], axis=1))
            )

    index = tfrecords.write(f"{job.scratch()}/train.tfrecord", examples())
    log.info(f"{len(questions):,} training questions make {index.count:,} windows.")
    return Records(
        [index],
        dict.fromkeys(INPUTS, (sizes.max_seq_length,))
        | {"start_positions": (), "end_positions": ()},
    )


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
