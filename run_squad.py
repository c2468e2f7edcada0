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
from bertkit.flags import Tensors, UsageError, option

QUESTIONS_AT_ONCE = 1000


@dataclasses.dataclass
class Options(flags.FineTuningOptions):
    version_2_with_negative: bool | None = option(
        None, "Some questions have no answer. Default: as the files show.", remembered=True
    )
    doc_stride: int = option(
        128, "Tokens from one window of a long passage to the next.", least=1, remembered=True
    )
    max_query_length: int = option(64, "A longer question is cut.", least=1, remembered=True)
    n_best_size: int = option(
        20,
        "Starts and ends to pair, and answers to list.",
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
        False, "Google's, for answers that fail to align. Here none can.", free=True
    )
    max_seq_length: int = 384
    eval_batch_size: int = 8
    predict_batch_size: int = 8


def loss(outputs: Tensors, batch: Tensors) -> Tensors:
    from bertkit.training import cross_entropy, weighted_sum

    start = cross_entropy(outputs["start_logits"], batch["start_positions"])
    end = cross_entropy(outputs["end_logits"], batch["end_positions"])
    return {"loss": weighted_sum((start + end) / 2, batch["example_weights"])}


def run(options: Options) -> None:
    from bertkit.cli.console import log
    from bertkit.data.features import spans, windows
    from bertkit.data.tokenization.tokenizer import as_tensor
    from bertkit.modeling import BertSpanLabeler
    from bertkit.scoring.squad_outputs import Answers
    from bertkit.training import Arrays, Run
    from bertkit.training.run import ROWS_AT_ONCE

    job = Run(options, "squad", BertSpanLabeler)
    splits = read(options)
    tokenizer = job.start.tokenizer
    sizes = windows.Sizes(options.max_seq_length, options.doc_stride, options.max_query_length)
    sizes.check()
    version_2 = bool(options.version_2_with_negative)
    log.info(
        "As in SQuAD 2.0, a question may have no answer."
        if version_2
        else "As in SQuAD 1.1, every question has an answer."
    )

    examples = write_training_records(job, splits["train"], sizes) if options.do_train else None

    def encode(questions: list[Any]) -> tuple[Any, Any]:
        texts, contexts = [q.text for q in questions], as_tensor([q.context for q in questions])
        return windows.slide(tokenizer, as_tensor(texts), contexts, sizes, pad=True), contexts

    for split in (split for split in splits if split != "train"):
        first = splits[split].questions[:ROWS_AT_ONCE]
        name = split + ", at its start" * (len(first) < len(splits[split].questions))
        job.describe(name, encode(first)[0].features, texts=(q.text for q in first))
    names = ["predictions.json", "nbest_predictions.json", *["null_odds.json"] * version_2]
    job.build(examples, splits=splits, results={"test" if options.do_predict else "dev": names})

    def predict(split: str) -> Answers:
        turns, threshold = [], options.null_score_diff_threshold if version_2 else None
        for some in job.turns(len(splits[split].questions)):
            rows, contexts = encode(splits[split].questions[some])
            outputs = job.predict(Arrays(rows.features), options.batch_size(split))
            found = spans.rank_spans(rows, outputs, options.n_best_size, options.max_answer_length)
            turns.append((found, spans.best_answers(found, contexts, threshold)))
        return Answers.join(splits[split], turns, version_2)

    if examples:
        job.fine_tune(examples, loss, lambda: predict("dev").scores(), best_by="f1")
    if options.do_eval:
        answers = predict("dev")
        job.report(answers.scores())
    if options.do_predict:
        if not options.do_eval or splits["test"] is not splits["dev"]:
            answers = predict("test")
        job.report_test(answers.scores())
    if options.do_eval or options.do_predict:
        job.write(answers.files(options.n_best_size))
    job.finish()


def read(options: Options) -> dict[str, Any]:
    """The splits that this run needs. SQuAD's test set is secret, so its dev set stands in."""
    from bertkit.data.readers import squad

    named = options.splits()
    for split in named.keys() - {"train"}:
        named[split] = named[split] or options.predict_file or options.eval_file
    splits, by_path = {}, dict[str, squad.Questions]()
    # The files that are named come first, so that any others are of the same version.
    for split in sorted(named, key=lambda split: not named[split]):
        version_2 = options.version_2_with_negative
        if not named[split] and options.train_file and not options.data_dir:
            raise UsageError(
                "There are no questions to score. Give --eval_file, or --do_train alone."
            )
        path = named[split] or squad.locate(
            split.replace("test", "dev"), options.data_dir, version_2
        )
        if path not in by_path:
            by_path[path] = squad.read(
                path, options.encoding, needs_answers=split != "test", version_2=bool(version_2)
            )
        splits[split] = by_path[path]
        if splits[split].is_version_2 and not version_2:
            if "version_2_with_negative" in options.given:
                raise UsageError(
                    f"{path} is SQuAD 2.0, with questions that have no answer. Leave out "
                    "--version_2_with_negative=false."
                )
            options.version_2_with_negative = True
    options.version_2_with_negative = bool(options.version_2_with_negative)
    return splits


def write_training_records(job: Any, data: Any, sizes: Any) -> Any:
    """Each window is an example. They go to a file as they are made, and stream back from it."""
    import tensorflow as tf

    from bertkit.cli.console import log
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
