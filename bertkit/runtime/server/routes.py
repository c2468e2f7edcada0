"""The routes that predict. Each takes the chosen model and the request's body."""

import base64
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..classifying import Score
from ..explanation import MAX_WORDS
from ..predictor import checked_texts
from ..vectors import unit
from . import forms
from .models import Model
from .responses import Refusal


class Reply(NamedTuple):
    content: Any
    truncated: int = 0  # texts. A header has the number, since some forms have no room for it.


def _as_list(inputs: Any) -> list[Any]:
    return inputs if isinstance(inputs, list) else [inputs]


def _count_truncated(results: Sequence[Any], truncate: bool | None = None) -> int:
    cut = [index for index, result in enumerate(results) if result.truncated]
    if cut and truncate is False:
        raise Refusal(422, f"Text {cut[0]} is too long for the model. Split it, or set truncate.")
    return len(cut)


async def embed(model: Model, form: forms.Embed) -> Reply:
    """Returns a vector for each text, as text-embeddings-inference does."""
    function = functools.partial(model.predictor.vectors, prompt_name=form.prompt_name)
    rows = [(text,) for text in _as_list(form.inputs)]
    results = await model.run(("embed", form.prompt_name), function, rows)
    vectors = _resized(results, form.dimensions, form.normalize)
    return Reply(vectors, _count_truncated(results, form.truncate))


def _resized(results: Sequence[Any], dimensions: int | None, normalize: bool) -> Any:
    vectors = np.array([result.vector[:dimensions] for result in results], np.float32)
    if vectors.shape[1] < (dimensions or 0):
        raise Refusal(422, f"The model has only {vectors.shape[1]} dimensions.")
    if normalize:
        vectors = unit(vectors)
    return vectors


async def openai_embeddings(model: Model, form: forms.OpenAiEmbeddings) -> Reply:
    """Returns a unit vector for each text, in OpenAI's form."""

    def embed_and_count(texts: list[str]) -> list[Any]:
        counts = model.predictor.origin.count_tokens(checked_texts(texts, "input"))
        return [*zip(model.predictor.vectors(texts), counts, strict=True)]

    rows = [(text,) for text in _as_list(form.input)]
    results, counts = zip(*await model.run("openai", embed_and_count, rows), strict=True)
    vectors, tokens = _resized(results, form.dimensions, normalize=True), sum(counts)
    if form.encoding_format == "base64":
        vectors = [base64.b64encode(vector.astype("<f4")).decode() for vector in vectors]
    content = {
        "object": "list",
        "data": [
            {"object": "embedding", "embedding": v, "index": i} for i, v in enumerate(vectors)
        ],
        "model": model.name,
        "usage": {"prompt_tokens": tokens, "total_tokens": tokens},
    }
    return Reply(content, _count_truncated(results))


async def predict(model: Model, form: forms.Predict) -> Reply:
    """Returns the classes and their probabilities, with the best first."""
    inputs = _as_list(form.inputs)
    is_batch = not inputs or isinstance(inputs[0], list)
    rows = [*map(tuple, inputs)] if is_batch else [tuple(inputs)]
    if rows and {*map(len, rows)} not in ({1}, {2}):
        raise Refusal(422, 'Send a text, a pair ["a", "b"], or a list of either: [["a"], ["b"]].')
    results = await model.run("call", model.predictor, rows)
    content = [_classes(result)[: form.top_k] for result in results]
    return Reply(content if is_batch else content[0], _count_truncated(results, form.truncate))


def _classes(result: Any) -> list[dict[str, Any]]:
    """The first class also has the facts about the whole answer."""
    scores = {"score": result.score} if isinstance(result, Score) else result.probabilities
    ranked = sorted(scores.items(), key=lambda item: -item[1])
    classes = [{"label": label, "score": score} for label, score in ranked]
    names = [name for name in ("is_sure", "novelty", "truncated", "labels") if name in vars(result)]
    classes[0] |= {name: getattr(result, name) for name in names}
    return classes


async def rerank(model: Model, form: forms.Rerank) -> Reply:
    """Returns the texts' indices and scores, with the most relevant to the query first."""
    rows = [(form.query, text) for text in form.texts]
    results = await model.run("rerank", model.predictor.relevance, rows)
    hits = [
        {
            "index": index,
            **vars(result),
            **({"text": checked_texts(text, "texts")} if form.return_text else {}),
        }
        for index, (text, result) in enumerate(zip(form.texts, results, strict=True))
    ]
    hits.sort(key=lambda hit: -hit["score"])
    return Reply(hits, _count_truncated(results, form.truncate))


async def entities(model: Model, form: forms.Entities) -> Reply:
    """Returns a text's entities. `word` and `entity_group` are for Hugging Face's clients."""
    results = await model.run("call", model.predictor, [(t,) for t in _as_list(form.inputs)])
    content = [
        [vars(entity) | {"word": entity.text, "entity_group": entity.type} for entity in result]
        for result in results
    ]
    return Reply(content if isinstance(form.inputs, list) else content[0])


async def answer(model: Model, form: forms.Answer) -> Reply:
    """Returns the part of the context that answers the question."""
    rows = [(one.question, one.context) for one in _as_list(form.inputs)]
    results = await model.run("call", model.predictor, rows)
    return Reply(results if isinstance(form.inputs, list) else results[0])


async def explain(model: Model, form: forms.Explain) -> Reply:
    """Returns each word's weight for a class. The model runs once for each word."""

    def explain_each(texts: list[str]) -> list[Any]:
        return [
            model.predictor.explain(text, label=form.label)
            for text in checked_texts(texts, "inputs")
        ]

    passes = min(len(form.inputs) // 4 + 1, MAX_WORDS)
    (words,) = await model.run(("explain", form.label), explain_each, [(form.inputs,)], passes)
    return Reply({"label": words.label, "words": [*words]}, _count_truncated([words]))


async def run(model: Model, form: forms.Run) -> Reply:
    """Returns the predictor's own result, for a model of any task."""
    names = [name for name in model.predictor.inputs if name in form.inputs]
    if not names or names != [*model.predictor.inputs[: len(form.inputs)]]:
        raise Refusal(422, f"This model takes {' and '.join(model.predictor.inputs)}.")
    (result,) = await model.run("call", model.predictor, [tuple(map(form.inputs.get, names))])
    return Reply(result, int(bool(getattr(result, "truncated", False))))


# Parameters of Hugging Face's clients, with the values that ask for what a route does anyway.
USUAL_PARAMETERS: dict[str, dict[str, list[Any]]] = {
    "/predict": {"function_to_apply": ["softmax"]},
    "/entities": {"aggregation_strategy": ["simple", "first"]},
    "/answer": {"top_k": [1]},
}


def _as_row(one: Any) -> list[Any]:
    if not isinstance(one, dict):
        return [one]
    if one.keys() != {*(names := ["text", "text_pair"][: len(one)])}:
        raise Refusal(422, "An input must be a text, or an object with text and text_pair.")
    return [one[name] for name in names]


async def hugging_face(model: Model, form: forms.HuggingFace) -> Reply:
    """Runs the model's main route, as Hugging Face's InferenceClient expects."""
    function, form_class, _ = ROUTES[model.routes[0]]
    inputs = form.inputs
    if function is predict:  # here a list is a batch, and so is a single text
        inputs = [*map(_as_row, _as_list(inputs))]
    given = {**(form.parameters or {}), **(form.model_extra or {})}
    usual = USUAL_PARAMETERS.get(model.routes[0], {})
    fields = {n: value for n, value in given.items() if value not in usual.get(n, ())}
    fields["inputs"] = inputs
    return await function(model, form_class.model_validate(fields))


# For each path: its function, its body, and the route that a model must suit.
ROUTES: dict[str, tuple[Any, type[forms.Form], str]] = {
    "/embed": (embed, forms.Embed, "/embed"),
    "/v1/embeddings": (openai_embeddings, forms.OpenAiEmbeddings, "/embed"),
    "/predict": (predict, forms.Predict, "/predict"),
    "/rerank": (rerank, forms.Rerank, "/rerank"),
    "/entities": (entities, forms.Entities, "/entities"),
    "/answer": (answer, forms.Answer, "/answer"),
    "/explain": (explain, forms.Explain, "/predict"),
    "/run": (run, forms.Run, "/run"),
    "/": (hugging_face, forms.HuggingFace, "/run"),
    "/models/{model}": (hugging_face, forms.HuggingFace, "/run"),
}
