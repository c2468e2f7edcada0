"""Fine-tunes BERT to find the answer to a question in a passage: SQuAD 1.1 (§4.2) and 2.0 (§4.3).

    python run_squad.py --learning_rate=5e-5 --num_train_epochs=3
    python run_squad.py --train_file=train.json --eval_file=dev.json

SQuAD is downloaded, unless the files are named. The new weights are two vectors, S and E. With Tᵢ
as the final vector of token i, the span from token i to token j has the score S·Tᵢ + E·Tⱼ. "No
answer" is the span at [CLS].
"""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bertkit import flags
from bertkit.flags import Tensors

if TYPE_CHECKING:
    from bertkit.training import Outcome


@dataclasses.dataclass
class Options(flags.SquadOptions):
    max_seq_length: int = 384
    eval_batch_size: int = 8
    predict_batch_size: int = 8


def loss(outputs: Tensors, batch: Tensors) -> Tensors:
    from bertkit.training import cross_entropy, weighted_sum

    start = cross_entropy(outputs["start_logits"], batch["start_positions"])
    end = cross_entropy(outputs["end_logits"], batch["end_positions"])
    return {"loss": weighted_sum((start + end) / 2, batch["example_weights"])}


def run(options: flags.SquadOptions) -> "Outcome":
    from bertkit.modeling import BertSpanLabeler
    from bertkit.tasks.common import bilstm
    from bertkit.tasks.squad import reading
    from bertkit.tasks.squad.task import Squad
    from bertkit.training import make_plan

    plan = make_plan(options, "squad", BertSpanLabeler)
    data = reading.read_splits(plan)

    setup, splits = plan.open(data), data.splits
    task = Squad(setup.tokenizer, setup.stored).checked()
    examples, results = task.examples(setup, splits), task.results(splits)
    built = setup.build(examples, splits=splits, results=results, features=bilstm.choose(setup))

    trained = built.fine_tune(loss, lambda: built.predictions("dev").scores(), best_by="f1")
    options = built.options
    if options.do_eval:
        answers = built.predictions("dev")
        trained.report_on("dev", answers, files={} if options.do_predict else None)
    if options.do_predict:
        is_same_file = options.do_eval and splits["test"] is splits["dev"]
        trained.report_on("test", answers if is_same_file else built.predictions("test"))
    return trained.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
