"""Options as dataclasses, and the entry point that fills them from absl flags.

This is all of bertkit that a script imports at module level. It does not import TensorFlow, so that
--help is quick.
"""

from typing import Any

from ..cli.command import main, parse
from ..errors import UsageError
from ..reporting import describe, log, progress, report_accents, report_fit
from .classifying import ClassifierOptions
from .corpus import CorpusOptions, ExampleOptions, ObjectiveOptions, VocabularyOptions
from .fields import Options, option
from .shared import (
    SPLIT_FLAGS,
    BiLSTMOptions,
    DeviceOptions,
    FineTuningOptions,
    LabelNamesOptions,
    LabelOptions,
    RunOptions,
    TableOptions,
    TagFileOptions,
    TeacherOptions,
    TextOptions,
)

Tensors = dict[str, Any]  # by name: a batch, a model's outputs, or the terms of a loss

__all__ = [
    "SPLIT_FLAGS",
    "BiLSTMOptions",
    "ClassifierOptions",
    "CorpusOptions",
    "DeviceOptions",
    "ExampleOptions",
    "FineTuningOptions",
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
    "describe",
    "log",
    "main",
    "option",
    "parse",
    "progress",
    "report_accents",
    "report_fit",
]
