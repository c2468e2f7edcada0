"""The options with which `export` and `shrink` compare a smaller model with the original."""

import dataclasses

from ..options import LabelNamesOptions, TagFileOptions, option
from ..options.shared import TextColumnsOptions

FOR_A_FILE = {  # these mean nothing without --eval_file
    "text_column",
    "text_pair_column",
    "label_column",
    "columns",
    "label_names_file",
    "tag_column",
    "offset_units",
}


@dataclasses.dataclass
class TrialOptions(TextColumnsOptions, LabelNamesOptions, TagFileOptions):
    eval_file: str | None = option(
        None,
        "Rows to try the result on, as for the model's script, or one text a line. Labels are "
        "optional.",
    )
    min_agreement: float = option(
        0.99,
        "The share of the answers that must stay the same. With less, nothing is written.",
        least=0,
        most=1,
    )
    max_eval_rows: int = option(10_000, "Of a larger --eval_file, so many are drawn.", least=1)
    label_column: str | None = option(None, "The label's column, if its name is unusual.")
