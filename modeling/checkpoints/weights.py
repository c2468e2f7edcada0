"""The stored name of each of our variables, and moving values to and from them."""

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

# Transformers' name: our attribute.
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
# A checkpoint may lack any of these parts, but not a piece of one.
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
    part: str  # "encoder", "BiLSTM", a key of HEADS, or a layer of the user's own
    flipped: bool = False  # Keras has a dense kernel as [inputs, outputs], the files the other way


def named_weights(model: keras.Model) -> dict[str, Weight]:
    """Every weight of a model, by the name that Transformers has for it in a BERT.

    Those that no table above names go by their attributes: `self.extra` has own.extra.kernel.
    """

    def entries(owner: Any, prefix: str, table: dict[str, str], part: str) -> Iterator[Any]:
        for name, attribute in table.items():
            found = functools.reduce(_step, attribute.split("."), owner)
            is_ours = part == "encoder" or attribute == "family_readout"  # and so may have no bias
            if (
                isinstance(found, keras.layers.Dense)
                and found.built
                and (found.use_bias or is_ours)
            ):
                yield f"{prefix}{name}.weight", Weight(found.kernel, part, flipped=True)
                if found.use_bias:
                    yield f"{prefix}{name}.bias", Weight(found.bias, part)
            elif isinstance(found, keras.layers.LayerNormalization):
                yield f"{prefix}{name}.weight", Weight(found.gamma, part)
                if found.center:
                    yield f"{prefix}{name}.bias", Weight(found.beta, part)
            elif isinstance(found, keras.Variable):
                yield prefix + name, Weight(found, part)

    encoder = getattr(model, "encoder", model)
    named = dict(entries(encoder.embeddings, "bert.embeddings.", EMBEDDINGS, "encoder"))
    family = encoder.config.traits
    for index, layer in enumerate(encoder.stack):
        named.update(
            entries(layer, f"bert.encoder.layer.{index}.", LAYER | family.in_layer, "encoder")
        )
    named.update(entries(encoder, "bert.", family.in_encoder, "encoder"))
    for part, table in HEADS.items():
        named.update(entries(encoder if part == "pooler" else model, "", table, part))
    reader: Any = getattr(model, "reader", None)
    if hasattr(reader, "named_variables"):
        named |= {name: Weight(variable, "BiLSTM") for name, variable in reader.named_variables()}

    known = {id(weight.variable) for weight in named.values()}
    left = {id(variable): variable for variable in model.weights if id(variable) not in known}
    for path, variable in _by_attribute(model, (), set()) if left else ():
        if left.pop(id(variable), None) is not None:
            named[OWN + ".".join(path)] = Weight(variable, f"layer {path[0]!r}")
    for index, variable in enumerate(left.values()):  # made by add_weight, and kept by no attribute
        named[f"{OWN}{index}"] = Weight(variable, f"weight {variable.name}")
    return named


def _step(owner: Any, name: str) -> Any:
    return owner[int(name)] if isinstance(owner, list) else getattr(owner, name, None)


def _by_attribute(owner: Any, path: tuple[str, ...], seen: set[int]) -> Iterator[Any]:
    """Each variable below a layer. Keras's own names would not do: they count the layers that the
    process has made, so dense_3 may be dense_7 when it is loaded."""
    if isinstance(owner, keras.Variable):
        yield path, owner
    elif id(owner) not in seen:
        seen.add(id(owner))
        children: Iterable[tuple[Any, Any]] = ()
        if isinstance(owner, keras.Sequential):
            children = enumerate(owner.layers)
        elif isinstance(owner, keras.Layer):
            # Keras's lists of all layers and variables come last, after the attributes' own names.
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
    """Assigns a checkpoint's weights, but for the layers in `skip`. Returns the heads it lacks."""
    named = named_weights(model)
    own = {n: s.shape for n, s in checkpoint.weights.items() if n.startswith(OWN)}
    if any(n not in named or shape != tuple(named[n].variable.shape) for n, shape in own.items()):
        skip = [*skip, "classifier", "qa_outputs", "own"]  # they are parts of another class's head
    skipped = tuple(f"{layer}." for layer in skip)
    stored = {n: s for n, s in checkpoint.weights.items() if not n.startswith(skipped)}
    found = {"encoder"} | {weight.part for name, weight in named.items() if name in stored}
    wanted = {name: weight for name, weight in named.items() if weight.part in found}
    advice = "Use the config that came with this checkpoint."

    if missing := [name for name in wanted if name not in stored]:
        raise ModelError(
            f"{checkpoint} lacks {len(missing)} of the model's weights, starting with "
            f"{missing[0]}. It is incomplete, not a BERT, or smaller than the config. {advice}"
        )
    if extra := [name for name in stored if name.startswith("bert.encoder.") and name not in named]:
        raise ModelError(
            f"{checkpoint} has {min(extra)}, and the config has no such weight. {advice}"
        )
    for name, (variable, _, flipped) in wanted.items():
        shape = tuple(variable.shape)[:: -1 if flipped else 1]
        if stored[name].shape != shape:
            raise ModelError(
                f"In {checkpoint}, {name} has shape {list(stored[name].shape)}, but the config "
                f"makes it {list(shape)}. {advice}"
            )
    for name, (variable, _, flipped) in wanted.items():
        value = stored[name].read()
        if not np.isfinite(value).all():
            raise ModelError(
                f"In {checkpoint}, {name} holds NaN: its training diverged. Use an earlier "
                "checkpoint, or train it again with a lower learning rate."
            )
        variable.assign(value.T if flipped else value)
    return list(dict.fromkeys(weight.part for weight in named.values() if weight.part not in found))


def add_words(checkpoint: Pretrained, first: int, pieces: Sequence[Sequence[int]]) -> None:
    """From id `first` on, gives an opened checkpoint new words, each the mean of some old ones."""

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
    """Gives an opened checkpoint's head further rows. Each is the mean of the others, so its logit
    is never the highest, and no answer changes until it is trained."""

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
    """Under the names of the model's family, but for the layers in `leave_out`.

    Returns the entries that the config needs for these weights to be read again.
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
            first, *others = (f"bert.encoder.layer.{index}.{own}.weight" for own in (whole, *parts))
            tensors[first] = np.concatenate([*map(tensors.pop, others)])
    readout = family.readout(model.architecture) if getattr(model, "has_readout", False) else None
    write(
        {
            name
            if name.startswith(OWN)
            else family.their_weight(name, model.architecture, readout): value
            for name, value in tensors.items()
        },
        path,
    )
    return fields


def write(values: Mapping[str, Any], path: Path) -> None:
    """In float32, beside a config.json."""
    arrays = {
        name: keras.ops.convert_to_numpy(v) if keras.ops.is_tensor(v) else v
        for name, v in values.items()
    }
    tensors = {name: np.asarray(array, np.float32, order="C") for name, array in arrays.items()}
    try:
        safetensors.numpy.save_file(tensors, path, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"Cannot write {path}: {error}") from None
    # The library writes for the owner only. Whoever may read the config may read the weights.
    path.chmod(path.with_name("config.json").stat().st_mode)
