"""`bertkit.load`: from a folder or a Hugging Face name to a predictor."""

import os
from typing import Any

import tensorflow as tf

from .. import modeling, staging
from ..data import Tokenizer, Vocabulary, files
from ..data.windows import Sizes
from ..errors import UsageError
from ..modeling import Pretrained
from ..modeling.base import Bert
from .export import ABOUT_FILE, FORMAT_VERSION, make_signatures
from .predictors import BY_MODEL, Predictor

LABEL_HEADS = [modeling.BertClassifier, modeling.BertTokenClassifier, modeling.BertMultipleChoice]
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
    has_weights = files.is_file(os.path.join(source, "model", "config.json"))
    for folder in [] if has_weights else [source, os.path.join(source, "saved_model")]:
        if files.is_file(os.path.join(folder, "saved_model.pb")):
            if settings:
                raise UsageError(
                    f"A SavedModel's settings are fixed. To change {', '.join(settings)}, load its "
                    "model/ folder."
                )
            return _from_saved_model(folder, batch_size)

    checkpoint = staging.open_pretrained(source)
    vocabulary = Vocabulary.find(checkpoint.folder)
    if vocabulary is None:
        raise UsageError(_no_vocabulary(source))
    model = _open_model(checkpoint)
    defaults: dict[str, Any] = {"max_seq_length": model.config.max_position_embeddings}
    if isinstance(model, modeling.BertSpanLabeler):
        length = min(Sizes().max_seq_length, defaults["max_seq_length"])
        defaults = SQUAD | Sizes(length, length // 3, length // 6)._asdict()
    if unknown := settings.keys() - defaults.keys():
        raise UsageError(f"This model has no setting {min(unknown)}. It has {', '.join(defaults)}.")
    settings = defaults | checkpoint.settings | settings
    if not 5 <= settings["max_seq_length"] <= model.config.max_position_embeddings:
        raise UsageError(
            f"max_seq_length must be from 5 to {model.config.max_position_embeddings}, the model's "
            "positions."
        )
    if isinstance(model, modeling.BertSpanLabeler):
        Sizes(*(settings[name] for name in Sizes._fields)).check()
    tokenizer = Tokenizer(vocabulary)
    return BY_MODEL[type(model).__name__](
        make_signatures(model, tokenizer, settings), batch_size, model, tokenizer
    )


def _open_model(checkpoint: Pretrained) -> Bert:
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
    model = head(config, dtype="float32", **head.arguments_for(checkpoint, {}))
    fresh = model.load_pretrained(checkpoint)
    if head in (modeling.BertModel, modeling.BertPretrainer):
        if not has_pooler:
            encoder: Any = getattr(model, "encoder", model)
            encoder.pooler = None
    elif fresh:
        raise UsageError(
            f"{checkpoint} has no {' or '.join(fresh)}, so it cannot predict. Fine-tune it first."
        )
    return model


def _from_saved_model(folder: str, batch_size: int) -> Predictor[Any]:
    if not files.is_file(path := os.path.join(folder, ABOUT_FILE)):
        raise UsageError(
            f"{folder} is not one of bertkit's SavedModels. Open it with tf.saved_model.load."
        )
    about = files.read_json(path)
    if about["format_version"] > FORMAT_VERSION:
        raise UsageError(f"{folder} was written by a newer bertkit. Upgrade bertkit to open it.")
    if not about["takes_text"]:
        raise UsageError(_no_vocabulary(folder))
    loaded = tf.saved_model.load(folder)
    return BY_MODEL[about["model"]](loaded.signatures, batch_size, loaded)


def _no_vocabulary(source: str) -> str:
    return (
        f"{source} has no vocabulary, so it cannot take text. Export it again, with --do_export "
        "and --vocab_file."
    )
