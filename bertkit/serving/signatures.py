"""What each kind of model takes and gives. The steps are those of `data`, which evaluation uses.

Every output is dense, and has a row for each row of the input, as TensorFlow Serving requires.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from ..data import Tokenizer
from ..data.features import (
    choices,
    classification,
    entities,
    entity_words,
    long_texts,
    mask_filling,
    spans,
    tagging,
    windows,
)
from ..data.features.sequences import INPUTS, Features
from ..data.io import ragged
from ..modeling.activations import ACTIVATIONS
from ..scoring import label_kinds

TOKENS_AT_ONCE = 4096  # of a long text's windows, which bounds the memory


@dataclasses.dataclass
class Parts:
    model: Any
    forward: Any  # the `ids` signature, traced
    tokenizer: Tokenizer
    settings: Mapping[str, Any]

    @property
    def length(self) -> int:
        return int(self.settings["max_seq_length"])

    def run(self, features: Features) -> Features:
        return self.forward(*(features[name] for name in INPUTS))

    def run_in_chunks(self, features: Features, names: list[str]) -> Features:
        """The same, a few rows at a time."""
        rows, length = tf.unstack(tf.shape(features["input_ids"]))
        step = tf.maximum(TOKENS_AT_ONCE // length, 1)
        chunks = tf.maximum((rows + step - 1) // step, 1)
        shapes = {name: value.shape for name, value in self.forward.structured_outputs.items()}

        def chunk(
            index: tf.Tensor, results: list[tf.TensorArray]
        ) -> tuple[tf.Tensor, list[tf.TensorArray]]:
            outputs = self.run(
                {n: v[index * step : (index + 1) * step] for n, v in features.items()}
            )
            return index + 1, [
                array.write(index, outputs[name])
                for name, array in zip(names, results, strict=True)
            ]

        arrays = [
            tf.TensorArray(tf.float32, chunks, infer_shape=False, element_shape=shapes[name])
            for name in names
        ]
        _, arrays = tf.while_loop(
            lambda index, _: index < chunks, chunk, (0, arrays), parallel_iterations=1
        )
        return {name: array.concat() for name, array in zip(names, arrays, strict=True)}


def logits_of(
    parts: Parts, text: tf.Tensor, text_pair: tf.Tensor | None
) -> tuple[tf.Tensor, tf.Tensor]:
    """And which texts were cut."""
    settings = parts.settings
    reading = long_texts.Reading(
        **{n: settings[n] for n in long_texts.Reading._fields if n in settings}
    )
    rows = long_texts.encode(parts.tokenizer, text, text_pair, reading)
    if reading.long_texts == "windows":
        logits = parts.run_in_chunks(rows.features, ["logits"])["logits"]
        logits = long_texts.pool(logits, rows.text_of_row, tf.size(text), reading.window_pooling)
    else:
        logits = parts.run(rows.features)["logits"]
    return logits, rows.lost > 0


def classify(parts: Parts, text: tf.Tensor, text_pair: tf.Tensor | None = None) -> Features:
    model, settings = parts.model, parts.settings
    kind = label_kinds.of_model(len(model.labels), model.problem_type, settings)
    logits, cut = logits_of(parts, text, text_pair)
    decoded = kind.decode(kind.widen(logits), settings.get("classes", model.labels))
    return decoded | {"truncated": cut}


def score_relevance(parts: Parts, query: tf.Tensor, passage: tf.Tensor) -> Features:
    logits, cut = logits_of(parts, query, passage)
    return {"score": ACTIVATIONS[parts.model.score_activation](logits[:, 0]), "truncated": cut}


def classify_columns(parts: Parts, columns: tf.Tensor) -> Features:
    """For a model that was trained on several columns, joined."""
    return classify(parts, tf.strings.reduce_join(columns, 1, separator=" "))


def give_outputs(parts: Parts, text: tf.Tensor, text_pair: tf.Tensor | None = None) -> Features:
    """For a head of the user's own, whose outputs only they can decode."""
    features, cut = classification.encode(parts.tokenizer, text, text_pair, parts.length)
    return parts.run(features) | {"truncated": cut}


def answer(parts: Parts, question: tf.Tensor, context: tf.Tensor) -> Features:
    settings = parts.settings
    sizes = windows.Sizes(*(settings[name] for name in windows.Sizes._fields))
    rows = windows.slide(parts.tokenizer, question, context, sizes)
    outputs = parts.run_in_chunks(rows.features, ["start_logits", "end_logits"])
    candidates = spans.rank_spans(
        rows, outputs, settings["n_best_size"], settings["max_answer_length"]
    )
    threshold = (
        settings["null_score_diff_threshold"] if settings["version_2_with_negative"] else None
    )
    return spans.best_answers(candidates, context, threshold)


def _tag(parts: Parts, words: tf.Tensor, splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    rows = tagging.encode(parts.tokenizer, words, splits, parts.length)
    return tagging.decode(rows, parts.run_in_chunks(rows.features, ["logits"])["logits"])


def find_entities(parts: Parts, text: tf.Tensor) -> Features:
    words = entity_words.split(text, entity_words.Rules(**parts.settings.get("word_rules", {})))
    tags, probabilities = _tag(parts, words.words, words.text_splits)
    found = entities.group(tags, words.text_splits, parts.model.labels)
    splits, sizes = tf.searchsorted(found.start, words.text_splits), found.end - found.start
    start, end = tf.gather(words.starts, found.start), tf.gather(words.ends, found.end - 1)
    own = tf.gather(probabilities, ragged.ranges(found.start, sizes))
    columns = {
        "text": ragged.characters(text, ragged.row_of_each(ragged.differences(splits)), start, end),
        "type": found.type,
        "start": start,
        "end": end,
        "score": tf.math.segment_mean(own, ragged.row_of_each(sizes)),
    }
    return {n: ragged.padded(v, splits) for n, v in columns.items()} | {
        "count": ragged.differences(splits)
    }


def tag_words(parts: Parts, words: tf.Tensor) -> Features:
    """Shorter rows of `words` are padded with "", and so are their tags."""
    places = tf.cast(tf.where(words != ""), tf.int32)
    splits = ragged.splits(tf.math.count_nonzero(words != "", 1, dtype=tf.int32))
    tags, probabilities = _tag(parts, tf.gather_nd(words, places), splits)
    return {
        "tags": tf.gather(["", *parts.model.labels], _scatter(places, tags + 1, words)),
        "scores": _scatter(places, probabilities, words),
    }


def _scatter(places: tf.Tensor, values: tf.Tensor, like: tf.Tensor) -> tf.Tensor:
    return tf.tensor_scatter_nd_update(tf.zeros(tf.shape(like), values.dtype), places, values)


def choose(parts: Parts, context: tf.Tensor, endings: tf.Tensor) -> Features:
    features, cut = choices.encode(parts.tokenizer, context, endings, parts.length)
    return choices.decode(parts.run(features)["logits"]) | {"truncated": cut}


def fill_masks(parts: Parts, text: tf.Tensor) -> Features:
    rows, splits = mask_filling.encode(parts.tokenizer, text, parts.length)
    tokens = parts.run_in_chunks(rows.features, ["sequence_output"])["sequence_output"]
    # Left to right, the position before a token is the one that predicts it.
    places = rows.places - [0, int(parts.model.config.left_to_right)]
    logits = parts.model.word_logits(tf.gather_nd(tokens, places))
    return mask_filling.decode(logits, splits, tf.constant(parts.tokenizer.vocabulary.readable()))


def follow(parts: Parts, text: tf.Tensor, text_pair: tf.Tensor) -> Features:
    features, cut = classification.encode(parts.tokenizer, text, text_pair, parts.length)
    logits = parts.model.next_sentence(parts.run(features)["pooled_output"])
    return {"probability": tf.nn.softmax(logits)[:, 0], "truncated": cut}  # label 0 is IsNext


def embed(parts: Parts, text: tf.Tensor) -> Features:
    if modules := getattr(parts.model, "modules", None):
        text = tf.add(modules.prompt(), text)
    features, cut = classification.encode(parts.tokenizer, text, None, parts.length)
    outputs, mask = parts.run(features), features["input_mask"]
    vectors, count = outputs["sequence_output"], tf.reduce_sum(mask, 1)
    return {
        **({"pooled": outputs["pooled_output"]} if "pooled_output" in outputs else {}),
        **({"vector": outputs["sentence_embedding"]} if modules else {}),
        "mean": tf.reduce_sum(vectors, 1) / tf.cast(count, tf.float32)[:, None],
        "token_vectors": vectors,
        "tokens": tf.gather(
            ["", *parts.tokenizer.vocabulary.tokens], (features["input_ids"] + 1) * mask
        ),
        "count": count,
        "truncated": cut,
    }


def encode(parts: Parts, text: tf.Tensor, prompt_name: tf.Tensor | None = None) -> Features:
    """With no `prompt_name`, each text gets the default prompt, if there is one."""
    modules = parts.model.modules
    prompt = modules.prompt()
    if prompt_name is not None:
        is_named = prompt_name[:, None] == [*modules.prompts]
        known = f"prompt_name must be one of {', '.join(modules.prompts)}."
        check = tf.raw_ops.Assert(condition=tf.reduce_all(tf.reduce_any(is_named, 1)), data=[known])
        with tf.control_dependencies([check]):
            prompt = tf.gather(
                [*modules.prompts.values()], tf.argmax(tf.cast(is_named, tf.int32), 1)
            )
    features, cut = classification.encode(parts.tokenizer, tf.add(prompt, text), None, parts.length)
    return parts.run_in_chunks(features, ["sentence_embedding"]) | {"truncated": cut}


Signature = tuple[Callable[..., Features], dict[str, int]]  # and the rank of each input
TEXT, PAIR = {"text": 1}, {"text": 1, "text_pair": 1}
BY_MODEL: dict[str, dict[str, Signature]] = {
    "BertClassifier": {"serving_default": (classify, TEXT)},
    "BertSpanLabeler": {"serving_default": (answer, {"question": 1, "context": 1})},
    "BertTokenClassifier": {
        "serving_default": (find_entities, TEXT),
        "words": (tag_words, {"words": 2}),
    },
    "BertMultipleChoice": {"serving_default": (choose, {"context": 1, "endings": 2})},
    "BertPretrainer": {"serving_default": (fill_masks, TEXT), "embed": (embed, TEXT)},
    "BertModel": {"serving_default": (embed, TEXT), "embed": (embed, TEXT)},
    "BertEmbedder": {
        "serving_default": (encode, TEXT),
        "encode": (encode, TEXT),
        "prompted": (encode, {"text": 1, "prompt_name": 1}),
        "embed": (embed, TEXT),
    },
    "Head": {"serving_default": (give_outputs, TEXT)},
}


def kind_of(model: Any) -> str:
    """A subclass is served as the class that it extends."""
    return next(kind.__name__ for kind in type(model).__mro__ if kind.__name__ in BY_MODEL)


def text_signatures(
    kind: str, settings: Mapping[str, Any], next_sentence: bool = False, reranks: bool = False
) -> dict[str, Signature]:
    if kind == "BertPretrainer" and next_sentence and settings.get("pairs") is not False:
        return BY_MODEL[kind] | {"next_sentence": (follow, PAIR)}
    if kind in ("BertClassifier", "Head") and settings.get("pairs") is not False:
        # Someone else's checkpoint does not say whether it takes pairs, so it is offered both.
        function, _ = BY_MODEL[kind]["serving_default"]
        name = "serving_default" if settings.get("pairs") else "pair"
        relevance = {"relevance": (score_relevance, {"query": 1, "passage": 1})} if reranks else {}
        return BY_MODEL[kind] | {name: (function, PAIR)} | relevance
    if kind == "BertClassifier" and settings.get("text_columns"):
        return BY_MODEL[kind] | {"columns": (classify_columns, {"columns": 2})}
    return BY_MODEL[kind]
