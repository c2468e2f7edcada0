"""Options as dataclasses. This package does not import TensorFlow."""

from .classifying import ClassifierOptions
from .corpus import CorpusOptions, ExampleOptions, ObjectiveOptions, VocabularyOptions
from .fields import Options, option
from .holdout import HoldoutOptions
from .shared import (
    SPLIT_FLAGS,
    BiLSTMOptions,
    ColumnsOptions,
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

__all__ = [
    "SPLIT_FLAGS",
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
    "TextOptions",
    "VocabularyOptions",
    "option",
]
