"""Lists the labels in a training set that are probably wrong, the most likely error first.

    bertkit audit --train_file=tickets.csv --output_file=suspects.csv

The labels may be classes or entities. Each row is checked by a model that was not trained on that
row. The table also lists the texts that occur more than once with different labels.
"""

import dataclasses
from collections.abc import Sequence

from ..display.reporting import log
from ..options import AuditOptions, option
from . import command, console, table_files


@dataclasses.dataclass
class Options(AuditOptions):
    train_file: str = option(
        None, "The labelled data, in any format of run_classifier.py or run_ner.py.", required=True
    )
    output_file: str = option("suspects.csv", table_files.HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        table_files.require_known_ending(self.output_file)


def run(options: Options) -> None:
    from ..analysis.suspects import audit

    table_files.require_free(options.output_file, [options.train_file])
    suspects = audit(options.train_file, options)
    table_files.write(options.output_file, suspects.table())
    console.show(f"\n{suspects}\n")
    log.info(f"Wrote {options.output_file}.")


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
