"""BERT as Keras 3 layers, on any backend.

Shapes in this package use these axes: batch, length (positions in a row), tokens (the positions
computed, over all rows), hidden, heads and width (hidden / heads).
"""

from .checkpoints.sentence_modules import SentenceModules
from .checkpoints.sources import Pretrained
from .config import BertConfig
from .embedder import BertEmbedder
from .encoder import BertModel
from .errors import ModelError
from .families import FAMILIES
from .feature_based import FeatureBased
from .heads import (
    BertClassifier,
    BertMultipleChoice,
    BertPretrainer,
    BertSpanLabeler,
    BertTokenClassifier,
    Head,
)
from .padding import find_real_tokens

__all__ = [
    "FAMILIES",
    "BertClassifier",
    "BertConfig",
    "BertEmbedder",
    "BertModel",
    "BertMultipleChoice",
    "BertPretrainer",
    "BertSpanLabeler",
    "BertTokenClassifier",
    "FeatureBased",
    "Head",
    "ModelError",
    "Pretrained",
    "SentenceModules",
    "find_real_tokens",
]
