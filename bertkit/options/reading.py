"""Options that say how to read input files."""

import dataclasses
from typing import Any

from ..errors import UsageError, flag
from .fields import Options, data_option, option

CORPUS_HELP = (
    "For search: more passages to rank each query against. A table, a file with one passage per "
    "line, or a folder of text and Markdown files."
)


@dataclasses.dataclass
class TextOptions(Options):
    encoding: str = data_option("utf-8", "The text encoding of the input files.", free=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        try:
            "a".encode(self.encoding or "")
        except LookupError:
            raise UsageError(
                f"{flag('encoding', self.encoding)} is unknown. Try utf-8, utf-16 or cp1252."
            ) from None


@dataclasses.dataclass
class TableOptions(Options):
    """For a table whose layout is ambiguous."""

    header_line: int | None = data_option(
        None,
        "The line number of a table's header. Default: the first line with known column names.",
        least=1,
        free=True,
    )
    quotes: bool | None = data_option(
        None,
        "Whether double quotes enclose cells (true) or are part of the text (false). Default: "
        "detected.",
        free=True,
    )

    def hints(self) -> dict[str, Any]:
        return self.values(["header_line", "quotes"])


@dataclasses.dataclass
class ColumnsOptions(TableOptions):
    columns: str | None = data_option(
        None, "The column names of a file without a header, such as text,label,id.", free=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.columns and self.header_line:
            raise UsageError(
                f"{flag('columns')} is for a file with no header. Leave out {flag('header_line')}."
            )

    def hints(self) -> dict[str, Any]:
        return super().hints() | {"columns": self.columns}

    def header(self) -> list[str]:
        return [name.strip() for name in self.columns.split(",")] if self.columns else []


@dataclasses.dataclass
class TextColumnsOptions(ColumnsOptions):
    """For a command that gives a table to a trained model."""

    text_column: str | None = option(
        None, "The name of the text column. Default: the model's, or a common name such as text."
    )
    text_pair_column: str | None = option(
        None, "For text pairs, the name of the second text's column."
    )


@dataclasses.dataclass
class InputOptions(TextOptions, TextColumnsOptions):
    """What `Task.read_inputs` needs to read a table to predict."""


@dataclasses.dataclass
class LabelNamesOptions(Options):
    label_names_file: str | None = data_option(
        None,
        "A file with the names of numbered labels, one per line, starting with label 0.",
        free=True,
        path="other data",
    )


@dataclasses.dataclass
class TagFileOptions(Options):
    """For a file of entities whose layout is ambiguous."""

    tag_column: int | None = data_option(
        None,
        "The column of a CoNLL file that has the tags, counting from 1. Default: detected.",
        least=2,
        free=True,
    )
    offset_units: str | None = data_option(
        None,
        "The unit of span offsets. With utf16 an emoji counts as two, and with crlf a Windows line "
        "break counts as one. Default: detected.",
        choices=("characters", "utf16", "crlf", "utf16_crlf"),
        free=True,
    )


@dataclasses.dataclass
class FileOptions(InputOptions, LabelNamesOptions, TagFileOptions):
    """What `Task.read` needs to read a file for a trained model."""

    label_column: str | None = option(
        None, "The name of the label column. Default: the model's, or a common name such as label."
    )
    # These are not flags, except where a subclass declares them again with `option`.
    needs_labels: bool = False
    skip_unlabelled: bool | None = None
    document_context: bool = False
    corpus_file: str | None = None


@dataclasses.dataclass
class LabelledFileOptions(FileOptions):
    needs_labels: bool = True
    skip_unlabelled: bool | None = option(None, "Skip the rows that appear to have no label.")
    literal_labels: bool = option(
        False, "Read every label as a class name, including `-` and `-1`."
    )
    label_separator: str | None = option(
        None, "Multi-label only: the separator between the labels in one cell."
    )
    decimal_mark: str | None = option(
        None,
        "The decimal separator of numeric labels. Default: detected.",
        choices=("point", "comma"),
    )
    batch_size: int = option(32, "The number of rows to compute at a time.", least=1)


@dataclasses.dataclass
class EvaluationOptions(LabelledFileOptions):
    output_dir: str | None = option(None, "A folder for the scores and the misclassified rows.")
    corpus_file: str | None = option(None, CORPUS_HELP)
    document_context: bool = option(
        True, "Read each sentence within its document, if the NER model was trained that way."
    )


@dataclasses.dataclass
class AuditOptions(LabelledFileOptions):
    init_checkpoint: str | None = option(
        None, "The pre-trained model to use. Default: chosen by the language of the text."
    )
    multi_label: bool | None = option(
        None, "Whether a row can have several labels. Default: detected."
    )


@dataclasses.dataclass
class SuggestOptions(InputOptions):
    count: int = option(50, "The number of texts to suggest.", least=1, most=10_000)
    batch_size: int = option(32, "The number of rows to compute at a time.", least=1)
