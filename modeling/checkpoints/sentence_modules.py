"""Reads and writes the sentence-transformers files that define how tokens are pooled."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from ..config import read_fields
from ..errors import ModelError
from .hub import TORCH_FILE
from .sources import Pretrained
from .weight_files import Stored, open_files

# A key of config.json, for training checkpoints, which have no module files.
KEY = "bertkit_sentence_modules"
DENSE = "sentence_dense"  # bertkit's name for the Dense module's weights
LIST = "modules.json"
LENGTH = "sentence_bert_config.json"
PROMPTS = "config_sentence_transformers.json"
POOLING_FILE = "1_Pooling/config.json"
DENSE_FILE = "2_Dense/config.json"
DENSE_WEIGHTS = "2_Dense/model.safetensors"
FILES = (LIST, LENGTH, PROMPTS, POOLING_FILE, DENSE_FILE, DENSE_WEIGHTS)
ORDER = ("Transformer", "Pooling", "Dense", "Normalize")  # the last two are optional
# bertkit's name: the key in sentence-transformers' older format.
POOLINGS = {
    "mean": "pooling_mode_mean_tokens",
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
}
ACTIVATIONS = {
    "linear": "torch.nn.modules.linear.Identity",
    "tanh": "torch.nn.modules.activation.Tanh",
    "relu": "torch.nn.modules.activation.ReLU",
    "gelu_erf": "torch.nn.modules.activation.GELU",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
}
# Settings that would change the vectors, with their supported values.
FIXED: dict[str, tuple[Any, ...]] = {
    "transformer_task": ("feature-extraction",),
    "module_input_name": ("sentence_embedding",),
    "module_output_name": ("sentence_embedding", "token_embeddings", None),
    "use_residual": (False,),
    "query_length": (None,),
    "document_length": (None,),
    **dict.fromkeys(["model_args", "tokenizer_args", "config_args"], ({}, None)),
    **dict.fromkeys(["model_kwargs", "processor_kwargs", "processing_kwargs"], ({}, None)),
}
FOR_TEXT = {"method": "forward", "method_output_name": "last_hidden_state"}


@dataclasses.dataclass(frozen=True)
class SentenceModules:
    """The modules that follow the encoder. The defaults are for a checkpoint that lists none."""

    pooling: str = "mean"
    dense_size: int | None = None
    dense_activation: str = "tanh"
    normalize: bool = False
    truncate_dim: int | None = None  # keep only this many leading dimensions of a vector
    max_seq_length: int | None = None
    # Prefixes for texts, by name.
    prompts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    default_prompt_name: str | None = None
    similarity_fn_name: str = "cosine"
    do_lower_case: bool = False  # lower-case the text before the tokenizer sees it

    def __post_init__(self) -> None:
        if self.pooling not in list(POOLINGS):
            raise ModelError(
                f"its pooling is {self.pooling!r:.60}, but only {', '.join(POOLINGS)} are supported"
            )
        for name in ("dense_size", "truncate_dim", "max_seq_length"):
            if (size := getattr(self, name)) is not None and not (type(size) is int and size > 0):
                raise ModelError(f"its {name} must be a whole number above 0, not {size!r:.60}")
        if not isinstance(self.prompts, Mapping) or not all(
            isinstance(p, str | None) for p in self.prompts.values()
        ):
            raise ModelError("its prompts must be a mapping from names to strings")
        prompts = {"query": "", "document": ""} | {n: p or "" for n, p in self.prompts.items()}
        object.__setattr__(self, "prompts", prompts)
        if self.default_prompt_name not in (None, *prompts):
            raise ModelError(
                f"it has no prompt {self.default_prompt_name!r:.60}, which is its "
                "default_prompt_name"
            )

    def prompt(self, name: str | None = None) -> str:
        """Returns the named prompt, or the default prompt if there is no name."""
        return self.prompts.get(name or self.default_prompt_name or "", "")


def read(checkpoint: Pretrained) -> SentenceModules | None:
    """Reads a checkpoint's modules. Returns None if it is not an embedding model."""
    folders = _folders(checkpoint)
    if not folders:
        fields = checkpoint.field(KEY)
        return SentenceModules(**fields) if fields else None
    encoder, general = _settings(checkpoint, LENGTH), _settings(checkpoint, PROMPTS)
    pooling = _settings(checkpoint, f"{folders['Pooling']}/config.json", needed=True)
    dense = {}
    if "Dense" in folders:
        dense = _settings(checkpoint, f"{folders['Dense']}/config.json", needed=True)
    optional = ("prompts", "default_prompt_name", "truncate_dim", "similarity_fn_name")
    try:
        modules = SentenceModules(
            pooling=_pooling_mode(pooling),
            dense_size=dense.get("out_features", 0) if dense else None,
            dense_activation=activation(dense.get("activation_function", ACTIVATIONS["tanh"])),
            normalize="Normalize" in folders,
            max_seq_length=encoder.get("max_seq_length"),
            do_lower_case=bool(encoder.get("do_lower_case")),
            **{name: general[name] for name in optional if general.get(name)},
        )
        if pooling.get("include_prompt") is False and any(modules.prompts.values()):
            raise ModelError("its pooling leaves out the prompt (include_prompt is false)")
    except ModelError as error:
        raise _refusal(checkpoint, str(error)) from None
    return modules


def _pooling_mode(settings: Mapping[str, Any]) -> Any:
    """Reads the mode in either format. Several modes stay a list, which SentenceModules refuses."""
    names = {theirs: ours for ours, theirs in POOLINGS.items()}
    enabled = [key for key, is_on in settings.items() if key.startswith("pooling_mode_") and is_on]
    mode = settings.get("pooling_mode") or [names.get(key, key) for key in enabled] or "mean"
    return mode[0] if isinstance(mode, list) and len(mode) == 1 else mode


def activation(name: object) -> str:
    """Returns bertkit's name for a PyTorch activation class."""
    for ours, theirs in ACTIVATIONS.items():
        if str(name) in (theirs, f"torch.nn.{theirs.rpartition('.')[2]}"):
            return ours
    raise ModelError(f"its activation is {name!r:.80}")


def _refusal(checkpoint: Pretrained, cause: str, what: str = "vectors") -> ModelError:
    return ModelError(
        f"bertkit cannot compute the {what} of {checkpoint}: {cause}. Use another model, or open "
        "this one with sentence-transformers."
    )


def _folders(checkpoint: Pretrained) -> dict[str, str]:
    """Returns each module's folder, by kind of module.

    The result is empty without a pooling module, as in a cross-encoder's list.
    """
    if not (path := checkpoint.file(LIST)):
        return {}
    try:
        listed = [(str(m["type"]), str(m["path"])) for m in json.loads(path.read_bytes())]
    except (ValueError, TypeError, KeyError):
        raise ModelError(f"{path} is not a list of modules. Copy or download it again.") from None
    folders: dict[str, str] = {}
    for name, folder in listed:
        package, _, kind = name.rpartition(".")
        may_follow = ORDER[ORDER.index([*folders][-1]) + 1 :] if folders else ORDER
        may_follow = may_follow if "Pooling" in folders else may_follow[:1]
        if package.split(".")[0] != "sentence_transformers" or kind not in may_follow:
            raise _refusal(
                checkpoint,
                f"it has the module {name[:100]}, but only {', '.join(ORDER)} are supported, in "
                "that order",
            )
        if bool(folder) != bool(folders) or Path(folder).name != folder or folder == "..":
            raise _refusal(checkpoint, f"its {kind} is in the unusual folder {folder!r:.60}")
        folders[kind] = folder
    return folders if "Pooling" in folders else {}


def _settings(checkpoint: Pretrained, name: str, needed: bool = False) -> dict[str, Any]:
    if not (path := checkpoint.file(name)) and needed:
        raise ModelError(f"{checkpoint} lacks {name}. Copy or download it again, with its folders.")
    fields = read_fields(path) if path else {}
    for key, values in FIXED.items():
        if fields.get(key, values[0]) not in values:
            raise _refusal(checkpoint, f"in {name}, its {key} is {fields[key]!r:.60}")
    modalities = fields.get("modality_config")
    text = modalities.get("text") if isinstance(modalities, dict) else None
    text = text if isinstance(text, dict) else {}
    for key, value in FOR_TEXT.items():
        if (stated := text.get(key, value)) != value:
            raise _refusal(
                checkpoint, f"in {name}, its modality_config has the {key} {stated!r:.60}"
            )
    return fields


def dense_weights(checkpoint: Pretrained) -> dict[str, Stored]:
    """Returns the weights of the Dense module, if any. A missing bias becomes zeros."""
    if not (folder := _folders(checkpoint).get("Dense")):
        return {}
    name = f"{folder}/model.safetensors"
    if not (path := checkpoint.file(name) or checkpoint.file(f"{folder}/{TORCH_FILE}")):
        raise ModelError(f"{checkpoint} lacks {name}. Copy or download it again, with its folders.")
    weights = {name.replace("linear.", f"{DENSE}."): w for name, w in open_files([path]).items()}
    if not (weight := weights.get(f"{DENSE}.weight")):
        raise ModelError(f"{path} lacks linear.weight. Copy or download it again.")
    shape = weight.shape[:1]
    return {f"{DENSE}.bias": Stored(shape, lambda: np.zeros(shape, np.float32))} | weights


def files_of(checkpoint: Pretrained) -> dict[str, Path]:
    """Returns the checkpoint's sentence-transformers files, by path relative to its folder."""
    folders = _folders(checkpoint)
    configs = [f"{folder}/config.json" for folder in folders.values() if folder]
    names = [LIST, LENGTH, PROMPTS, *configs]
    if dense := folders.get("Dense"):
        weights = f"{dense}/model.safetensors"
        names.append(weights if checkpoint.file(weights) else f"{dense}/{TORCH_FILE}")
    return {name: path for name in names if (path := checkpoint.file(name))}


def score_activation(checkpoint: Pretrained) -> str:
    """Returns the activation that sentence-transformers applies to a cross-encoder's logit."""
    general = _settings(checkpoint, PROMPTS)
    if prompt := (general.get("prompts") or {}).get(general.get("default_prompt_name")):
        cause = f"its default_prompt_name puts {prompt!r:.60} before each query"
        raise _refusal(checkpoint, cause, "scores")
    name = (
        general.get("activation_fn")
        or (checkpoint.field("sentence_transformers") or {}).get("activation_fn")
        or checkpoint.field("sbert_ce_default_activation_function")
    )
    try:
        return activation(name) if name else "sigmoid"
    except ModelError as error:
        raise _refusal(checkpoint, str(error), "scores") from None


def write(folder: Path, modules: SentenceModules, hidden: int) -> None:
    """Writes the module files, except weights, in a format that every library release reads."""
    kinds = [*ORDER[:2]]
    if modules.dense_size:
        kinds.append("Dense")
    if modules.normalize:
        kinds.append("Normalize")
    fields = dataclasses.asdict(modules)
    contents: dict[str, Any] = {
        LIST: [
            {
                "idx": i,
                "name": str(i),
                "path": f"{i}_{kind}" if i > 0 else "",
                "type": f"sentence_transformers.models.{kind}",
            }
            for i, kind in enumerate(kinds)
        ],
        LENGTH: {name: fields[name] for name in ("max_seq_length", "do_lower_case")},
        PROMPTS: {
            n: fields[n]
            for n in ("prompts", "default_prompt_name", "similarity_fn_name", "truncate_dim")
            if fields[n]
        },
    }
    if modules.dense_size:
        contents[DENSE_FILE] = {
            "in_features": hidden,
            "out_features": modules.dense_size,
            "bias": True,
            "activation_function": ACTIVATIONS[modules.dense_activation],
        }
    write_pooling(folder, modules, hidden)
    _write_json(folder, contents)


def write_pooling(folder: Path, modules: SentenceModules, hidden: int) -> None:
    modes = {name: mode == modules.pooling for mode, name in POOLINGS.items()}
    _write_json(folder, {POOLING_FILE: {"word_embedding_dimension": hidden} | modes})


def _write_json(folder: Path, contents: Mapping[str, Any]) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(
            json.dumps(content, indent=2, ensure_ascii=False) + "\n", "utf-8"
        )
