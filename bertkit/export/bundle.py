"""A model together with its tokenizer and settings, and the folders that it is saved as."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np

from ..data import Tokenizer, Vocabulary
from ..data.io import files
from ..data.tokenization import tokenizer_file
from ..data.tokenization.tokenizer_settings import ROLE_KEYS, SETTINGS_FILE
from ..interface import Task, task_of
from ..interface.bridge import is_on_tensorflow
from ..modeling.base import Bert
from ..modeling.checkpoints.weights import copy_weights
from ..modeling.layers import seeded
from . import in_child
from .saved_model import ABOUT_FILE, export


def add_for_other_servers(folder: str, vocabulary: Vocabulary) -> None:
    """Adds the token ids and files that text-embeddings-inference and Transformers.js need."""
    fields = files.read_json(path := os.path.join(folder, "config.json"))
    special = vocabulary.special
    ids = {"pad_token_id": special.padding}
    ids |= dict.fromkeys(["bos_token_id", "cls_token_id"], special.first)
    ids |= dict.fromkeys(["eos_token_id", "sep_token_id"], special.separator)
    # Every family needs pad_token_id. ModernBERT lists the other ids too, as null in a new model.
    fields.setdefault("pad_token_id", None)
    unknown = {name: ids[name] for name in ids if name in fields and fields[name] is None}
    if unknown:
        files.write_json(path, fields | unknown)
    if not vocabulary.scheme:  # only WordPiece: the other tokenizers already have these files
        settings = files.read_json(path := os.path.join(folder, SETTINGS_FILE))
        roles = zip(ROLE_KEYS, vocabulary.roles, strict=True)
        special_tokens = {key: token for key, token in roles if token in vocabulary.ids}
        files.write_json(path, settings | special_tokens)
        whole = tokenizer_file.plain(vocabulary)
        files.write_json(os.path.join(folder, "tokenizer.json"), whole, indent=None)


@dataclasses.dataclass(frozen=True)
class ModelBundle:
    model: Bert
    arguments: Mapping[str, Any]  # for the model's constructor
    tokenizer: Tokenizer | None
    settings: Mapping[str, Any]
    is_plain: bool = True  # whether the model is in float32, on one CPU
    card: str = ""
    trained_rows: np.ndarray | None = None  # digests of the training rows, never published

    @functools.cached_property
    def task(self) -> Task:
        return task_of(type(self.model))(cast(Tokenizer, self.tokenizer), self.settings, self.model)

    def at(self, step: int) -> Self:
        return dataclasses.replace(self, settings={**self.settings, "step": step})

    def plain(self) -> Self:
        """Returns the bundle with a float32 model on one local device, which is what is served."""
        if self.is_plain:
            return self
        with seeded(0):
            model = type(self.model)(self.model.config, dtype="float32", **self.arguments)
            model.make_weights()
        copy_weights(self.model, model)
        tokenizer = self.tokenizer and Tokenizer(self.tokenizer.vocabulary)
        return dataclasses.replace(self, model=model, tokenizer=tokenizer, is_plain=True)

    @property
    def vocabulary(self) -> Vocabulary | None:
        """The vocabulary with the settings that Transformers needs for this model."""
        if not self.tokenizer:
            return None
        vocabulary = self.tokenizer.vocabulary
        if self.model.config.type_vocab_size < 2:
            template = vocabulary.template._replace(has_segments=False)
            vocabulary = dataclasses.replace(vocabulary, template=template)
        return self.task.stored_vocabulary(vocabulary)

    def config_json(self) -> str:
        return self.model.config_json(**self.settings)

    def write_vocabulary(self, folder: str) -> None:
        if vocabulary := self.vocabulary:
            positions = self.model.config.max_position_embeddings
            vocabulary.write(os.path.join(folder, "vocab.txt"), positions)

    def write_weights(self, folder: str) -> None:
        self.model.save_pretrained(folder, **self.settings)
        self.write_vocabulary(folder)
        if vocabulary := self.vocabulary:
            add_for_other_servers(folder, vocabulary)

    def write_saved_model(self, folder: str) -> None:
        # Only `bertkit.evaluate` reads these extra files.
        extras = os.path.join(folder, os.path.dirname(ABOUT_FILE))
        files.gfile.makedirs(extras)
        files.write_text(os.path.join(extras, "config.json"), self.config_json())
        self.write_vocabulary(extras)
        if is_on_tensorflow():
            export(self.plain().task, folder)
        else:
            in_child.export(self.task, self.arguments, folder)
