"""All of bertkit that a script imports at module level: options, the entry point and the log.

It does not import TensorFlow, so that --help is quick.
"""

from typing import Any

from .cli.command import main, parse
from .display.reporting import log, progress, report_fit
from .errors import UsageError, flag
from .options import (
    BiLSTMOptions,
    ClassifierOptions,
    ColumnsOptions,
    CorpusOptions,
    DeviceOptions,
    ExampleOptions,
    FineTuningOptions,
    HoldoutOptions,
    LabelNamesOptions,
    LabelOptions,
    ObjectiveOptions,
    Options,
    RunOptions,
    TableOptions,
    TagFileOptions,
    TeacherOptions,
    TextOptions,
    VocabularyOptions,
    option,
)
from .options.corpus import MASKING

Tensors = dict[str, Any]  # by name: a batch, a model's outputs, or the terms of a loss

__all__ = [
    "MASKING",
    "BiLSTMOptions",
    "ClassifierOptions",
    "ColumnsOptions",
    "CorpusOptions",
    "DeviceOptions",
    "ExampleOptions",
    "FineTuningOptions",
    "HoldoutOptions",
    "LabelNamesOptions",
    "LabelOptions",
    "ObjectiveOptions",
    "Options",
    "RunOptions",
    "TableOptions",
    "TagFileOptions",
    "TeacherOptions",
    "Tensors",
    "TextOptions",
    "UsageError",
    "VocabularyOptions",
    "flag",
    "log",
    "main",
    "option",
    "parse",
    "progress",
    "report_fit",
]
