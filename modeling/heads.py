"""The heads: pre-training's two (§3.1), and one small layer for each kind of task (§4, §5.3).

Each model takes the encoder's inputs and arguments, and returns a dict of float32 logits.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import keras
from keras import ops

from .activations import ACTIVATIONS
from .base import Bert
from .checkpoints import sentence_modules
from .checkpoints.sources import NOVELTY_FILE, Pretrained
from .config import MEAN_LAYER, MEAN_POOLING, OWN_MODEL_TYPE, BertConfig
from .embeddings import LookUp
from .encoder import BertModel
from .errors import ModelError
from .family import Readout
from .feature_based import FeatureBased, FeatureReader
from .layers import Dropout
from .novelty import Novelty
from .padding import Layout, RealTokens, Tensor

Features = Mapping[str, Tensor]
FEATURES = "feature_based"  # in config.json


class Head(Bert):
    """An encoder with a task head. A subclass implements `logits`."""

    reads_pooler = True
    frozen = False

    def __init__(
        self,
        config: BertConfig,
        *,
        pooler: bool = True,
        readout: bool = True,
        frozen: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, **kwargs)
        pooler, family, hidden = pooler and self.reads_pooler, config.traits, config.hidden_size
        self.has_readout = (readout and self.architecture in family.readouts) or (
            pooler and not family.has_pooler
        )
        pooler = pooler and not self.has_readout
        self.encoder = BertModel(config, pooler, name="bert", **self.inherited())
        if hidden_layer := self._readout():
            has_bias = not hidden_layer.is_normalized
            self.family_readout = self.make_dense("family_readout", hidden, hidden, has_bias)
            if hidden_layer.is_normalized:
                self.family_readout_norm = self.make_norm("family_readout_norm", has_bias=False)
        if frozen:
            self.freeze_encoder()

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | ({"frozen": True} if self.frozen else {})

    def freeze_encoder(self) -> None:
        """Makes the encoder a source of fixed features: it is not trained, and has no dropout."""
        self.frozen, self.encoder.trainable = True, False

    def call(
        self,
        inputs: Features,
        training: bool | None = False,
        *,
        dropout: Dropout | None = None,
        real_tokens: RealTokens | None = None,
        look_up: LookUp | None = None,
    ) -> dict[str, Tensor]:
        dropout = dropout or self.make_dropout(training)
        logits = self.logits(inputs, dropout=dropout, real_tokens=real_tokens, look_up=look_up)
        return {name: ops.cast(value, "float32") for name, value in logits.items()}

    def logits(self, inputs: Features, **how: Any) -> dict[str, Tensor]:
        raise NotImplementedError

    def encode(self, inputs: Features, **how: Any) -> dict[str, Any]:
        return self.encoder(inputs, **how | ({"dropout": Dropout(None)} if self.frozen else {}))

    def pooled(self, inputs: Features, **how: Any) -> Tensor:
        """Returns the pooled vector (the paper's C), after dropout.

        The last layer computes only the positions that this vector needs.
        """
        dropout, config, readout = how["dropout"], self.config, self._readout()
        if config.pools_mean:
            summary = self.mean(inputs, **how)
        else:
            encoded = self.encode(inputs, positions=self.encoder.pooled_position(inputs), **how)
            if not readout:
                return dropout(encoded["pooled_output"], config.head_dropout)
            summary = encoded["sequence_output"][:, 0]
        assert readout
        summary = dropout(summary, readout.dropout_before(config))
        return dropout(self.read_out(summary), readout.dropout_after(config))

    def mean(self, inputs: Features, **how: Any) -> Tensor:
        """Returns the mean of each row's tokens, [batch, hidden].

        In families without built-in mean pooling, the mean is normalized, to match the extra layer
        that is saved for Transformers (see checkpoints/mean_layer.py).
        """
        total = ops.sum(ops.cast(self.encode(inputs, **how)["sequence_output"], "float32"), 1)
        if self.config.pools_mean:
            is_real = inputs.get("input_mask", ops.ones_like(inputs["input_ids"])) != 0
            return total / ops.maximum(ops.sum(ops.cast(is_real, "float32"), 1, keepdims=True), 1)
        total = total - ops.mean(total, -1, keepdims=True)
        return total * ops.rsqrt(ops.mean(ops.square(total), -1, keepdims=True) + 1e-12)

    def read_out(self, x: Tensor) -> Tensor:
        """Applies the family's hidden layer for this head, if there is one."""
        if not (readout := self._readout()):
            return x
        x = ACTIVATIONS[readout.activation](self.family_readout(x))
        return self.family_readout_norm(x) if readout.is_normalized else x

    def _readout(self) -> Readout | None:
        return self.config.traits.readout(self.architecture) if self.has_readout else None

    def foreign_heads(self, checkpoint: Pretrained) -> tuple[str, ...]:
        # Transformers calls the last layer of three different heads "classifier".
        return () if checkpoint.may_be(self.architecture) else ("classifier",)


@keras.saving.register_keras_serializable("bertkit")
class BertPretrainer(Head):
    """Masked LM and next-sentence prediction.

    Returns `masked_lm_logits` [batch, predictions, vocabulary] at the input's `masked_lm_positions`
    (or at every position, if those are absent), and `next_sentence_logits` [batch, 2].

    The ablations of §5.1 use `next_sentence=False`. Such a model also has no pooler, since no loss
    would train it. In a left-to-right model, the logits at a position predict the next token.
    """

    architecture = "BertForPreTraining"
    ties_words = True

    def __init__(self, config: BertConfig, next_sentence: bool = True, **kwargs: Any) -> None:
        next_sentence = (
            next_sentence and config.traits.has_next_sentence and not config.left_to_right
        )
        super().__init__(config, pooler=next_sentence, **kwargs)
        if not self.has_readout:
            self.transform = self.make_dense("transform", config.hidden_size, config.embedding_size)
            self.transform_norm = self.make_norm("transform_norm", config.embedding_size)
        self.word_bias = self.add_weight((config.vocab_size,), "zeros", name="word_bias")
        self.next_sentence = (
            self.make_dense("next_sentence", config.hidden_size, 2) if next_sentence else None
        )

    def logits(self, inputs: Features, **how: Any) -> dict[str, Tensor]:
        if "masked_lm_positions" in inputs:
            positions = ops.pad(inputs["masked_lm_positions"], ((0, 0), (1, 0)))  # [CLS] first
            encoded = self.encode(inputs, positions=positions, **how)
            chosen = encoded["sequence_output"][:, 1:]
        else:
            encoded = self.encode(inputs, **how)
            chosen = encoded["sequence_output"]
        batch, predictions, hidden = ops.shape(chosen)
        words = self.word_logits(ops.reshape(chosen, (-1, hidden)))
        shape = (batch, predictions, self.config.vocab_size)
        logits = {"masked_lm_logits": ops.reshape(words, shape)}
        if self.next_sentence is not None:
            logits["next_sentence_logits"] = self.next_sentence(encoded["pooled_output"])
        return logits

    def word_logits(self, tokens: Tensor) -> Tensor:
        """Maps [tokens, hidden] to [tokens, vocabulary], through the tied input embeddings."""
        activation = ACTIVATIONS[self.config.traits.transform_activation or self.config.hidden_act]
        if self.has_readout:
            x = self.read_out(tokens)
        else:
            x = self.transform_norm(activation(self.transform(tokens)))
        x = ops.cast(x, self.encoder.embeddings.compute_dtype)
        words = ops.cast(self.encoder.embeddings.words, x.dtype)
        return ops.matmul(x, ops.transpose(words)) + ops.cast(self.word_bias, x.dtype)

    @classmethod
    def arguments_for(cls, checkpoint: Pretrained, given: dict[str, Any]) -> dict[str, Any]:
        return {"next_sentence": checkpoint.field("next_sentence", True)} | given

    def transformers_config(self) -> dict[str, Any]:
        name = self.config.traits.their_class("BertForMaskedLM")
        alone = {"architectures": [name], "next_sentence": False}
        return super().transformers_config() | (alone if self.next_sentence is None else {})

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"next_sentence": self.next_sentence is not None}


class LabelHead(Head):
    """A head with one logit per label. Pass the `labels`, or only `num_labels`."""

    def __init__(
        self,
        config: BertConfig,
        num_labels: int | None = None,
        labels: Sequence[str] | None = None,
        *,
        width: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, **kwargs)
        self.labels = tuple(labels or (f"LABEL_{index}" for index in range(num_labels or 2)))
        if num_labels not in (None, len(self.labels)):
            raise ModelError(
                f"num_labels is {num_labels}, but there are {len(self.labels)} labels."
            )
        width = width or config.hidden_size
        self.classifier = self.make_dense("classifier", width, len(self.labels))

    @classmethod
    def arguments_for(cls, checkpoint: Pretrained, given: dict[str, Any]) -> dict[str, Any]:
        size, names = checkpoint.head_size(cls.architecture), checkpoint.labels(cls.architecture)
        if given.get("labels") or given.get("num_labels") not in (None, size):
            return given
        return given | {"num_labels": size, "labels": names}

    def foreign_heads(self, checkpoint: Pretrained) -> tuple[str, ...]:
        same_size = checkpoint.head_size(self.architecture) == len(self.labels)
        same_names = checkpoint.labels(self.architecture) in (None, self.labels)
        return () if same_size and same_names else ("classifier",)

    def transformers_config(self) -> dict[str, Any]:
        return super().transformers_config() | {
            "id2label": dict(enumerate(self.labels)),
            "label2id": {label: index for index, label in enumerate(self.labels)},
        }

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"labels": list(self.labels)}


@keras.saving.register_keras_serializable("bertkit")
class BertClassifier(LabelHead):
    """Text classification or regression, as in GLUE (§4.1).

    Returns `logits` with shape [batch, labels], from a linear layer on the pooled vector.

    With one label, the model is a regressor. It is a reranker if it also has a `score_activation`,
    which turns the logit into a score. With `multi_label`, each label has its own sigmoid. With
    `mean_pooling`, the pooler takes the normalized mean of all tokens instead of [CLS]. With
    `novelty`, the model also returns that, with shape [batch].
    """

    architecture = "BertForSequenceClassification"
    other_files = (NOVELTY_FILE,)

    def __init__(
        self,
        config: BertConfig,
        *args: Any,
        multi_label: bool = False,
        score_activation: str | None = None,
        mean_pooling: bool = False,
        novelty: Novelty | None = None,
        **kwargs: Any,
    ) -> None:
        # The family has built-in mean pooling.
        if mean_pooling and "classifier_pooling" in config.own:
            config = dataclasses.replace(config, own={**config.own, "classifier_pooling": "mean"})
        super().__init__(config, *args, **kwargs)
        self.multi_label, self.score_activation = multi_label, score_activation
        self.mean_pooling, self.novelty = mean_pooling, novelty

    def logits(self, inputs: Features, **how: Any) -> dict[str, Tensor]:
        vectors = self.head_input(inputs, **how)
        logits = {"logits": self.classifier(vectors)}
        return logits | {"novelty": self.novelty(vectors)} if self.novelty else logits

    def vectors(self, inputs: Features, **how: Any) -> dict[str, Tensor]:
        """Returns `head_input` without dropout, in the form of a model's outputs."""
        vectors = self.head_input(inputs, dropout=Dropout(None), **how)
        return {"vectors": ops.cast(vectors, "float32")}

    def head_input(self, inputs: Features, **how: Any) -> Tensor:
        """Returns the input of the last layer, [batch, hidden]."""
        if self.config.pools_mean or not self.mean_pooling:
            return self.pooled(inputs, **how)
        layer, activation = self.pooling_layer()
        pooled = ACTIVATIONS[activation](layer(self.mean(inputs, **how)))
        return how["dropout"](pooled, self.config.head_dropout)

    def pooling_layer(self) -> tuple[Any, str]:
        """Returns the dense layer before the classifier, and the name of its activation."""
        readout = self._readout()
        return (
            (self.family_readout, readout.activation) if readout else (self.encoder.pooler, "tanh")
        )

    @property
    def problem_type(self) -> str:
        if self.multi_label:
            return "multi_label_classification"
        return "regression" if len(self.labels) == 1 else "single_label_classification"

    @classmethod
    def arguments_for(cls, checkpoint: Pretrained, given: dict[str, Any]) -> dict[str, Any]:
        arguments = super().arguments_for(checkpoint, given)
        arguments = ({"mean_pooling": True} if checkpoint.has_mean_pooling else {}) | arguments
        keeps_head = arguments.get("num_labels") == checkpoint.head_size(cls.architecture)
        keeps_head |= tuple(given.get("labels") or ()) == checkpoint.labels(cls.architecture)
        if keeps_head and checkpoint.problem_type() == "multi_label_classification":
            return {"multi_label": True} | arguments
        if keeps_head and (activation := cls.score_activation_of(checkpoint)):
            return {"score_activation": activation} | arguments
        return arguments

    @classmethod
    def score_activation_of(cls, checkpoint: Pretrained) -> str | None:
        """Returns the score activation of a cross-encoder, or None for any other checkpoint.

        A cross-encoder has one logit, no `problem_type` and no custom head.
        """
        is_one = checkpoint.head_size(cls.architecture) == 1 and not checkpoint.problem_type()
        if is_one and not checkpoint.field("own_head"):
            return sentence_modules.score_activation(checkpoint)
        return None

    def write_files(self, folder: Path, settings: dict[str, Any]) -> None:
        super().write_files(folder, settings)
        if self.novelty:
            self.novelty.write(folder)

    def transformers_config(self) -> dict[str, Any]:
        fields = super().transformers_config()
        if self.mean_pooling and self.config.pools_mean:
            fields[MEAN_POOLING] = True
        elif self.mean_pooling:
            depth = self.config.traits.keys.get("num_hidden_layers", "num_hidden_layers")
            fields |= {MEAN_LAYER: True, depth: fields[depth] + 1}
        if not self.score_activation:
            return fields | {"problem_type": self.problem_type}
        name = sentence_modules.ACTIVATIONS[self.score_activation]
        return fields | {"sentence_transformers": {"activation_fn": name}}

    def get_config(self) -> dict[str, Any]:
        names = ("multi_label", "score_activation", "mean_pooling")
        return super().get_config() | {n: getattr(self, n) for n in names if getattr(self, n)}


class TokenHead(Head):
    """A head that reads each token's Tᵢ.

    With `features`, a BiLSTM over some of the encoder's layers computes the Tᵢ, and the encoder is
    frozen unless `features.trains_encoder` is set.
    """

    reads_pooler = False
    last_layer: str  # the name of the output layer in a checkpoint

    def make_reader(self, features: FeatureBased | None) -> None:
        self.features, self.reader = features, None
        if features:
            self.reader = FeatureReader(self.config, features, name="features", **self.inherited())
            if not features.trains_encoder:
                self.freeze_encoder()

    def tokens(self, inputs: Features, **how: Any) -> Tensor:
        if self.reader is None:
            return self.read_out(self.encode(inputs, **how)["sequence_output"])
        states = self.encode(inputs, all_layers=True, **how)["hidden_states"]
        mask = inputs.get("input_mask", ops.ones_like(inputs["input_ids"]))
        layout = Layout(mask, how["real_tokens"])
        return self.reader(states, mask, layout=layout, dropout=how["dropout"])

    @classmethod
    def features_of(cls, checkpoint: Pretrained) -> FeatureBased | None:
        fields = f"{cls.last_layer}.weight" in checkpoint.weights and checkpoint.field(FEATURES)
        return FeatureBased(**fields) if fields else None

    @classmethod
    def arguments_for(cls, checkpoint: Pretrained, given: dict[str, Any]) -> dict[str, Any]:
        features = cls.features_of(checkpoint)
        arguments = super().arguments_for(checkpoint, given)
        return {"features": features} | arguments if features else arguments

    def foreign_heads(self, checkpoint: Pretrained) -> tuple[str, ...]:
        if self.features != self.features_of(checkpoint):
            return (self.last_layer, "features")
        return super().foreign_heads(checkpoint)

    def transformers_config(self) -> dict[str, Any]:
        fields = super().transformers_config()
        if not self.features:
            return fields
        return fields | {"model_type": OWN_MODEL_TYPE, FEATURES: dataclasses.asdict(self.features)}

    def get_config(self) -> dict[str, Any]:
        features = {"features": dataclasses.asdict(self.features)} if self.features else {}
        return super().get_config() | features

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        features = (
            {"features": FeatureBased(**config["features"])} if config.get("features") else {}
        )
        return super().from_config(config | features)


@keras.saving.register_keras_serializable("bertkit")
class BertTokenClassifier(TokenHead, LabelHead):
    """Token classification, as in NER (§5.3).

    Returns `logits` with shape [batch, length, labels].
    """

    architecture = "BertForTokenClassification"
    last_layer = "classifier"

    def __init__(
        self, config: BertConfig, *args: Any, features: FeatureBased | None = None, **kwargs: Any
    ) -> None:
        width = 2 * features.lstm_size if features else None
        super().__init__(config, *args, width=width, readout=not features, **kwargs)
        self.make_reader(features)

    def logits(self, inputs: Features, **how: Any) -> dict[str, Tensor]:
        tokens = how["dropout"](self.tokens(inputs, **how), self.config.head_dropout)
        return {"logits": self.classifier(tokens)}


@keras.saving.register_keras_serializable("bertkit")
class BertSpanLabeler(TokenHead):
    """Extractive question answering, as in SQuAD (§4.2).

    Returns `start_logits` and `end_logits`, each with shape [batch, length].

    Padding positions get a logit of -10000, so a softmax over positions ignores them.
    """

    architecture = "BertForQuestionAnswering"
    last_layer = "qa_outputs"

    def __init__(
        self, config: BertConfig, *, features: FeatureBased | None = None, **kwargs: Any
    ) -> None:
        super().__init__(config, readout=not features, **kwargs)
        width = 2 * features.lstm_size if features else config.hidden_size
        self.span = self.make_dense("span", width, 2)  # its columns are S and E
        self.make_reader(features)

    def logits(self, inputs: Features, **how: Any) -> dict[str, Tensor]:
        logits = self.span(self.tokens(inputs, **how))
        if "input_mask" in inputs:
            logits = ops.where(inputs["input_mask"][:, :, None] != 0, logits, -10000.0)
        return {"start_logits": logits[:, :, 0], "end_logits": logits[:, :, 1]}


@keras.saving.register_keras_serializable("bertkit")
class BertMultipleChoice(Head):
    """Multiple choice, as in SWAG (§4.4).

    The inputs have shape [batch, choices, length], and `logits` has shape [batch, choices].
    """

    architecture = "BertForMultipleChoice"
    input_rank = 3

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.classifier = self.make_dense("classifier", config.hidden_size, 1)

    def logits(self, inputs: Features, **how: Any) -> dict[str, Tensor]:
        batch, choices, length = ops.shape(inputs["input_ids"])
        names = [name for name in ("input_ids", "input_mask", "segment_ids") if name in inputs]
        rows = {name: ops.reshape(inputs[name], (-1, length)) for name in names}
        return {"logits": ops.reshape(self.classifier(self.pooled(rows, **how)), (batch, choices))}

    def foreign_heads(self, checkpoint: Pretrained) -> tuple[str, ...]:
        return () if checkpoint.head_size(self.architecture) == 1 else ("classifier",)
