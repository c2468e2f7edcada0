"""Fine-tunes BERT to find the answer to a question in a passage: SQuAD 1.1 (§4.2) and 2.0 (§4.3).

    python run_squad.py --learning_rate=5e-5 --num_train_epochs=3
    python run_squad.py --train_file=train.json --eval_file=dev.json

SQuAD is downloaded, unless the files are named. The new weights are two vectors, S and E. The span
from token i to token j scores S·Tᵢ + E·Tⱼ, and "no answer" is the span at [CLS].
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors, UsageError, flag, log, option


@dataclasses.dataclass
class Options(
    flags.FineTuningOptions, flags.ColumnsOptions, flags.BiLSTMOptions, flags.HoldoutOptions
):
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
            raise UsageError(
                f"{flag('lstm_size')} needs {flag('bilstm')}. Add that, or leave it out."
            )

    def split_flags(self) -> dict[str, str]:
        """Either file stands in for the other: Google's script has only --predict_file."""
        other = {"eval_file": "predict_file", "predict_file": "eval_file"}
        return {
            split: name if getattr(self, name) else other.get(name, name)
            for split, name in super().split_flags().items()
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
    from bertkit.modeling import BertSpanLabeler
    from bertkit.tasks.common import bilstm, holdout, starting_models
    from bertkit.tasks.squad.task import Squad
    from bertkit.training import make_plan

    plan = make_plan(options, "squad", BertSpanLabeler)
    splits, version_2 = Squad.read_splits(plan)
    if options.do_train:
        contexts = [question.context for question in splits["train"].questions]
        plan = plan.for_examples(len(contexts))
        plan = starting_models.choose(plan, "how texts relate", contexts)
    plan, splits = holdout.add_dev_set(plan, splits, Squad.rows_for_holdout)

    setup = plan.but(version_2_with_negative=version_2).open()
    task = Squad(setup.tokenizer, setup.stored).checked()
    log.info(
        "As in SQuAD 2.0, a question may have no answer."
        if version_2
        else "As in SQuAD 1.1, every question has an answer."
    )
    built = setup.build(
        task.examples(setup, splits),
        splits=splits,
        results=task.results(splits),
        features=bilstm.choose(setup),
    )

    trained = built.fine_tune(loss, lambda: built.predictions("dev").scores(), best_by="f1")
    if options.do_eval:
        answers = built.predictions("dev")
        trained.report_on("dev", answers, files={} if options.do_predict else None)
    if options.do_predict:
        is_known = options.do_eval and splits["test"] is splits["dev"]
        trained.report_on("test", answers if is_known else built.predictions("test"))
    return trained.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
