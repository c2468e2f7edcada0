"""The options of `bertkit evaluate` and `bertkit audit`, and of their calls in Python."""

import dataclasses

from .fields import option
from .shared import LabelNamesOptions, TagFileOptions, TextColumnsOptions, TextOptions


@dataclasses.dataclass
class LabelledFileOptions(TextOptions, TextColumnsOptions, LabelNamesOptions):
    label_column: str | None = option(None, "The label's column, if its name is unusual.")
    skip_unlabelled: bool | None = option(None, "Leave out the rows that seem to have no label.")
    batch_size: int = option(32, "Rows computed at a time.", least=1)


@dataclasses.dataclass
class EvaluationOptions(LabelledFileOptions, TagFileOptions):
    needs_labels = True  # so the file is read as a dev set is

    output_dir: str | None = option(None, "A folder for the scores and the wrong rows.")
    document_context: bool = option(
        True, "Read a sentence within its document, if an entity model was trained so."
    )


@dataclasses.dataclass
class AuditOptions(LabelledFileOptions, TagFileOptions):
    init_checkpoint: str | None = option(
        None, "The model to start from. Default: by the text's language."
    )
    multi_label: bool | None = option(None, "A row has any number of labels. Default: as it shows.")
    literal_labels: bool = option(False, "Each label is a class as it is written, even - or -1.")
    label_separator: str | None = option(None, "What is between a row's labels, if it has several.")
