"""Locates and opens a checkpoint, given a path or a Hugging Face name."""

import dataclasses
import functools
import os
import re
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..config import (
    MEAN_LAYER,
    MEAN_POOLING,
    WEIGHT_FILE,
    BertConfig,
    family_of,
    read_fields,
    require_bert,
)
from ..errors import ModelError, flag
from ..family import FAMILIES, Family
from . import hub, mean_layer
from .weight_files import OWN, Stored, open_files, open_tf1, standard_name

FORMAT_VERSION = 7  # of the folders that `save_pretrained` writes
NOVELTY_FILE = "novelty.safetensors"
NO_MODEL = "holds no model: no model.safetensors, pytorch_model.bin or TF1 checkpoint."
# Tied weights are stored once, under either of their names.
TIED = {
    "bert.embeddings.word_embeddings.weight": (
        "cls.predictions.decoder.weight",
        "cls.predictions.weight",
    ),
    "cls.predictions.bias": ("cls.predictions.decoder.bias",),
}


class Pretrained:
    """A TF1 checkpoint (prefix, folder or zip), a Hugging Face name or folder, or an output folder.

    Attributes:
        folder: the folder that holds the config and the vocabulary, if there are any.
        revision: for a model from Hugging Face, the commit. Request one with `name@revision`.
        weights: the weights, under the names that they have in Transformers' BERT.
        as_stored: all tensors, under the names that they have in the files.
        settings: the values saved by the script that trained it, such as `max_seq_length`.
    """

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.name = os.fspath(source)  # for messages
        self.revision: str | None = None
        path = self._locate()
        self.folder = path if path.is_dir() else path.parent
        # Refuses an unsupported model, such as GPT-2, early.
        if (theirs := self.folder / "config.json").exists():
            require_bert(read_fields(theirs), str(theirs), lambda n: (self.folder / n).exists())
        self.weights: dict[str, Stored]
        self.tf1_prefix: str | None = None
        config_names = ["config.json", "bert_config.json"]
        if shards := _weight_files(path):
            self.weights = open_files(shards)
        else:
            self.tf1_prefix = str(_tf1_prefix(path))
            self.weights = open_tf1(self.tf1_prefix)
            config_names.reverse()
        configs = [self.folder / name for name in config_names]
        self._config_file = next(filter(Path.exists, configs), configs[0])
        self.as_stored = dict(self.weights)
        if not self.tf1_prefix:
            self._convert_to_bert()
        self._merge_tied_weights()
        self.settings: dict[str, Any] = dict(self._fields.get("bertkit", {}))
        if self.settings.pop("format_version", 0) > FORMAT_VERSION:
            raise ModelError(f"{self} was written by a newer bertkit. Upgrade bertkit to open it.")

    def __str__(self) -> str:
        return self.name

    def _convert_to_bert(self) -> None:
        """Gives the weights BERT's names, and removes the mean-pooling layer if there is one."""
        architectures = self.field("architectures") or ()
        self.weights = dict(_in_berts_names(self.weights, self.family, architectures))
        if self.field(MEAN_LAYER):
            scale = self.field(mean_layer.SCALE, 1.0)
            self.weights = mean_layer.remove(self.weights, self.config(), scale)

    def _merge_tied_weights(self) -> None:
        for name, aliases in TIED.items():
            for alias in aliases:
                if alias in self.weights:
                    self.weights.setdefault(name, self.weights.pop(alias))

    def _locate(self) -> Path:
        path = Path(self.name).expanduser()
        if path.suffix.lower() == ".zip" and path.is_file():
            self._unpacked = tempfile.TemporaryDirectory()  # removed along with this object
            return _unzip(path, Path(self._unpacked.name))
        if (path / "model" / "config.json").exists():
            return path / "model"
        if (path / "run.json").exists():
            raise ModelError(
                f"{self} holds a run with no model/ yet. Rerun its command to finish it."
            )
        if path.exists() or Path(f"{path}.index").exists():
            return path
        if hub.NAME.fullmatch(self.name) and ".ckpt" not in self.name and path.suffix != ".zip":
            folder = hub.download(self.name)
            if not _weight_files(folder):
                raise ModelError(f"{self} {NO_MODEL}")
            self.revision, self._fetch = folder.name, hub.fetcher(self.name, folder)
            return folder
        raise ModelError(f"There is no checkpoint at {self}. Check the path.")

    def file(self, name: str) -> Path | None:
        """Returns the path of an optional file, downloading it if necessary, or None."""
        if self.revision:
            self._fetch(name)
        return path if (path := self.folder / name).is_file() else None

    @functools.cached_property
    def _fields(self) -> dict[str, Any]:
        if not self._config_file.exists():
            return {}
        fields = read_fields(self._config_file)
        require_bert(fields, str(self._config_file))
        if self._config_file.name == "config.json":
            # Early Transformers wrote no model_type, but its "gelu" meant the same as it does
            # today.
            fields = {"model_type": "bert", **fields}
        if not FAMILIES[family_of(fields)].has_next_sentence:
            fields["next_sentence"] = False
        return fields

    @property
    def family(self) -> Family:
        return FAMILIES[family_of(self._fields)]

    def config(self, given: BertConfig | None = None) -> BertConfig:
        """Returns the config to build the model with: `given`, or else the checkpoint's."""
        if not self._fields:
            if given is None:
                raise ModelError(
                    f"{self} has no {self._config_file.name} beside it. Put the config there, or "
                    f"pass it with {flag('bert_config_file')}."
                )
            return given
        stored = BertConfig.from_dict(self._fields, str(self._config_file))
        if given and given.family != stored.family:
            raise ModelError(
                f"{self} is a {stored.family}, but the config given is of a {given.family}. Omit "
                "the config, to use the checkpoint's."
            )
        # Any other difference in size is caught by the weights' shapes.
        if given and given.num_attention_heads != stored.num_attention_heads:
            raise ModelError(
                f"{self} has {stored.num_attention_heads} attention heads, but the config given "
                f"has {given.num_attention_heads}. Omit the config, to use the checkpoint's."
            )
        if given and stored.left_to_right:  # the weights' shapes would not reveal this
            return dataclasses.replace(given, left_to_right=True)
        return given or stored

    def field(self, name: str, default: Any = None) -> Any:
        """Returns an entry of the checkpoint's config file."""
        return self._fields.get(name, default)

    @property
    def has_mean_pooling(self) -> bool:
        return bool(self.field(MEAN_LAYER) or self.field(MEAN_POOLING))

    def novelty_file(self) -> Path | None:
        """Returns the file of a classifier's novelty, if it was fitted with one."""
        return self.file(NOVELTY_FILE) if self.settings.get("has_novelty") else None

    def problem_type(self) -> str | None:
        """Returns the config's `problem_type`, if the checkpoint is a sequence classifier."""
        size = self.head_size("BertForSequenceClassification")
        stated = self.field("problem_type") if size else None
        if stated == "regression" and size != 1:
            raise ModelError(
                f"{self} has the problem_type 'regression' with {size} outputs, but bertkit "
                "supports regression with only one. Train a new head on its encoder with "
                "run_classifier.py."
            )
        return stated

    def may_be(self, architecture: str) -> bool:
        """Returns whether the config names this Transformers class, or names no class."""
        stated = self._fields.get("architectures") or [architecture]
        stated = [*stated, *(self.family.our_class(str(name)) for name in stated)]
        return architecture in stated or (
            architecture == "BertForPreTraining" and "BertForMaskedLM" in stated
        )

    def head_size(self, architecture: str) -> int | None:
        """Returns the number of outputs of the classifier, if it is of that architecture."""
        weight = self.weights.get("classifier.weight")
        return weight.shape[0] if weight and self.may_be(architecture) else None

    def labels(self, architecture: str) -> tuple[str, ...] | None:
        """Returns the classifier's label names, unless they are just LABEL_0, LABEL_1, …."""
        names = self._fields.get("id2label") or {}
        labels = tuple(str(names.get(str(index))) for index in range(len(names)))
        unnamed = all(re.fullmatch(r"LABEL_\d+", label) for label in labels)
        return None if unnamed or len(labels) != self.head_size(architecture) else labels

    def name_labels(self, labels: Sequence[str]) -> None:
        """Sets the label names in memory. The files do not change."""
        self._fields["id2label"] = {str(index): label for index, label in enumerate(labels)}


def _in_berts_names(
    weights: Mapping[str, Stored], family: Family, architectures: Sequence[str]
) -> Iterator[tuple[str, Stored]]:
    def part_of(whole: Stored, index: int, count: int) -> Stored:
        rows = whole.shape[0] // count
        return Stored((rows, *whole.shape[1:]), lambda: whole.read()[index * rows :][:rows])

    for name, stored in weights.items():
        if not name.startswith(OWN):
            name = standard_name(family.our_weight(name, architectures))
        if whole := next((joined for joined in family.joined if f".{joined}." in name), None):
            for index, part in enumerate(parts := family.joined[whole]):
                yield name.replace(whole, part), part_of(stored, index, len(parts))
        else:
            yield name, stored


def _weight_files(path: Path) -> list[Path]:
    """Returns the weight files, preferring safetensors, then TF1 (no files), then PyTorch."""
    if path.suffix in (".safetensors", ".bin") and path.is_file():
        return [path]
    if shards := _whole_or_shards(path, WEIGHT_FILE) or sorted(path.glob("model-*.safetensors")):
        return shards
    return [] if any(path.glob("*.index")) else _whole_or_shards(path, hub.TORCH_FILE)


def _whole_or_shards(folder: Path, name: str) -> list[Path]:
    if (folder / name).exists():
        return [folder / name]
    index = folder / (name + hub.SHARD_INDEX)
    shards = [folder / shard for shard in hub.shard_names(index)] if index.exists() else []
    if missing := [shard for shard in shards if not shard.exists()]:
        raise ModelError(f"{missing[0]} is missing. Copy or download it again.")
    return shards


def _tf1_prefix(path: Path) -> Path:
    """Returns the checkpoint prefix for `path`. In a folder, the highest step wins."""
    if not path.is_dir():
        return Path(re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(path)))
    if indexes := list(path.glob("*.index")):
        return max(indexes, key=lambda index: step_order(index.name)).with_suffix("")
    raise ModelError(f"{path} {NO_MODEL}")


def step_order(name: str) -> list[int]:
    """Sorts model.ckpt-9 before model.ckpt-10."""
    return [int(number) for number in re.findall(r"\d+", name)]


def _unzip(path: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
    except zipfile.BadZipFile as error:
        raise ModelError(f"{path} is damaged ({error}). Download it again.") from None
    for pattern in ("[!.]*.index", "model*.safetensors", "pytorch_model*.bin"):
        for file in sorted(folder.rglob(pattern)):
            return file.parent
    raise ModelError(f"{path} {NO_MODEL}")
