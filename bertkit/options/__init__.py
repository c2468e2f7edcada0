"""The options of the scripts, and how a run resolves them. Nothing here reads a file.

Start with resolve.py. inheritance.py adds the values of stored runs.
"""

from .classifier import ClassifierOptions
from .corpus import CorpusOptions, ExampleOptions, ObjectiveOptions, VocabularyOptions
from .devices import DeviceOptions
from .fields import Inherit, Options, option
from .fine_tuning import (
    SPLIT_FLAGS,
    BiLSTMOptions,
    EmbeddingOptions,
    FineTuningOptions,
    HoldoutOptions,
    LabelOptions,
    NerOptions,
    SquadOptions,
    TeacherOptions,
)
from .pretraining import PretrainingOptions
from .reading import (
    AuditOptions,
    ColumnsOptions,
    EvaluationOptions,
    FileOptions,
    InputOptions,
    LabelledFileOptions,
    LabelNamesOptions,
    SuggestOptions,
    TableOptions,
    TagFileOptions,
    TextColumnsOptions,
    TextOptions,
)
from .running import RunOptions

__all__ = [
    "AuditOptions",
    "BiLSTMOptions",
    "ClassifierOptions",
    "ColumnsOptions",
    "CorpusOptions",
    "DeviceOptions",
    "EmbeddingOptions",
    "EvaluationOptions",
    "ExampleOptions",
    "FileOptions",
    "FineTuningOptions",
    "HoldoutOptions",
    "Inherit",
    "InputOptions",
    "LabelNamesOptions",
    "LabelOptions",
    "LabelledFileOptions",
    "NerOptions",
    "ObjectiveOptions",
    "Options",
    "PretrainingOptions",
    "RunOptions",
    "SPLIT_FLAGS",
    "SquadOptions",
    "SuggestOptions",
    "TableOptions",
    "TagFileOptions",
    "TeacherOptions",
    "TextColumnsOptions",
    "TextOptions",
    "VocabularyOptions",
    "option",
]
