"""The served models: what each can do, and which one a request is for."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import prometheus_client

from ..answering import QuestionAnswerer
from ..classifying import TextClassifier
from ..embedding import Embedder
from ..errors import UsageError
from ..predictor import Predictor
from ..tagging import EntityFinder
from .batching import Batcher, Function, Row
from .responses import Refusal
from .settings import Settings

BATCH_BUCKETS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


def _classifies(predictor: Predictor[Any]) -> bool:
    return isinstance(predictor, TextClassifier)


def _reranks(predictor: Predictor[Any]) -> bool:
    if not _classifies(predictor) or predictor.about.get("pairs") is False:
        return False
    try:
        return bool(predictor.rank("a", ["a"]))  # type: ignore[attr-defined]
    except UsageError:
        return False


# Whether a predictor suits each route. The first that it suits is its main route.
ROUTES: dict[str, Callable[[Predictor[Any]], bool]] = {
    "/predict": _classifies,
    "/rerank": _reranks,
    "/embed": lambda predictor: isinstance(predictor, Embedder),
    "/entities": lambda predictor: isinstance(predictor, EntityFinder),
    "/answer": lambda predictor: isinstance(predictor, QuestionAnswerer),
    "/run": lambda predictor: True,
}


class Model:
    def __init__(
        self, name: str, predictor: Any, settings: Settings, sizes: prometheus_client.Histogram
    ) -> None:
        self.name, self.predictor, self._settings = name, predictor, settings
        self.routes = [route for route, suits in ROUTES.items() if suits(predictor)]
        self._batcher = Batcher(sizes)

    async def run(
        self, kind: Hashable, function: Function, rows: Sequence[Row], passes: int = 1
    ) -> Sequence[Any]:
        """Checks the limits, and returns the function's result for each row. See `Batcher.run`."""
        if not rows:
            raise Refusal(400, "The request has no texts.")
        lengths = [
            [len(cell)] if isinstance(cell, str) else [*map(len, cell)] for cell in _cells(rows)
        ]
        if (count := max(len(rows), *map(len, lengths))) > (limit := self._settings.max_texts):
            raise Refusal(422, f"A request may have {limit:,} texts, and this has {count:,}.")
        if max(map(sum, lengths)) > (limit := self._settings.max_characters):
            raise Refusal(422, f"A text may have {limit:,} characters. Split the longer ones.")
        return await self._batcher.run((kind, len(rows[0])), function, rows, passes)

    def describe(self) -> dict[str, Any]:
        about = self.predictor.about
        return {
            "name": self.name,
            "routes": self.routes,
            "inputs": [*self.predictor.served["serving_default"].ranks],
            "max_seq_length": about.get("max_seq_length"),
            "prompts": [*self.predictor.prompts],
        }


def _cells(rows: Sequence[Row]) -> list[Any]:
    return [cell for row in rows for cell in row]


class Models(dict[str, Model]):
    def __init__(
        self,
        predictors: Mapping[str, Predictor[Any]],
        settings: Settings,
        registry: prometheus_client.CollectorRegistry,
    ) -> None:
        sizes = prometheus_client.Histogram(
            "bertkit_batch_size",
            "Texts in a batch.",
            ["model"],
            registry=registry,
            buckets=BATCH_BUCKETS,
        )
        model = functools.partial(Model, settings=settings)
        super().__init__({n: model(n, p, sizes=sizes.labels(n)) for n, p in predictors.items()})

    def choose(self, name: str | None, route: str = "/run") -> Model:
        """A name is only ever looked up among the served models."""
        suited = [model.name for model in self.values() if route in model.routes]
        if name in suited or (name is None and len(suited) == 1):
            return self[name or suited[0]]
        if not suited:
            raise Refusal(422, f"No model here serves {route}. /info lists their routes.")
        status = 422 if name is None or name in self else 404
        raise Refusal(status, f"Set `model` to one that serves this route: {', '.join(suited)}.")
