"""Writes the texts that a classifier would learn most from, as a table for a person to label.

    bertkit suggest output/tickets --unlabelled_file=tickets.txt --output_file=round1.csv

Fill in the table's `label` column, and give the table to run_classifier.py as --train_file. The
column `guess` has the model's own answer, and is not used in training. With --train_file, the table
begins with the rows that are labelled already, so that it is the whole next training set.
"""

import dataclasses
from collections.abc import Sequence

from ..display.reporting import log
from ..errors import UsageError
from ..options import SuggestOptions, option
from . import command, table_files


@dataclasses.dataclass
class Options(SuggestOptions):
    arguments: Sequence[str] = ()
    unlabelled_file: str = option(
        None, "The texts to choose from: a table, or one text per line.", required=True
    )
    train_file: str | None = option(
        None, "The rows that are labelled already, to copy to the table."
    )
    output_file: str = option("to_label.csv", table_files.HELP)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.arguments) != 1:
            raise UsageError("Name one model: bertkit suggest MODEL --unlabelled_file=FILE.")
        table_files.require_known_ending(self.output_file)


def run(options: Options) -> None:
    from ..analysis import suggestions

    inputs = [options.unlabelled_file, *filter(None, [options.train_file])]
    table_files.require_free(options.output_file, inputs)
    chosen = suggestions.suggest(
        options.arguments[0], options.unlabelled_file, options, options.train_file
    )
    table_files.write(options.output_file, chosen.table())
    log.info(
        f"Wrote {len(chosen.rows):,} texts to label to {options.output_file}. Fill in their "
        "labels, and then train on that file."
    )


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
