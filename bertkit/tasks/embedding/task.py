"""One vector for each text, as in Sentence-BERT."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from ...data.features import classification
from ...data.features.sequences import INPUTS, Features
from ...data.readers.text_pairs import Pairs
from ...display.reporting import log
from ...interface import Card, Forward, Run, Signature, chunks
from ...modeling import BertEmbedder, Pretrained
from ...modeling.base import Bert
from ...modeling.checkpoints import sentence_modules
from ...options import EmbeddingOptions
from ...runtime.embedding import SentenceEmbedder, prompt_name, without_prompt
from ...training import Arrays, Setup
from ...training.batches import Groups
from .encoder import VectorTask
from .modules import open_modules


class Embedding(VectorTask):
    head, predictor, precedence = BertEmbedder, SentenceEmbedder, 3

    def encode(self, texts: Sequence[str], role: str, chunk: slice) -> tuple[Features, tf.Tensor]:
        modules = self.info.modules
        prompt = modules.prompt(prompt_name(modules.prompts, role))
        prompted = [prompt + text for text in without_prompt(texts[chunk], modules.prompts, role)]
        return classification.encode(self.tokenizer, prompted, None, self.length, pad=True)

    def vectors(self, run: Run, texts: Sequence[str], role: str) -> np.ndarray:
        return chunks.joined(
            len(texts), lambda chunk: run(self.encode(texts, role, chunk)[0])["sentence_embedding"]
        )

    def examples(
        self, setup: Setup[EmbeddingOptions], splits: Mapping[str, Pairs]
    ) -> Arrays | None:
        """Logs how each split fits the model, and returns the training set if there is one."""
        examples = self.groups(splits["train"], setup.describe) if "train" in splits else None
        for split in (split for split in splits if split != "train"):
            texts = [*dict.fromkeys(row.passage for row in splits[split].rows)]
            role = "text" if splits[split].has_scores else "passage"
            setup.survey(f"{split} {role}s", texts, partial(self.encode, texts, role))
        return examples

    def groups(self, data: Pairs, describe: Callable[..., None] = lambda *_: None) -> Arrays:
        """Inputs are [rows, texts, length]: the query, its passage, and its negatives.

        Texts with the same tokens have the same `text_ids`. 0 stands for no text.
        """
        roles = {"queries": "query", "passages": "passage"}
        roles = {"first texts": "text", "second texts": "text"} if data.has_scores else roles
        sides = [
            [r.query for r in data.rows],
            [t for r in data.rows for t in (r.passage, *r.negatives)],
        ]
        queries, passages = (
            self._side(describe, *named, texts)
            for named, texts in zip(roles.items(), sides, strict=True)
        )
        counts = np.array([2 + len(row.negatives) for row in data.rows], np.int32)
        firsts = np.cumsum(counts - 1) - (counts - 1)
        texts = {name: np.insert(passages[name], firsts, queries[name], axis=0) for name in queries}
        ids = np.zeros((len(counts), counts.max()), np.int64)
        ids[np.arange(counts.max()) < counts[:, None]] = texts.pop("text_ids")
        return Groups(
            texts,
            counts,
            {"text_ids": ids} | ({"scores": _as_cosines(data)} if data.has_scores else {}),
        )

    def _side(
        self, describe: Callable[..., None], name: str, role: str, texts: Sequence[str]
    ) -> dict[str, np.ndarray]:
        numbers = {text: number for number, text in enumerate(dict.fromkeys(texts))}
        features, cut = self.encode([*numbers], role, slice(None))
        describe(f"train {name}", features, cut, [*numbers])
        table = {name: np.asarray(features[name]) for name in INPUTS}
        table["text_ids"] = (
            np.unique(table["input_ids"], axis=0, return_inverse=True)[1].ravel() + 1
        )
        return {name: value[[numbers[text] for text in texts]] for name, value in table.items()}

    def results(self, splits: Mapping[str, Pairs]) -> dict[str, list[str]]:
        return {"dev": ["errors.tsv"], "test": ["predictions.tsv"]}

    def signatures(self) -> dict[str, Signature]:
        return {
            "serving_default": Signature(self.one_vector, {"text": 1}),
            "encode": Signature(self.one_vector, {"text": 1}),
            "prompted": Signature(self.one_vector, {"text": 1, "prompt_name": 1}),
            "embed": Signature(self.embed, {"text": 1}),
        }

    def compute(self, inputs: Features, **how: Any) -> Features:
        return self.exported(self.model, inputs, **how)

    @classmethod
    def exported(cls, model: Any, inputs: Features, **how: Any) -> Features:
        """With the tokens' vectors, which other servers pool for themselves."""
        outputs = dict(model.encoder(inputs, **how))
        vectors = model.pool(outputs["sequence_output"], inputs["input_mask"])
        return {"sentence_embedding": vectors} | outputs

    def embed(self, forward: Forward, text: tf.Tensor) -> Features:
        return super().embed(forward, tf.add(self.info.modules.prompt(), text))

    def one_vector(
        self, forward: Forward, text: tf.Tensor, prompt_name: tf.Tensor = None
    ) -> Features:
        """With no `prompt_name`, each text gets the default prompt, if there is one."""
        prompts, prompt = self.info.modules.prompts, self.info.modules.prompt()
        if prompt_name is not None:
            is_named = prompt_name[:, None] == [*prompts]
            is_known = tf.reduce_all(tf.reduce_any(is_named, 1))
            message = f"prompt_name must be one of {', '.join(prompts)}."
            with tf.control_dependencies([tf.raw_ops.Assert(condition=is_known, data=[message])]):
                prompt = tf.gather([*prompts.values()], tf.argmax(tf.cast(is_named, tf.int32), 1))
        text = tf.add(prompt, text)
        features, cut = classification.encode(self.tokenizer, text, None, self.length)
        return {**forward.in_chunks("sentence_embedding")(features), "truncated": cut}

    def about(self) -> dict[str, Any]:
        return {"prompts": dict(self.info.modules.prompts)}

    def card(self) -> Card:
        return Card("gives each text one vector", '.encode(["Some text."])', "sentence-similarity")

    @classmethod
    def is_in(cls, checkpoint: Pretrained) -> bool:
        return bool(sentence_modules.read(checkpoint))

    @classmethod
    def open_model(cls, checkpoint: Pretrained, **arguments: Any) -> Bert:
        return super().open_model(checkpoint, modules=open_modules(checkpoint))

    @classmethod
    def stored_settings(cls, checkpoint: Pretrained, model: Any) -> Mapping[str, Any]:
        return checkpoint.settings | {"max_seq_length": model.modules.max_seq_length}


def _as_cosines(data: Pairs) -> np.ndarray:
    scores = data.scores
    low, high = scores.min(), scores.max()
    if low >= -1 and high <= 1:
        return scores
    log.info(f"The scores, from {low:g} to {high:g}, are trained as cosines from 0 to 1.")
    return np.asarray((scores - low) / (high - low or 1))
