"""The base class of the encoder and of every head: loading and saving checkpoints."""

import contextlib
import dataclasses
import json
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import keras

from .checkpoints import sentence_modules, weights
from .checkpoints.sources import FORMAT_VERSION, Pretrained
from .checkpoints.weight_files import OWN
from .config import (
    OWN_MODEL_TYPE,
    OWN_WEIGHT_FILE,
    WEIGHT_FILE,
    BertConfig,
    read_fields,
    weight_file,
)
from .errors import ModelError
from .layers import Block, Dropout, loading, next_seed

log = logging.getLogger("bertkit")
HEADS = "PreTraining SequenceClassification TokenClassification QuestionAnswering MultipleChoice"
ARCHITECTURES = {"BertModel", *(f"BertFor{head}" for head in HEADS.split())}


class Bert(Block, keras.Model):
    architecture: str  # the Transformers class that opens this model
    input_rank = 2
    ties_words = False  # whether the word embeddings are also the output layer
    other_files: tuple[str, ...] = ()  # further files that `save_pretrained` may write
    stored_apart: tuple[str, ...] = ()  # layers that are saved outside model.safetensors

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls, "architecture") and not cls.is_stock():
            cls.architecture = cls.__name__

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.seeds = keras.random.SeedGenerator(next_seed())

    def make_dropout(self, training: bool | None) -> Dropout:
        """Returns dropout for callers that do not supply seeds, such as Keras's `fit`."""
        return Dropout(self.seeds.next() if training else None)

    @contextlib.contextmanager
    def mixed_precision(self, dtype: str) -> Iterator[None]:
        """Within the block, the encoder's layers and any BiLSTM compute in `dtype`.

        The head's own layers do not. They are little work, and bfloat16 has too few digits for a
        regression's output. The weights stay float32.
        """
        blocks = [
            block
            for block in self._flatten_layers()
            if isinstance(block, Block) and block.is_stock() and not isinstance(block, Bert)
        ]
        layers = [layer for block in blocks for layer in block._flatten_layers()]
        policies = [layer.dtype_policy for layer in layers]
        mixed = keras.DTypePolicy(dtype if dtype == "float32" else f"mixed_{dtype}")
        try:
            for layer in layers:
                layer.dtype_policy = mixed
            yield
        finally:
            for layer, policy in zip(layers, policies, strict=True):
                layer.dtype_policy = policy

    def make_weights(self) -> None:
        """Builds any Keras layers of a custom head, which have no weights until first called."""
        if unbuilt := [layer for layer in self._flatten_layers() if not layer.built]:
            for value in (value for layer in unbuilt for value in vars(layer).values()):
                is_drawn = isinstance(value, keras.Initializer) and hasattr(value, "seed")
                if is_drawn and value.get_config().get("seed") is None:
                    value.seed = next_seed()
            ones = keras.ops.ones((1,) * (self.input_rank - 1) + (2,), "int32")
            self({"input_ids": ones, "input_mask": ones, "segment_ids": 0 * ones})

    @classmethod
    def from_pretrained(
        cls,
        source: str | os.PathLike[str] | Pretrained,
        config: BertConfig | None = None,
        **kwargs: Any,
    ) -> Self:
        """Opens a TF1 checkpoint, a Hugging Face name or folder, or an output folder.

        If the checkpoint lacks the head, the head starts from random weights and a warning says so.
        """
        checkpoint = source if isinstance(source, Pretrained) else Pretrained(source)
        arguments = cls.arguments_for(checkpoint, cls.own_arguments(checkpoint) | kwargs)
        with loading(cls.is_stock()):
            model = cls(checkpoint.config(config), **arguments)
        for part in model.load_pretrained(checkpoint):
            log.warning(
                "The %s starts from random weights: %s has no such weights.", part, checkpoint
            )
        return model

    @classmethod
    def arguments_for(cls, checkpoint: Pretrained, given: dict[str, Any]) -> dict[str, Any]:
        """Returns the constructor's arguments: those `given`, completed from the checkpoint."""
        return given

    @classmethod
    def own_arguments(cls, checkpoint: Pretrained) -> dict[str, Any]:
        """Returns the saved constructor arguments, if this custom class wrote the checkpoint."""
        is_ours = checkpoint.field("own_head") == cls.__name__
        return dict(checkpoint.settings.get("head_arguments", {})) if is_ours else {}

    def load_pretrained(self, checkpoint: Pretrained) -> list[str]:
        """Loads the checkpoint's weights. Returns the heads that are still randomly initialized."""
        self.make_weights()
        return weights.load(self, checkpoint, skip=self.foreign_heads(checkpoint))

    def foreign_heads(self, checkpoint: Pretrained) -> tuple[str, ...]:
        """Returns the layers not to load: the checkpoint uses their names for something else."""
        return ()

    def save_pretrained(self, folder: str | os.PathLike[str], **settings: Any) -> None:
        """Writes `config.json` and the weights. `settings` are stored for the scripts to reuse."""
        if any(getattr(layer, "quantization_mode", None) for layer in self._flatten_layers()):
            raise ModelError(
                "This model is quantized, and save_pretrained writes float32 weights. Call it "
                "before quantize, or save the quantized model with model.save('name.keras')."
            )
        self.make_weights()
        (path := Path(folder)).mkdir(parents=True, exist_ok=True)
        # An existing model stays intact until the new one is completely written.
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=path) as draft:
            self.write_files(Path(draft), settings)
            _replace_files(path, Path(draft))

    def write_files(self, folder: Path, settings: dict[str, Any]) -> None:
        (config := folder / "config.json").write_text(self.config_json(**settings), "utf-8")
        name = weight_file(self.transformers_config())
        extra_fields = weights.save(self, folder / name, self.stored_apart)
        extra_fields |= self.config.traits.spelled_out
        config.write_text(_to_json(read_fields(config) | extra_fields), "utf-8")

    def config_json(self, **settings: Any) -> str:
        fields = self.transformers_config()
        if fields.get("problem_type") == "regression" and settings.get("pairs"):
            # Otherwise sentence-transformers, opening it as a CrossEncoder, would add a sigmoid.
            name = sentence_modules.ACTIVATIONS["linear"]
            fields["sentence_transformers"] = {"activation_fn": name}
        ours = {"bertkit": {"format_version": FORMAT_VERSION, **settings}}
        return _to_json(fields | ours)

    def transformers_config(self) -> dict[str, Any]:
        name = self.config.traits.their_class(self.architecture)
        fields = {"architectures": [name], **self.config.to_transformers()}
        has_custom_weights = any(name.startswith(OWN) for name in weights.named_weights(self))
        # Transformers cannot compute this model.
        if has_custom_weights or self.architecture not in ARCHITECTURES:
            fields |= {"model_type": OWN_MODEL_TYPE, "own_head": type(self).__name__}
        return fields

    def get_config(self) -> dict[str, Any]:
        return {
            "config": dataclasses.asdict(self.config),
            "name": self.name,
            "trainable": self.trainable,
            "dtype": self.dtype_policy.name,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(**config | {"config": BertConfig(**config["config"])})


def _to_json(fields: dict[str, Any]) -> str:
    return json.dumps(fields, indent=2, ensure_ascii=False) + "\n"


def _replace_files(folder: Path, draft: Path) -> None:
    """Moves the new files from `draft` into `folder`, and the old model's files into `draft`.

    All old files are moved out before any new file is moved in, so a reader never finds one model's
    config beside another's weights. On failure, everything is moved back.
    """
    made = [file.relative_to(draft) for file in draft.rglob("*") if file.is_file()]
    names = {*made, Path(WEIGHT_FILE), Path(OWN_WEIGHT_FILE)}
    moves = [(folder / name, draft / "old" / name) for name in names if (folder / name).is_file()]
    moves += [(draft / name, folder / name) for name in made]
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
            undo.callback(target.replace, source)
        undo.pop_all()
