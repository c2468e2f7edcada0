"""Fine-tunes BERT to choose the most plausible ending of a sentence: SWAG (§4.4).

    python run_swag.py
    python run_swag.py --data_dir=swag --do_train --do_eval --do_predict

SWAG is downloaded, unless the files are named. Each example becomes four sequences, one for each
ending. The head is one vector V. With Cᵢ as the pooled [CLS] vector of sequence i, the
probabilities are the softmax of the four scores V·Cᵢ.
"""

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

from bertkit import flags
from bertkit.flags import Tensors

if TYPE_CHECKING:
    from bertkit.training import Outcome


@dataclasses.dataclass
class Options(flags.HoldoutOptions):
    learning_rate: float = 2e-5
    train_batch_size: int = 16
    eval_batch_size: int = 8
    predict_batch_size: int = 8

    @property
    def is_papers_task(self) -> bool:
        return not self.train_file


def loss(outputs: Tensors, batch: Tensors) -> Tensors:
    from bertkit.training import cross_entropy, weighted_sum

    losses = cross_entropy(outputs["logits"], batch["label_ids"])
    return {"loss": weighted_sum(losses, batch["example_weights"])}


def run(options: Options) -> "Outcome":
    from bertkit.modeling import BertMultipleChoice
    from bertkit.tasks.swag import Swag
    from bertkit.training import make_plan

    plan = make_plan(options, "swag", BertMultipleChoice)
    data = Swag.read_splits(plan)

    setup, splits = plan.open(data), data.splits
    task = Swag(setup.tokenizer, setup.stored)
    built = setup.build(task.examples(setup, splits), splits=splits, results=task.results(splits))

    trained = built.fine_tune(loss, lambda: built.predictions("dev").scores(), best_by="accuracy")
    if built.options.do_eval:
        trained.report_on("dev", built.predictions("dev"))
    if built.options.do_predict:
        trained.report_on("test", built.predictions("test"))
    return trained.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
