"""Lists the labels in a training set that are probably wrong, the most likely error first.

    bertkit audit --train_file=tickets.csv --output_file=suspects.csv

The labels may be classes or entities. Each row is checked by a model that was not trained on that
row. The table also lists the texts that occur more than once with different labels.
"""

import dataclasses
from collections.abc import Sequence

from ..display.reporting import log
from ..errors import UsageError, flag
from ..options import AuditOptions, option
from . import command, console


@dataclasses.dataclass
class Options(AuditOptions):
    train_file: str = option(
        None, "The labelled data, in any format of run_classifier.py or run_ner.py.", required=True
    )
    output_file: str = option("suspects.csv", "The table to write: .csv, .tsv or .xlsx.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.output_file or "").lower().endswith((".csv", ".tsv", ".xlsx")):
            raise UsageError(f"{flag('output_file')} must end in .csv, .tsv or .xlsx.")


def run(options: Options) -> None:
    from ..analysis.suspects import audit
    from ..data.io import files
    from ..data.readers import tables, workbooks

    path = options.output_file
    if files.gfile.exists(path):  # The user may have entered corrections in it.
        raise UsageError(
            f"{path} already exists. Remove it, or choose another {flag('output_file')}."
        )
    files.require_writable(path, [options.train_file])
    suspects = audit(options.train_file, options)
    header, *rows = suspects.table()
    if path.lower().endswith(".xlsx"):
        content = workbooks.format_workbook([header, *rows])
    else:
        separator = "," if path.lower().endswith(".csv") else "\t"
        # Excel needs the byte-order mark to recognize UTF-8.
        content = tables.format_table(header, rows, separator).encode("utf-8-sig")
    with files.replacing(path) as draft:
        files.write_parts(draft, [content])
    console.show(f"\n{suspects}\n")
    log.info(f"Wrote {path}.")


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
