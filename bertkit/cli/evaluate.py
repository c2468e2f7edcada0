"""Scores a model on a labelled file, or compares several models.

    bertkit evaluate output/tickets --eval_file=dev.csv
    bertkit evaluate output/tickets tickets-onnx --eval_file=dev.csv

A model is an output folder, an export, a checkpoint or a Hugging Face name. Each score is shown
with its 95% confidence interval. If you name several models, each is compared with the first.
"""

import dataclasses
from collections.abc import Sequence

from ..errors import UsageError
from ..options import EvaluationOptions, option
from . import command, console


@dataclasses.dataclass
class Options(EvaluationOptions):
    arguments: Sequence[str] = ()
    eval_file: str = option(
        None,
        "The labelled data, in any format that the model's training script reads.",
        required=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.arguments:
            raise UsageError(
                "Name the model to evaluate: bertkit evaluate MODEL [MODEL …] --eval_file=FILE."
            )


def run(options: Options) -> None:
    from ..analysis import evaluation

    reports = evaluation.evaluate(options.arguments, options.eval_file, options)
    console.show(f"\n{reports if len(reports) > 1 else reports[0]}")


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
