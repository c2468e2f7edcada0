"""Mask filling: predicts the tokens for each [MASK]. All other tasks read [MASK] as plain text."""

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
    """The predictions of a `MaskFiller` for one [MASK].

    Attributes:
        tokens: The five most probable tokens, with the best first.
        probabilities: The probability of each of those tokens.
    """

    tokens: list[str]
    probabilities: list[float]


class MaskFiller(Embedder):
    """Predicts masked tokens with a pre-trained model.

    `model(text)` returns a list with a `Filling` for each [MASK] in the text. With a list of texts,
    it returns a list of such lists. [MASK] works in every model, as does the model's own mask
    token. The methods `embed` and `encode` return vectors, as they do for a `SentenceEmbedder`.
    """

    def follows(self, text: str | Sequence[str], text_pair: str | Sequence[str]) -> Any:
        """Predicts whether the second text follows the first, with the next-sentence head.

        Args:
            text: The first text, or a list of texts.
            text_pair: The second text, or a list of texts.

        Returns:
            The probability that `text_pair` follows `text`, or a list with one for each pair.

        Raises:
            ValueError: If the model has no next-sentence head.
        """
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

    def _run(self, signature: str, to_result: Callable[[Row], Any], inputs: Row) -> Any:
        """Also warns about texts that have no [MASK]."""
        counts: list[int] = []

        def count_and_convert(row: Row) -> Any:
            counts.append(row.get("count", 1))
            return to_result(row)

        results = super()._run(signature, count_and_convert, inputs)
        if unmasked := counts.count(0):
            subject = "The text has"
            if len(counts) > 1:
                subject = f"{unmasked:,} of the {len(counts):,} texts have"
            log.warning(
                f"{subject} no [MASK], so there is nothing to fill. Write [MASK], in capitals, for "
                "the word to predict. For vectors, use .embed, or --embed."
            )
        return results


def served(export: Export) -> dict[str, Served]:
    vocabulary, mask = export.vocabulary, export.vocabulary.special["mask"]
    masks = re.compile(rf"\[MASK]|{re.escape(vocabulary.tokens[mask])}")
    # In a left-to-right model, a token is predicted at the position before it.
    shift = int(export.config.get("left_to_right", False))

    def encode(text: str) -> tuple[list[int], list[int]]:
        """Returns the ids, and the positions of the masks. A mask absorbs the spaces before it."""
        *parts, last = masks.split(text)
        ids, positions = list[int](), list[int]()
        for part in parts:
            ids += [*export.tokenize.ids(part.rstrip(" \t\n\f\r")), mask]
            positions.append(len(ids) - 1)
        return ids + export.tokenize.ids(last), positions

    def top_tokens(logits: np.ndarray) -> tuple[list[str], np.ndarray]:
        # The config's vocab_size may be larger than the vocabulary.
        probabilities = softmax(logits)[: len(vocabulary.tokens)]
        ids = np.argsort(-probabilities, kind="stable")[:TOP_TOKENS]
        return [*map(vocabulary.readable, ids)], probabilities[ids]

    def fill(text: Sequence[str]) -> Iterator[Row]:
        for logits in logits_at(export, [*map(encode, text)], shift):
            fillings = [*map(top_tokens, logits)]
            yield {
                "tokens": [tokens for tokens, _ in fillings],
                "probabilities": np.array([probabilities for _, probabilities in fillings]),
                "count": len(fillings),
            }

    return {"serving_default": Served({"text": 1}, fill)}
