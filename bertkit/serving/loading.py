"""`bertkit.load`: from a folder or a Hugging Face name to a predictor."""

import dataclasses
import math
import numbers
import os
import weakref
from collections.abc import Mapping
from typing import Any

import tensorflow as tf

from .. import modeling, staging, traces, transaction
from ..data import Tokenizer, Vocabulary
from ..data.features.windows import Sizes
from ..data.io import files
from ..errors import UsageError
from ..exporting import formats
from ..modeling import Pretrained
from ..modeling.base import Bert
from ..modeling.checkpoints import sentence_modules
from ..modeling.layers import loading, seeded
from ..reporting import log
from ..training.start import require_fit
from .export import ABOUT_FILE, FORMAT_VERSION, WITH_TRUNCATED, describe, make_signatures
from .predictors import Predictor, make_predictor

LABEL_HEADS = [modeling.BertClassifier, modeling.BertTokenClassifier, modeling.BertMultipleChoice]
TAKE_PAIRS = (modeling.BertSpanLabeler, modeling.BertMultipleChoice)
# For a checkpoint that bertkit did not train, and so has no settings of its own.
SQUAD = {
    "n_best_size": 20,
    "max_answer_length": 30,
    "version_2_with_negative": False,
    "null_score_diff_threshold": 0.0,
}


def load(source: str, batch_size: int, settings: dict[str, Any]) -> Predictor[Any]:
    if batch_size < 1:
        raise UsageError(f"batch_size must be at least 1, not {batch_size}.")
    transaction.recover(source)
    if about := formats.read_about(source):
        if settings:
            raise UsageError(
                f"An export's settings are fixed. To change {', '.join(settings)}, export it again."
            )
        return formats.open_folder(source, about, batch_size)
    config = os.path.join(source, "model", "config.json")
    # Only its SavedModel can compute a head of the user's own.
    has_weights = files.is_file(config) and "own_head" not in files.read_json(config)
    for folder in [] if has_weights else [source, os.path.join(source, "saved_model")]:
        if files.is_file(os.path.join(folder, "saved_model.pb")):
            if settings:
                raise UsageError(
                    f"A SavedModel's settings are fixed. To change {', '.join(settings)}, load its "
                    "model/ folder."
                )
            return _from_saved_model(folder, batch_size)
    return predictor_of(*open_checkpoint(source, settings), batch_size)


def open_checkpoint(
    source: str, settings: dict[str, Any], fits_windows: bool = False
) -> tuple[Bert, Tokenizer, dict[str, Any]]:
    """Its model, its tokenizer, and its settings with these in their place."""
    if formats.read_about(source) or files.is_file(os.path.join(source, "saved_model.pb")):
        raise UsageError(f"{source} is an export. Name the model that it was made from.")
    checkpoint = staging.open_pretrained(source)
    if name := checkpoint.field("own_head"):
        raise UsageError(
            f"{source} has a head of its own, which only its class can compute. Open it with "
            f"{name}.from_pretrained, or load its saved_model folder."
        )
    vocabulary = Vocabulary.find(checkpoint.folder)
    if vocabulary is None:
        raise UsageError(_no_vocabulary(source))
    require_fit(vocabulary, checkpoint.config())
    model = open_model(checkpoint)
    positions = model.config.max_position_embeddings
    defaults: dict[str, Any] = {
        "max_seq_length": min(vocabulary.max_length or positions, positions)
    }
    if isinstance(model, modeling.BertSpanLabeler):
        length = min(Sizes().max_seq_length, defaults["max_seq_length"])
        defaults = SQUAD | Sizes(length, length // 3, length // 6)._asdict()
    if unknown := settings.keys() - defaults.keys():
        raise UsageError(f"This model has no setting {min(unknown)}. It has {', '.join(defaults)}.")
    for name, value in settings.items():
        _require_valid(name, value, defaults[name])
    if isinstance(model, modeling.BertEmbedder):
        settings = {"max_seq_length": model.modules.max_seq_length} | settings
    settings = defaults | checkpoint.settings | settings
    length = settings["max_seq_length"]
    if (
        fits_windows
        and settings.get("doc_stride", 0)
        + settings.get("max_query_length", 0)
        + vocabulary.template.framing
        > length
    ):
        settings |= Sizes(length, length // 3, length // 6)._asdict()
        log.info(
            f"To fit that length, windows move by {length // 3} tokens, and questions are cut to "
            f"{length // 6}."
        )
    if vocabulary.template.has_segments and not model.config.takes_pairs:
        if settings.get("pairs") or isinstance(model, TAKE_PAIRS):
            raise UsageError(
                f"{source} has a type_vocab_size of 1, and its input has two segments, A and B. "
                "Use a model with 2."
            )
        settings["pairs"] = False
    if not 5 <= settings["max_seq_length"] <= model.config.max_position_embeddings:
        raise UsageError(
            f"max_seq_length must be from 5 to {model.config.max_position_embeddings}, the model's "
            "positions."
        )
    if isinstance(model, modeling.BertSpanLabeler):
        Sizes(*(settings[name] for name in Sizes._fields)).check(vocabulary.template.framing)
    return model, Tokenizer(vocabulary), settings


def predictor_of(
    model: Bert, tokenizer: Tokenizer, settings: Mapping[str, Any], batch_size: int
) -> Predictor[Any]:
    earlier = traces.registered()
    signatures = make_signatures(model, tokenizer, settings)
    predictor = make_predictor(
        describe(model, tokenizer, settings), signatures, batch_size, model, tokenizer
    )
    weakref.finalize(predictor, traces.forget, traces.registered() - earlier)
    return predictor


def _require_valid(name: str, value: Any, default: Any) -> None:
    if isinstance(default, bool):
        is_valid, needed = value in (True, False, None), "True or False"
    elif isinstance(default, int):
        is_valid, needed = isinstance(value, numbers.Integral) and int(value) > 0, "1 or more"
    else:
        is_valid, needed = isinstance(value, numbers.Real) and not math.isnan(value), "a number"
    if not is_valid:
        raise UsageError(f"{name} must be {needed}, not {value!r}.")


def open_modules(checkpoint: Pretrained) -> modeling.SentenceModules:
    """How it makes a text's vector. Only an embedding model's have a length."""
    if not (modules := sentence_modules.read(checkpoint)):
        return modeling.SentenceModules()
    positions, length = checkpoint.config().max_position_embeddings, modules.max_seq_length
    if modules.do_lower_case or not length:
        vocabulary = Vocabulary.find(checkpoint.folder)
        length = length or (vocabulary.max_length if vocabulary else None)
        if modules.do_lower_case and vocabulary and not vocabulary.do_lower_case:
            raise UsageError(
                f"{checkpoint} has do_lower_case in {sentence_modules.LENGTH}, and a tokenizer "
                "that keeps the case. In a copy of it, set that to false, and lower-case the texts."
            )
    return dataclasses.replace(modules, max_seq_length=min(length or positions, positions))


def open_model(checkpoint: Pretrained) -> Bert:
    """The model whose head the checkpoint has. No weight that it uses is random."""
    config, stored = checkpoint.config(), checkpoint.weights
    has_pooler = "bert.pooler.dense.weight" in stored
    head: type[Bert] = next(
        (h for h in LABEL_HEADS if checkpoint.head_size(h.architecture)), modeling.BertModel
    )
    if "qa_outputs.weight" in stored:
        head = modeling.BertSpanLabeler
    elif head is modeling.BertModel and "cls.predictions.bias" in stored:
        head = modeling.BertPretrainer
    arguments = {}
    if sentence_modules.read(checkpoint):
        head, arguments = modeling.BertEmbedder, {"modules": open_modules(checkpoint)}
    with seeded(0), loading():
        model = head(config, dtype="float32", **head.arguments_for(checkpoint, arguments))
    untrained = model.load_pretrained(checkpoint)
    if head in (modeling.BertModel, modeling.BertPretrainer):
        if own := [name for name in stored if not name.startswith(("bert.", "cls."))]:
            log.warning(
                f"{checkpoint} has a head that bertkit does not know ({own[0]}), of the "
                f"architectures {checkpoint.field('architectures')}. Only its encoder is used."
            )
        if not has_pooler:
            encoder: Any = getattr(model, "encoder", model)
            encoder.pooler = None
        if head is modeling.BertPretrainer and (
            not has_pooler or "next-sentence head" in untrained
        ):
            model.next_sentence = None
    elif untrained:
        raise UsageError(
            f"{checkpoint} has no {' or '.join(untrained)}, so it cannot predict. Fine-tune it "
            "first."
        )
    return model


def _from_saved_model(folder: str, batch_size: int) -> Predictor[Any]:
    if not files.is_file(path := os.path.join(folder, ABOUT_FILE)):
        raise UsageError(
            f"{folder} is not one of bertkit's SavedModels. Open it with tf.saved_model.load."
        )
    about = files.read_json(path)
    damaged = f"The SavedModel {folder} is damaged. Copy it again, or export it with --do_export."
    if not isinstance(about, dict) or not isinstance(about.get("format_version"), int):
        raise UsageError(damaged)
    if about["format_version"] > FORMAT_VERSION:
        raise UsageError(f"{folder} was written by a newer bertkit. Upgrade bertkit to open it.")
    if about.get("takes_text") is False:
        raise UsageError(_no_vocabulary(folder))
    try:
        loaded = tf.saved_model.load(folder)
        fullest = {n.removesuffix(WITH_TRUNCATED): f for n, f in sorted(loaded.signatures.items())}
        return make_predictor(about, fullest, batch_size, loaded)
    except (MemoryError, tf.errors.ResourceExhaustedError, tf.errors.PermissionDeniedError):
        raise
    except Exception:  # the loader passes on whatever protobuf and the checkpoint's reader raise
        raise UsageError(damaged) from None


def _no_vocabulary(source: str) -> str:
    return (
        f"{source} has no vocabulary, so it cannot take text. Export it again, with --do_export "
        "and --vocab_file."
    )
