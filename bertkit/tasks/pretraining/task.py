"""A pre-trained model in use: it fills masks, and tells whether one text follows another."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from ...data.features import classification, mask_filling
from ...data.features.sequences import INPUTS, Features
from ...data.io import files
from ...data.io.inputs import Input
from ...data.pretraining.record_opening import PretrainingRecords, are_records, open_records
from ...data.readers.labelled import Labelled
from ...data.tokenization.tokenizer import as_tensor
from ...errors import UsageError
from ...interface import Card, Forward, Predictions, Run, Signature, chunks
from ...interface.bridge import from_tensorflow
from ...modeling import BertPretrainer, Pretrained
from ...modeling.base import Bert
from ...options import FileOptions
from ...runtime.filling import MaskFiller
from ...training.batches import Records
from ..common import texts
from ..embedding.encoder import VectorTask, keep_what_is_trained
from . import scores

POSITIONS = "masked_lm_positions"
TEXTS_AT_ONCE = 8  # an exported file gives all the vocabulary's logits for each of their tokens


@dataclasses.dataclass
class Fillings(Predictions):
    answers: list[list[bytes]]  # the best token for each mask of each text

    unit, agreement = "texts", "the same token for a mask"


class Pretraining(VectorTask):
    """Its examples are records, which reading.py opens and scores.py evaluates."""

    head, predictor, precedence = BertPretrainer, MaskFiller, -1
    scored_by = "masked_lm"

    def read(self, path: Input, options: FileOptions) -> Labelled | PretrainingRecords:
        """A text with no [MASK] gets one in place of its middle word."""
        if isinstance(path, str) and are_records(path, lambda: files.find_files(path)):
            return open_records(path)
        data = texts.read(path, options, self.settings)
        for row, words in enumerate(text.split() for text in data.texts):
            if "[MASK]" not in data.texts[row]:
                middle = len(words) // 2
                data.texts[row] = " ".join([*words[:middle], "[MASK]", *words[middle + 1 :]])
        return data

    def evaluate(self, data: Any, run: Run) -> tuple[Predictions, Mapping[str, int]]:
        if not isinstance(data, PretrainingRecords) or not data.has_masks:
            raise UsageError(
                f"A pre-trained model is scored on records that have their masks, and {data.path} "
                "is none. Make them with create_pretraining_data.py, or use run_pretraining.py "
                "--do_eval."
            )
        config, vocabulary = self.info.config, self.tokenizer.vocabulary
        is_ours = not data.vocabulary or data.vocabulary.tokens == vocabulary.tokens
        if not is_ours or config.left_to_right != (data.objective == "left_to_right"):
            raise UsageError(
                f"{data.path} was made for another vocabulary or objective. Make it for this model."
            )
        data.require_fit(config.vocab_size, config.max_position_embeddings)
        tallies = []
        for batch in Records(data.files, data.shapes).in_order(TEXTS_AT_ONCE):
            outputs = dict(run(batch))
            if not data.next_sentence:
                outputs.pop("next_sentence_logits", None)
            tallies.append(from_tensorflow(scores.tally, outputs, batch))
        joined = {name: np.concatenate([tally[name] for tally in tallies]) for name in tallies[0]}
        word_task = "next_token" if config.left_to_right else "masked_lm"
        is_whole = "next_sentence" in joined or not data.next_sentence
        return scores.Tallies(joined, word_task, is_whole), {}

    def fill(self, text: tf.Tensor, run: Run) -> Features:
        rows, splits = mask_filling.encode(self.tokenizer, text, self.length)
        outputs = run(rows.features)
        # Left to right, the position before a token is the one that predicts it.
        places = rows.places - [0, int(self.info.config.left_to_right)]
        if "logits" in outputs:  # an exported file has applied the head
            logits = tf.gather_nd(outputs["logits"], places)
        else:
            chosen = tf.gather_nd(outputs["sequence_output"], places)
            logits = from_tensorflow(self.model.word_logits, chosen)
        return mask_filling.decode(logits, splits, tf.constant(self._tokens))

    @functools.cached_property
    def _tokens(self) -> Sequence[str]:
        return self.tokenizer.vocabulary.readable()

    def predict(self, data: Any, run: Run) -> Fillings:
        def best(chunk: slice) -> list[list[bytes]]:
            tokens = self.fill(as_tensor(data.texts[chunk]), run)["tokens"].numpy()
            return [[*filter(None, row)] for row in tokens[:, :, 0]]

        by_chunk = chunks.map_chunks(chunks.ends_of(len(data), TEXTS_AT_ONCE), best)
        return Fillings([row for chunk in by_chunk for row in chunk])

    def signatures(self) -> dict[str, Signature]:
        signatures = {
            "serving_default": Signature(self.fill_masks, {"text": 1}),
            "embed": Signature(self.embed, {"text": 1}),
            "masked_lm": Signature(self.logits, dict.fromkeys([*INPUTS, POSITIONS], 2), True),
        }
        has_head = getattr(self.model, "next_sentence", None) is not None
        if has_head and self.settings.get("pairs") is not False:
            signatures["next_sentence"] = Signature(self.follow, {"text": 1, "text_pair": 1})
        return signatures

    def compute(self, inputs: Features, **how: Any) -> Features:
        return dict(self.model.encoder(inputs, **how))

    @classmethod
    def exported(cls, model: Any, inputs: Features, **how: Any) -> Features:
        """Its file only fills masks."""
        return {"logits": model(inputs, **how)["masked_lm_logits"]}

    def logits(self, forward: Forward, **record: tf.Tensor) -> Features:
        """As in training. An exported file has applied the head, and has only that one."""
        outputs, positions = forward(record), record[POSITIONS]
        if "logits" in outputs:
            return {"masked_lm_logits": tf.gather(outputs["logits"], positions, batch_dims=1)}
        chosen = tf.gather(outputs["sequence_output"], positions, batch_dims=1)
        words = from_tensorflow(self.model.word_logits, tf.reshape(chosen, [-1, chosen.shape[-1]]))
        shape = [*tf.unstack(tf.shape(positions)), words.shape[-1]]
        logits = {"masked_lm_logits": tf.reshape(words, shape)}
        if self.model.next_sentence is not None:
            logits["next_sentence_logits"] = self._next_sentence_logits(outputs)
        return logits

    def _next_sentence_logits(self, outputs: Features) -> tf.Tensor:
        return from_tensorflow(self.model.next_sentence, outputs["pooled_output"])

    def fill_masks(self, forward: Forward, text: tf.Tensor) -> Features:
        return self.fill(text, forward.in_chunks("sequence_output", "logits"))

    def follow(self, forward: Forward, text: tf.Tensor, text_pair: tf.Tensor) -> Features:
        features, cut = classification.encode(self.tokenizer, text, text_pair, self.length)
        logits = self._next_sentence_logits(forward(features))
        return {"probability": tf.nn.softmax(logits)[:, 0], "truncated": cut}  # label 0 is IsNext

    def card(self) -> Card:
        return Card("is pre-trained, and fills masks", '("Some [MASK] text.")', "fill-mask")

    @classmethod
    def is_in(cls, checkpoint: Pretrained) -> bool:
        return "cls.predictions.bias" in checkpoint.weights

    @classmethod
    def open_model(cls, checkpoint: Pretrained, **arguments: Any) -> Bert:
        model, untrained = cls.build(checkpoint)
        keep_what_is_trained(model.encoder, checkpoint)
        if model.encoder.pooler is None or "next-sentence head" in untrained:
            model.next_sentence = None
        return model
