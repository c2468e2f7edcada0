"""Finding a checkpoint, and what comes with it, from whatever the user names."""

import dataclasses
import functools
import os
import re
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..config import MEAN_LAYER, BertConfig, family_of, read_fields, require_bert
from ..errors import ModelError, flag
from ..families import FAMILIES, Family
from . import hub
from .weight_files import OWN, Stored, open_safetensors, open_tf1, standard_name

FORMAT_VERSION = 6  # of the folders that `save_pretrained` writes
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
        settings: what the script that trained it wanted remembered, such as the length.
    """

    def __init__(self, source: str | os.PathLike[str]) -> None:
        self.name = os.fspath(source)  # for messages
        self.revision: str | None = None
        path = self._locate()
        self.folder = path if path.is_dir() else path.parent
        if (theirs := self.folder / "config.json").exists():  # a GPT-2, say, is refused at once
            require_bert(read_fields(theirs), str(theirs))
        self.weights: dict[str, Stored]
        self.tf1_prefix: str | None = None
        config_names = ["config.json", "bert_config.json"]
        if shards := _safetensors(path):
            self.weights = open_safetensors(shards)
        else:
            self.tf1_prefix = str(_tf1_prefix(path))
            self.weights = open_tf1(self.tf1_prefix)
            config_names.reverse()
        configs = [self.folder / name for name in config_names]
        self._config_file = next(filter(Path.exists, configs), configs[0])
        if not self.tf1_prefix:
            self.weights = {
                name if name.startswith(OWN) else standard_name(self.family.our_weight(name)): value
                for name, value in self.weights.items()
            }
        if self.field(MEAN_LAYER):
            last = f"bert.encoder.layer.{self.config().num_hidden_layers}."
            self.weights = {n: v for n, v in self.weights.items() if not n.startswith(last)}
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
            if not _safetensors(folder):
                raise ModelError(only_pickle(self.name))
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


def _safetensors(path: Path) -> list[Path]:
    if path.suffix == ".safetensors" and path.is_file():
        return [path]
    if (whole := path / "model.safetensors").exists():
        return [whole]
    if (index := path / hub.SHARD_INDEX).exists():
        shards = [path / name for name in hub.shard_names(index)]
        if missing := [shard for shard in shards if not shard.exists()]:
            raise ModelError(f"{missing[0]} is missing. Copy or download it again.")
        return shards
    return sorted(path.glob("model-*.safetensors"))


def _tf1_prefix(path: Path) -> Path:
    """The prefix that `path` names; in a folder, the one with the highest step."""
    if not path.is_dir():
        return Path(re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", str(path)))
    if indexes := list(path.glob("*.index")):
        return max(indexes, key=lambda index: step_order(index.name)).with_suffix("")
    if (path / "pytorch_model.bin").exists():
        raise ModelError(only_pickle(str(path)))
    raise ModelError(f"{path} holds no model: neither model.safetensors nor a TF1 checkpoint.")


def step_order(name: str) -> list[int]:
    """Sorts model.ckpt-9 before model.ckpt-10."""
    return [int(number) for number in re.findall(r"\d+", name)]


def only_pickle(name: str, fix: str = "") -> str:
    return (
        f"{name} has no model.safetensors. If it has only pytorch_model.bin, convert that: it is a "
        "pickle, which can run code, so bertkit never opens it. "
    ) + (
        fix
        or "In Transformers, call from_pretrained and then save_pretrained, on the model "
        "(AutoModelForMaskedLM, or the class of its task) and on its AutoTokenizer. Then name that "
        "folder."
    )


def _unzip(path: Path, folder: Path) -> Path:
    try:
        with zipfile.ZipFile(path) as archive:
            archive.extractall(folder)
    except zipfile.BadZipFile as error:
        raise ModelError(f"{path} is damaged ({error}). Download it again.") from None
    for pattern in ("[!.]*.index", "model*.safetensors"):
        for file in sorted(folder.rglob(pattern)):
            return file.parent
    raise ModelError(f"{path} holds no model: neither model.safetensors nor a TF1 checkpoint.")
