"""The likeliest tokens for each [MASK] of a text. Only here is that a control token."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from .embedding import Embedder
from .errors import UsageError
from .export import Export
from .functions import softmax
from .predictor import Row, Served, log
from .tagging import logits_at

TOP_TOKENS = 5


@dataclasses.dataclass(frozen=True)
class Filling:
    """The likeliest tokens for one [MASK], the best first."""

    tokens: list[str]
    probabilities: list[float]


class MaskFiller(Embedder):
    def _run(self, signature: str, result: Callable[[Row], Any], inputs: Row) -> Any:
        counts: list[int] = []

        def counted(row: Row) -> Any:
            counts.append(row.get("count", 1))
            return result(row)

        results = super()._run(signature, counted, inputs)
        if bare := counts.count(0):
            which = f"{bare:,} of the {len(counts):,} texts have" if counts[1:] else "The text has"
            log.warning(
                f"{which} no [MASK], so there is nothing to fill. Write [MASK], in capitals, for "
                "the word to predict. For vectors, use .embed, or --embed."
            )
        return results

    def follows(self, text: str | Sequence[str], text_pair: str | Sequence[str]) -> Any:
        """The probability that the second text follows the first, or that of each pair."""
        if "next_sentence" not in self.served:
            raise UsageError(
                "This model has no next-sentence head. If it was trained with one, load its model/ "
                "folder, or export it again."
            )
        inputs = {"text": text, "text_pair": text_pair}
        return self._run("next_sentence", lambda row: row["probability"], inputs)

    def result_of(self, row: Row) -> list[Filling]:
        return [
            Filling(row["tokens"][i], row["probabilities"][i].tolist()) for i in range(row["count"])
        ]


def served(export: Export) -> dict[str, Served]:
    vocabulary, mask = export.vocabulary, export.vocabulary.special["mask"]
    # [MASK] works in every model, as the model's own token does. Each stands for a space before it.
    masks = re.compile(rf"\[MASK]|{re.escape(vocabulary.tokens[mask])}")
    # Left to right, the position before a token is the one that predicts it.
    shift = int(export.config.get("left_to_right", False))

    def with_masks(text: str) -> tuple[list[int], list[int]]:
        *parts, last = masks.split(text)
        ids, places = list[int](), list[int]()
        for part in parts:
            ids += [*export.tokenize.ids(part.rstrip(" \t\n\f\r")), mask]
            places.append(len(ids) - 1)
        return ids + export.tokenize.ids(last), places

    def best(logits: np.ndarray) -> tuple[list[str], np.ndarray]:
        probabilities = softmax(logits)[: len(vocabulary.tokens)]  # a config may have spare rows
        ids = np.argsort(-probabilities, kind="stable")[:TOP_TOKENS]
        return [*map(vocabulary.readable, ids)], probabilities[ids]

    def fill(text: Sequence[str]) -> Iterator[Row]:
        for logits in logits_at(export, [*map(with_masks, text)], shift):
            found = [*map(best, logits)]
            tokens, probabilities = [own for own, _ in found], np.array([own for _, own in found])
            yield {"tokens": tokens, "probabilities": probabilities, "count": len(found)}

    return {"serving_default": Served({"text": 1}, fill)}
