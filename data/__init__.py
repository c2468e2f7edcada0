"""From files to batches: the tokenizer, the readers, and each task's encoding and decoding.

Everything that a SavedModel does is written here once, as batched core TensorFlow ops. Training and
evaluation call the same code.
"""

from .errors import DataError
from .tokenization.tokenizer import Tokenizer
from .tokenization.vocabulary import Vocabulary

__all__ = ["DataError", "Tokenizer", "Vocabulary"]
