"""One vector for each text, as in Sentence-BERT (Reimers and Gurevych 2019)."""

import dataclasses
from pathlib import Path
from typing import Any, Self

import keras
from keras import ops

from .activations import ACTIVATIONS
from .checkpoints import sentence_modules, weights
from .checkpoints.sentence_modules import SentenceModules
from .checkpoints.sources import Pretrained
from .config import BertConfig
from .heads import Features, Head
from .padding import Tensor


@keras.saving.register_keras_serializable("bertkit")
class BertEmbedder(Head):
    """Computes `sentence_embedding`: [batch, length] inputs → [batch, size].

    Inputs of [batch, texts, length], such as queries with their passages, give [batch, texts,
    size]. With `pooler`, the pooler is kept for other uses of the checkpoint, but is not trained.
    """

    architecture = "BertModel"
    other_files = sentence_modules.FILES
    stored_apart = (sentence_modules.DENSE,)

    def __init__(
        self,
        config: BertConfig,
        modules: SentenceModules | None = None,
        *,
        pooler: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(config, pooler=pooler and config.traits.has_pooler, **kwargs)
        self.modules = modules = modules or SentenceModules()
        if self.encoder.pooler is not None:
            self.encoder.pooler.trainable = False
        if modules.dense_size:
            self.sentence_dense = self.make_dense(
                "sentence_dense", config.hidden_size, modules.dense_size
            )

    def logits(self, inputs: Features, **how: Any) -> dict[str, Tensor]:
        *texts, length = ops.shape(inputs["input_ids"])
        names = [name for name in ("input_ids", "input_mask", "segment_ids") if name in inputs]
        rows = {name: ops.reshape(inputs[name], (-1, length)) for name in names}
        if self.modules.pooling == "cls":
            how["positions"] = ops.zeros_like(rows["input_ids"][:, :1])
        tokens = self.encode(rows, **how)["sequence_output"]
        vectors = self.pool(tokens, rows.get("input_mask", ops.ones_like(rows["input_ids"])))
        return {"sentence_embedding": ops.reshape(vectors, (*texts, vectors.shape[-1]))}

    def pool(self, tokens: Tensor, input_mask: Tensor) -> Tensor:
        """Pools [batch, length, hidden] tokens, which are zero at padding, to [batch, size]."""
        modules, tokens = self.modules, ops.cast(tokens, "float32")
        is_real = (input_mask != 0)[:, :, None]
        if modules.pooling == "cls":
            x = tokens[:, 0]
        elif modules.pooling == "max":
            x = ops.max(ops.where(is_real, tokens, -10000.0), 1)
        else:
            x = ops.sum(tokens, 1) / ops.maximum(ops.sum(ops.cast(is_real, "float32"), 1), 1)
        if modules.dense_size:
            x = ops.cast(ACTIVATIONS[modules.dense_activation](self.sentence_dense(x)), "float32")
        if modules.normalize:
            x = x * ops.rsqrt(ops.maximum(ops.sum(ops.square(x), 1, keepdims=True), 1e-24))
        return x[:, : modules.truncate_dim]

    @classmethod
    def arguments_for(cls, checkpoint: Pretrained, given: dict[str, Any]) -> dict[str, Any]:
        has_pooler = "bert.pooler.dense.weight" in checkpoint.weights
        return {"modules": sentence_modules.read(checkpoint), "pooler": has_pooler} | given

    def load_pretrained(self, checkpoint: Pretrained) -> list[str]:
        if self.modules.dense_size:
            checkpoint.weights |= sentence_modules.dense_weights(checkpoint)
        return super().load_pretrained(checkpoint)

    def write_files(self, folder: Path, settings: dict[str, Any]) -> None:
        """Also writes the files that sentence-transformers needs to open the model."""
        super().write_files(folder, settings)
        length = settings.get("max_seq_length", self.modules.max_seq_length)
        modules = dataclasses.replace(self.modules, max_seq_length=length)
        sentence_modules.write(folder, modules, self.config.hidden_size)
        if modules.dense_size:
            dense = {
                "linear.weight": ops.transpose(self.sentence_dense.kernel),
                "linear.bias": self.sentence_dense.bias,
            }
            weights.write(dense, folder / sentence_modules.DENSE_WEIGHTS)

    def transformers_config(self) -> dict[str, Any]:
        return super().transformers_config() | {
            sentence_modules.KEY: dataclasses.asdict(self.modules)
        }

    def get_config(self) -> dict[str, Any]:
        arguments = {
            "modules": dataclasses.asdict(self.modules),
            "pooler": self.encoder.pooler is not None,
        }
        return super().get_config() | arguments

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return super().from_config(config | {"modules": SentenceModules(**config["modules"])})
