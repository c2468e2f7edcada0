"""Maps a model's variables to their stored names, and loads and saves their values."""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
import safetensors.numpy

from ..errors import ModelError
from . import mean_layer
from .sources import Pretrained
from .weight_files import OWN, Stored

# Transformers' name: bertkit's attribute.
EMBEDDINGS = {
    "word_embeddings.weight": "words",
    "token_type_embeddings.weight": "segments",
    "position_embeddings.weight": "positions",
    "LayerNorm": "norm",
}
LAYER = {
    "attention.self.query": "attention.query",
    "attention.self.key": "attention.key",
    "attention.self.value": "attention.value",
    "attention.output.dense": "attention.merge",
    "attention.output.LayerNorm": "attention_norm",
    "intermediate.dense": "expand",
    "output.dense": "contract",
    "output.LayerNorm": "output_norm",
}
# A checkpoint may lack any of these parts, but only as a whole.
HEADS = {
    "pooler": {"bert.pooler.dense": "pooler"},
    "masked-LM head": {
        "cls.predictions.transform.dense": "transform",
        "cls.predictions.transform.LayerNorm": "transform_norm",
        "cls.predictions.bias": "word_bias",
    },
    "next-sentence head": {"cls.seq_relationship": "next_sentence"},
    "classifier's hidden layer": {
        "pre_classifier": "family_readout",
        "pre_classifier_norm": "family_readout_norm",
    },
    "classification head": {"classifier": "classifier"},
    "answer-span head": {"qa_outputs": "span"},
    "dense layer": {"sentence_dense": "sentence_dense"},
}
LAST_LAYER = ("classifier.weight", "classifier.bias")
KERAS_LISTS = ("_layers", "_variables")
KERAS_RECORDS = ("_self_", "_inbound", "_outbound", "_auto_config", "_tracked")


class Weight(NamedTuple):
    variable: Any
    part: str  # "encoder", "BiLSTM", a key of HEADS, or a layer of a custom head
    flipped: bool = False  # a dense kernel is [inputs, outputs] in Keras, and transposed in files


def named_weights(model: keras.Model) -> dict[str, Weight]:
    """Returns every weight of a model, under the name that it has in Transformers' BERT.

    Weights that are in none of the tables above are named after their attributes. For example, the
    kernel of `self.extra` is own.extra.kernel.
    """
    encoder = getattr(model, "encoder", model)
    family = encoder.config.traits
    named = dict(_in_table(encoder.embeddings, "bert.embeddings.", EMBEDDINGS, "encoder"))
    for index, layer in enumerate(encoder.stack):
        prefix = f"bert.encoder.layer.{index}."
        named.update(_in_table(layer, prefix, LAYER | family.in_layer, "encoder"))
    named.update(_in_table(encoder, "bert.", family.in_encoder, "encoder"))
    for part, table in HEADS.items():
        named.update(_in_table(encoder if part == "pooler" else model, "", table, part))
    reader: Any = getattr(model, "reader", None)
    if hasattr(reader, "named_variables"):
        named |= {name: Weight(variable, "BiLSTM") for name, variable in reader.named_variables()}
    return named | _custom_weights(model, named.values())


def _in_table(
    owner: Any, prefix: str, table: Mapping[str, str], part: str
) -> Iterator[tuple[str, Weight]]:
    """Yields the weights of those attributes in `table` that `owner` has."""
    for name, attribute in table.items():
        member = functools.reduce(_step, attribute.split("."), owner)
        # Any other dense layer without a bias belongs to a custom head, whatever its name.
        may_lack_bias = part == "encoder" or attribute == "family_readout"
        is_dense = isinstance(member, keras.layers.Dense) and member.built
        if is_dense and (member.use_bias or may_lack_bias):
            yield f"{prefix}{name}.weight", Weight(member.kernel, part, flipped=True)
            if member.use_bias:
                yield f"{prefix}{name}.bias", Weight(member.bias, part)
        elif isinstance(member, keras.layers.LayerNormalization):
            yield f"{prefix}{name}.weight", Weight(member.gamma, part)
            if member.center:
                yield f"{prefix}{name}.bias", Weight(member.beta, part)
        elif isinstance(member, keras.Variable):
            yield prefix + name, Weight(member, part)


def _custom_weights(model: keras.Model, standard: Iterable[Weight]) -> dict[str, Weight]:
    """Names the model's weights that are not among the `standard` ones."""
    known = {id(weight.variable) for weight in standard}
    unnamed = {id(variable): variable for variable in model.weights if id(variable) not in known}
    if not unnamed:
        return {}
    named = {}
    for path, variable in _by_attribute(model, (), set()):
        if unnamed.pop(id(variable), None) is not None:
            named[OWN + ".".join(path)] = Weight(variable, f"layer {path[0]!r}")
    # The remaining ones were made by add_weight, and not assigned to an attribute.
    for index, variable in enumerate(unnamed.values()):
        named[f"{OWN}{index}"] = Weight(variable, f"weight {variable.name}")
    return named


def _step(owner: Any, name: str) -> Any:
    return owner[int(name)] if isinstance(owner, list) else getattr(owner, name, None)


def _by_attribute(owner: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[Any]:
    """Yields each variable below a layer, with its path of attributes.

    Keras's names are not stable: they count the layers that the process has made, so dense_3 may be
    dense_7 when it is loaded.
    """
    if isinstance(owner, keras.Variable):
        yield path, owner
    elif id(owner) not in seen:
        seen.add(id(owner))
        children: Iterable[tuple[Any, Any]] = ()
        if isinstance(owner, keras.Sequential):
            children = enumerate(owner.layers)
        elif isinstance(owner, keras.Layer):
            # Keras's internal lists come last, so that a variable is named by its attribute.
            children = sorted(vars(owner).items(), key=lambda item: item[0].endswith(KERAS_LISTS))
        elif isinstance(owner, Mapping):
            children = owner.items()
        elif isinstance(owner, list | tuple):
            children = enumerate(owner)
        for name, child in children:
            if not str(name).startswith(KERAS_RECORDS):
                yield from _by_attribute(child, (*path, re.sub(r"^_|\W", "", str(name))), seen)


def copy_weights(source: keras.Model, target: keras.Model) -> None:
    values = named_weights(source)
    for name, weight in named_weights(target).items():
        weight.variable.assign(keras.ops.convert_to_numpy(values[name].variable))


def load(model: keras.Model, checkpoint: Pretrained, skip: Sequence[str] = ()) -> list[str]:
    """Loads a checkpoint's weights, except the layers in `skip`. Returns the heads it lacks."""
    named = named_weights(model)
    if _has_foreign_custom_head(checkpoint, named):
        skip = [*skip, "classifier", "qa_outputs", "own"]  # all are parts of that head
    skipped = tuple(f"{layer}." for layer in skip)
    stored = {n: s for n, s in checkpoint.weights.items() if not n.startswith(skipped)}
    present = {"encoder"} | {weight.part for name, weight in named.items() if name in stored}
    wanted = {name: weight for name, weight in named.items() if weight.part in present}
    _require_match(checkpoint, stored, wanted)
    for name, (variable, _, flipped) in wanted.items():
        value = stored[name].read()
        if not np.isfinite(value).all():
            raise ModelError(
                f"In {checkpoint}, {name} holds NaN: its training diverged. Use an earlier "
                "checkpoint, or train it again with a lower learning rate."
            )
        variable.assign(value.T if flipped else value)
    parts = dict.fromkeys(weight.part for weight in named.values())
    return [part for part in parts if part not in present]


def _has_foreign_custom_head(checkpoint: Pretrained, named: Mapping[str, Weight]) -> bool:
    """Returns whether the checkpoint has custom weights that do not fit this model."""
    return any(
        name not in named or stored.shape != tuple(named[name].variable.shape)
        for name, stored in checkpoint.weights.items()
        if name.startswith(OWN)
    )


def _require_match(
    checkpoint: Pretrained, stored: Mapping[str, Stored], wanted: Mapping[str, Weight]
) -> None:
    """Raises if a weight is missing or has the wrong shape, or the encoder has an extra one."""
    advice = "Use the config that came with this checkpoint."
    if missing := [name for name in wanted if name not in stored]:
        raise ModelError(
            f"{checkpoint} lacks {len(missing)} of the model's weights, starting with "
            f"{missing[0]}. It is incomplete, not a BERT, or smaller than the config. {advice}"
        )
    if extra := [n for n in stored if n.startswith("bert.encoder.") and n not in wanted]:
        raise ModelError(
            f"{checkpoint} has {min(extra)}, but the config has no such weight. {advice}"
        )
    for name, (variable, _, flipped) in wanted.items():
        shape = tuple(variable.shape)[:: -1 if flipped else 1]
        if stored[name].shape != shape:
            raise ModelError(
                f"In {checkpoint}, {name} has shape {list(stored[name].shape)}, but the config "
                f"makes it {list(shape)}. {advice}"
            )


def add_words(checkpoint: Pretrained, first: int, pieces: Sequence[Sequence[int]]) -> None:
    """Adds word embeddings in memory, from id `first` on. Each is the mean of its `pieces`."""

    def grown(stored: Stored) -> Stored:
        def read() -> np.ndarray:
            old = stored.read()
            new = np.stack([old[list(ids)].mean(0) for ids in pieces])
            return np.concatenate([old[:first], new, old[first + len(new) :]])

        return Stored((max(stored.shape[0], first + len(pieces)), *stored.shape[1:]), read)

    for name in ("bert.embeddings.word_embeddings.weight", "cls.predictions.bias"):
        if name in checkpoint.weights:
            checkpoint.weights[name] = grown(checkpoint.weights[name])


def add_labels(checkpoint: Pretrained, known: Sequence[str], added: Sequence[str]) -> None:
    """Adds labels to a checkpoint's classifier, in memory.

    Each new row is the mean of the old rows. Its logit is thus never the highest, and no prediction
    changes until the model is trained.
    """

    def grown(stored: Stored) -> Stored:
        def read() -> np.ndarray:
            old = stored.read()
            return np.concatenate([old, np.repeat(old.mean(0, keepdims=True), len(added), 0)])

        return Stored((len(known) + len(added), *stored.shape[1:]), read)

    for name in LAST_LAYER:
        checkpoint.weights[name] = grown(checkpoint.weights[name])
    checkpoint.name_labels([*known, *added])


def drop_head(checkpoint: Pretrained) -> None:
    for name in LAST_LAYER:
        checkpoint.weights.pop(name, None)


def save(model: keras.Model, path: Path, leave_out: Sequence[str] = ()) -> dict[str, Any]:
    """Saves the weights under the names of the model's family, except the layers in `leave_out`.

    Returns the entries that the config needs in order to read these weights back.
    """
    fields = {}
    tensors, family = {}, model.config.traits
    for name, (variable, _, flipped) in named_weights(model).items():
        if name.partition(".")[0] not in leave_out:
            value = keras.ops.convert_to_numpy(variable)
            tensors[name] = np.asarray(value.T if flipped else value, order="C")
    if getattr(model, "mean_pooling", False) and not model.config.pools_mean:
        fields[mean_layer.SCALE] = mean_layer.add(tensors, model.config)
    for index in range(model.config.num_hidden_layers):
        for whole, parts in family.joined.items():
            prefix = f"bert.encoder.layer.{index}."
            stacked = np.concatenate([tensors.pop(f"{prefix}{part}.weight") for part in parts])
            tensors[f"{prefix}{whole}.weight"] = stacked
    readout = family.readout(model.architecture) if getattr(model, "has_readout", False) else None

    def stored_name(name: str) -> str:
        if name.startswith(OWN):
            return name
        return family.their_weight(name, model.architecture, readout)

    write({stored_name(name): value for name, value in tensors.items()}, path)
    return fields


def write(values: Mapping[str, Any], path: Path) -> None:
    """Writes the values as float32 safetensors. A config.json must exist in the same folder."""
    arrays = {
        name: keras.ops.convert_to_numpy(v) if keras.ops.is_tensor(v) else v
        for name, v in values.items()
    }
    tensors = {name: np.asarray(array, np.float32, order="C") for name, array in arrays.items()}
    try:
        safetensors.numpy.save_file(tensors, path, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"Cannot write {path}: {error}") from None
    # safetensors makes the file readable only by its owner. Use the config's permissions instead.
    path.chmod(path.with_name("config.json").stat().st_mode)
