"""The encoder with no head. It gives each token's vector, and their mean for a text."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ...data.features import classification
from ...data.features.sequences import Features
from ...data.io.inputs import Input
from ...data.readers import label_names, text_pairs
from ...data.readers.labelled import Labelled
from ...data.readers.tables import Hints
from ...data.readers.text_pairs import Pairs
from ...display.reporting import log
from ...interface import Card, Forward, Predictions, Run, Signature, Task, chunks
from ...modeling import BertModel, Pretrained
from ...modeling.base import Bert
from ...options import FileOptions
from ...runtime.embedding import Embedder, prompt_of
from ...runtime.vectors import unit
from ..common import texts
from . import corpus
from .predictions import Vectors, measure_for

TEXTS_AT_ONCE = 64  # whose tokens' vectors are all in memory


class VectorTask(Task):
    """A text's role is "query", "passage" or, in a pair with a score, "text"."""

    def read(self, path: Input, options: FileOptions) -> Any:
        """Reads pairs, or else single texts."""
        columns = text_pairs.Columns(*map(self.settings.get, text_pairs.Columns._fields))
        given = options.text_column, options.text_pair_column, None, options.label_column
        columns = text_pairs.Columns(*(new or old for new, old in zip(given, columns, strict=True)))
        hints, names = (
            Hints(**options.hints()),
            label_names.read(options.label_names_file, options.encoding),
        )
        pairs = text_pairs.read_if_pairs(path, columns, options.encoding, hints, names)
        if not pairs:
            return texts.read(path, options, self.settings)
        more = corpus.read(options.corpus_file, options.encoding, [pairs])
        return self.with_corpus({"dev": pairs}, more)["dev"]

    def with_corpus(self, splits: Mapping[str, Pairs], more: corpus.Corpus) -> dict[str, Pairs]:
        """Adds the corpus to the passages of each split. Documents are split to fit the model."""
        prompt = prompt_of(self.info.modules.prompts, "passage")
        return more.added_to(
            splits, lambda texts: self.count_tokens([prompt + text for text in texts]), self.length
        )

    def vectors(self, run: Run, texts: Sequence[str], role: str) -> np.ndarray:
        def means(chunk: slice) -> np.ndarray:
            features, _ = classification.encode(self.tokenizer, texts[chunk], None, self.length)
            mask = np.asarray(features["input_mask"], np.float32)[:, :, None]
            return np.asarray((run(features)["sequence_output"] * mask).sum(1) / mask.sum(1))

        return chunks.joined(len(texts), means, TEXTS_AT_ONCE)

    def unit_vectors(self, run: Run, texts: Sequence[str], role: str) -> np.ndarray:
        return unit(self.vectors(run, texts, role))

    def predict(self, data: Pairs | Labelled, run: Run) -> Predictions:
        if isinstance(data, Pairs):
            return measure_for(data)(data, partial(self.unit_vectors, run), self.settings)
        return Vectors(self.unit_vectors(run, data.texts, "text"))

    def embed(self, forward: Forward, text: tf.Tensor) -> Features:
        features, cut = classification.encode(self.tokenizer, text, None, self.length)
        outputs, mask = forward(features), features["input_mask"]
        vectors, count = outputs["sequence_output"], tf.reduce_sum(mask, 1)
        tokens = ["", *self.tokenizer.vocabulary.tokens]
        optional = {"pooled": "pooled_output", "vector": "sentence_embedding"}
        return {
            **{name: outputs[key] for name, key in optional.items() if key in outputs},
            "mean": tf.reduce_sum(vectors, 1) / tf.cast(count, tf.float32)[:, None],
            "token_vectors": vectors,
            "tokens": tf.gather(tokens, (features["input_ids"] + 1) * mask),
            "count": count,
            "truncated": cut,
        }


class Encoder(VectorTask):
    head, predictor, precedence = BertModel, Embedder, -2

    def signatures(self) -> dict[str, Signature]:
        return dict.fromkeys(["serving_default", "embed"], Signature(self.embed, {"text": 1}))

    def card(self) -> Card:
        return Card("encodes texts", '("Some text.")', "feature-extraction")

    @classmethod
    def is_in(cls, checkpoint: Pretrained) -> bool:
        return True

    @classmethod
    def open_model(cls, checkpoint: Pretrained, **arguments: Any) -> Bert:
        model, _ = cls.build(checkpoint)
        keep_what_is_trained(model, checkpoint)
        return model


def keep_what_is_trained(encoder: Any, checkpoint: Pretrained) -> None:
    """For a checkpoint that is used as an encoder. It may lack a pooler, or have another head."""
    known = ("bert.", "cls.", "pre_classifier")
    if unknown := [name for name in checkpoint.weights if not name.startswith(known)]:
        log.warning(
            f"{checkpoint} has a head that bertkit does not know ({unknown[0]}), of the "
            f"architectures {checkpoint.field('architectures')}. Only its encoder is used."
        )
    if "bert.pooler.dense.weight" not in checkpoint.weights:
        encoder.pooler = None
