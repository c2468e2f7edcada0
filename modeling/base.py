"""What the encoder and every head share: opening checkpoints, and saving."""

import contextlib
import dataclasses
import json
import logging
import os
import tempfile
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
    architecture: str  # the class that opens this model in Transformers
    input_rank = 2
    ties_words = False  # whether the word table is also its output layer
    other_files: tuple[str, ...] = ()  # that `save_pretrained` may write
    stored_apart: tuple[str, ...] = ()  # the layers that model.safetensors does not hold

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if not hasattr(cls, "architecture") and not cls.is_stock():
            cls.architecture = cls.__name__

    @classmethod
    def is_stock(cls) -> bool:
        """A class of the user's own may have layers, even an encoder's, that no checkpoint has."""
        return cls.__module__.startswith("bertkit.modeling")

    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        self.seeds = keras.random.SeedGenerator(next_seed())

    def make_dropout(self, training: bool | None) -> Dropout:
        """Dropout for callers, such as `fit`, that bring no seeds of their own."""
        return Dropout(self.seeds.next() if training else None)

    def make_weights(self) -> None:
        """A stock Keras layer in a head of the user's own has no weights until it is called."""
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

        A head that the checkpoint lacks starts from random weights, and a warning names it.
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
        """The constructor's arguments, completed from a checkpoint."""
        return given

    @classmethod
    def own_arguments(cls, checkpoint: Pretrained) -> dict[str, Any]:
        """Those that a script gave this class, if it is the user's own and wrote the checkpoint."""
        is_ours = checkpoint.field("own_head") == cls.__name__
        return dict(checkpoint.settings.get("head_arguments", {})) if is_ours else {}

    def load_pretrained(self, checkpoint: Pretrained) -> list[str]:
        """Takes the checkpoint's weights. Returns the heads that it left at random weights."""
        self.make_weights()
        return weights.load(self, checkpoint, skip=self.foreign_heads(checkpoint))

    def foreign_heads(self, checkpoint: Pretrained) -> tuple[str, ...]:
        """The checkpoint's layers that have one of our names but another meaning."""
        return ()

    def save_pretrained(self, folder: str | os.PathLike[str], **settings: Any) -> None:
        """Writes `config.json` and the weights. `settings` are kept for the scripts."""
        if any(getattr(layer, "quantization_mode", None) for layer in self._flatten_layers()):
            raise ModelError(
                "This model is quantized, and save_pretrained writes float32 weights. Call it "
                "before quantize, or save the quantized model with model.save('name.keras')."
            )
        self.make_weights()
        (path := Path(folder)).mkdir(parents=True, exist_ok=True)
        # A model that is there stays whole until all of this one is written.
        with tempfile.TemporaryDirectory(prefix=".draft-", dir=path) as draft:
            self.write_files(Path(draft), settings)
            _replace_files(path, Path(draft))

    def write_files(self, folder: Path, settings: dict[str, Any]) -> None:
        (config := folder / "config.json").write_text(self.config_json(**settings), "utf-8")
        name = weight_file(self.transformers_config())
        more = weights.save(self, folder / name, self.stored_apart)
        more |= self.config.traits.spelled_out
        config.write_text(_to_json(read_fields(config) | more), "utf-8")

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
        has_own = any(name.startswith(OWN) for name in weights.named_weights(self))
        if has_own or self.architecture not in ARCHITECTURES:  # only its class can compute it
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
    """Moves a model's files into `folder`, and those of the model that was there into `draft`.

    All old files leave before a new one comes, so no reader finds a config beside another model's
    weights. A failure moves everything back.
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
