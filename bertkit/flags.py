"""What a script imports from bertkit at module level: options, the entry point and the log.

It does not import TensorFlow, so that --help is quick.
"""

from typing import Any

from .cli.command import main, parse
from .display.reporting import log, progress, report_fit
from .errors import UsageError, flag
from .options import (
    ClassifierOptions,
    ColumnsOptions,
    CorpusOptions,
    DeviceOptions,
    EmbeddingOptions,
    ExampleOptions,
    FineTuningOptions,
    HoldoutOptions,
    Inherit,
    NerOptions,
    Options,
    PretrainingOptions,
    RunOptions,
    SquadOptions,
    TableOptions,
    TextOptions,
    VocabularyOptions,
    option,
)
from .options.corpus import MASKING

Tensors = dict[str, Any]  # by name: a batch, a model's outputs, or the terms of a loss

__all__ = [
    "MASKING",
    "ClassifierOptions",
    "ColumnsOptions",
    "CorpusOptions",
    "DeviceOptions",
    "EmbeddingOptions",
    "ExampleOptions",
    "FineTuningOptions",
    "HoldoutOptions",
    "Inherit",
    "NerOptions",
    "Options",
    "PretrainingOptions",
    "RunOptions",
    "SquadOptions",
    "TableOptions",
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
