"""Finding a checkpoint, and what comes with it, from whatever the user names."""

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
        folder: where the config and the vocabulary are, if it has them.
        revision: the commit, of a model from Hugging Face. `name@revision` asks for one.
        weights: by the names that Transformers has for them in a BERT.
        as_stored: all that its files hold, by the names that they have there.
        settings: what the script that trained it wanted remembered, such as the length.
    """

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.name = os.fspath(source)  # for messages
        self.revision: str | None = None
        path = self._locate()
        self.folder = path if path.is_dir() else path.parent
        if (theirs := self.folder / "config.json").exists():  # a GPT-2, say, is refused at once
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
            self.weights = dict(
                _in_berts_names(self.weights, self.family, self.field("architectures") or ())
            )
        if self.field(MEAN_LAYER) and not self.tf1_prefix:
            scale = self.field(mean_layer.SCALE, 1.0)
            self.weights = mean_layer.remove(self.weights, self.config(), scale)
        for name, others in TIED.items():
            for other in filter(self.weights.__contains__, others):
                self.weights.setdefault(name, self.weights.pop(other))
        self.settings: dict[str, Any] = dict(self._fields.get("bertkit", {}))
        if self.settings.pop("format_version", 0) > FORMAT_VERSION:
            raise ModelError(f"{self} was written by a newer bertkit. Upgrade bertkit to open it.")

    def __str__(self) -> str:
        return self.name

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
        """One that only some uses of a checkpoint need, and so is downloaded only now."""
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
            # Early Transformers wrote no model_type, but meant the same "gelu" as it does today.
            fields = {"model_type": "bert", **fields}
        return (
            fields
            if FAMILIES[family_of(fields)].has_next_sentence
            else fields | {"next_sentence": False}
        )

    @property
    def family(self) -> Family:
        return FAMILIES[family_of(self._fields)]

    def config(self, given: BertConfig | None = None) -> BertConfig:
        """The config to build the model with: `given`, or else the checkpoint's own."""
        if not self._fields:
            if given is None:
                raise ModelError(
                    f"{self} has no {self._config_file.name} beside it. Put it there, or name it "
                    f"with {flag('bert_config_file')}."
                )
            return given
        own = BertConfig.from_dict(self._fields, str(self._config_file))
        if given and given.family != own.family:
            raise ModelError(
                f"{self} is a {own.family}, but the config given is of a {given.family}. Leave the "
                "config out: the checkpoint has its own."
            )
        # Any other difference in size shows in the weights' shapes.
        if given and given.num_attention_heads != own.num_attention_heads:
            raise ModelError(
                f"{self} has {own.num_attention_heads} attention heads, but the config given has "
                f"{given.num_attention_heads}. Leave the config out: the checkpoint has its own."
            )
        if given and own.left_to_right:  # which no weight's shape would show
            return dataclasses.replace(given, left_to_right=True)
        return given or own

    def field(self, name: str, default: Any = None) -> Any:
        """An entry of its config that describes the head."""
        return self._fields.get(name, default)

    @property
    def has_mean_pooling(self) -> bool:
        return bool(self.field(MEAN_LAYER) or self.field(MEAN_POOLING))

    def problem_type(self) -> str | None:
        """What its classifier's outputs mean, if it has a classifier of texts and says so."""
        size = self.head_size("BertForSequenceClassification")
        stated = self.field("problem_type") if size else None
        if stated == "regression" and size != 1:
            raise ModelError(
                f"{self} has the problem_type 'regression' with {size} outputs, and bertkit "
                "regresses on one. Train a new head on its encoder, with run_classifier.py."
            )
        return stated

    def may_be(self, architecture: str) -> bool:
        """Whether nothing says that it is another of Transformers' classes."""
        stated = self._fields.get("architectures") or [architecture]
        stated = [*stated, *(self.family.our_class(str(name)) for name in stated)]
        return architecture in stated or (
            architecture == "BertForPreTraining" and "BertForMaskedLM" in stated
        )

    def head_size(self, architecture: str) -> int | None:
        """The number of outputs of its classifier, if it has one of that kind."""
        weight = self.weights.get("classifier.weight")
        return weight.shape[0] if weight and self.may_be(architecture) else None

    def labels(self, architecture: str) -> tuple[str, ...] | None:
        """The names of those outputs, if it has better ones than LABEL_0, LABEL_1, …."""
        names = self._fields.get("id2label") or {}
        labels = tuple(str(names.get(str(index))) for index in range(len(names)))
        unnamed = all(re.fullmatch(r"LABEL_\d+", label) for label in labels)
        return None if unnamed or len(labels) != self.head_size(architecture) else labels

    def name_labels(self, labels: Sequence[str]) -> None:
        """Only here in memory."""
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
        if whole := next((own for own in family.joined if f".{own}." in name), None):
            for index, part in enumerate(parts := family.joined[whole]):
                yield name.replace(whole, part), part_of(stored, index, len(parts))
        else:
            yield name, stored


def _weight_files(path: Path) -> list[Path]:
    """Safetensors if it has them. Else PyTorch's, unless it has a TF1 checkpoint."""
    if path.suffix in (".safetensors", ".bin") and path.is_file():
        return [path]
    found = _whole_or_shards(path, WEIGHT_FILE) or sorted(path.glob("model-*.safetensors"))
    return found if found or any(path.glob("*.index")) else _whole_or_shards(path, hub.TORCH_FILE)


def _whole_or_shards(folder: Path, name: str) -> list[Path]:
    if (folder / name).exists():
        return [folder / name]
    index = folder / (name + hub.SHARD_INDEX)
    shards = [folder / shard for shard in hub.shard_names(index)] if index.exists() else []
    if missing := [shard for shard in shards if not shard.exists()]:
        raise ModelError(f"{missing[0]} is missing. Copy or download it again.")
    return shards


def _tf1_prefix(path: Path) -> Path:
    """The prefix that `path` names; in a folder, the one with the highest step."""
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
