"""Ranks the classes or entities of a training set that are probably wrong.

    bertkit audit --train_file=tickets.csv --output_file=suspects.csv

Each row is judged by a model that never saw it. The table also has the texts that stand
under two labels.
"""

import dataclasses
from collections.abc import Sequence

from ..display.reporting import log
from ..errors import UsageError
from ..options import option
from ..options.analysis import AuditOptions
from . import command, console


@dataclasses.dataclass
class Options(AuditOptions):
    train_file: str = option(
        None, "The rows, as for run_classifier.py or run_ner.py.", required=True
    )
    output_file: str = option("suspects.csv", "The table to write: .csv, .tsv or .xlsx.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.output_file or "").lower().endswith((".csv", ".tsv", ".xlsx")):
            raise UsageError("--output_file must end in .csv, .tsv or .xlsx.")


def run(options: Options) -> None:
    from ..analysis.suspects import audit
    from ..data.io import files
    from ..data.readers import tables, workbooks

    path = options.output_file
    if files.gfile.exists(path):  # and may hold the user's corrections by now
        raise UsageError(f"{path} exists. Remove it, or name another --output_file.")
    files.require_writable(path, [options.train_file])
    suspects = audit(options.train_file, options)
    header, *rows = suspects.table()
    if path.lower().endswith(".xlsx"):
        content = workbooks.format_workbook([header, *rows])
    else:  # Excel knows UTF-8 by its byte-order mark
        separator = "," if path.lower().endswith(".csv") else "\t"
        content = tables.format_table(header, rows, separator).encode("utf-8-sig")
    with files.replacing(path) as draft:
        files.write_parts(draft, [content])
    console.show(f"\n{suspects}\n")
    log.info(f"Wrote {path}.")


def main(argv: Sequence[str] | None = None) -> None:
    command.main(Options, run, argv)
