"""Explains a prediction by measuring how it changes when each word is left out."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import regex

from . import notebook
from .errors import UsageError
from .predictor import log

MAX_WORDS = 1000  # the model runs once for each word
TRUNCATED = (
    "1 text was cut to fit the model's max_seq_length. The words that were cut off have no "
    "weight, even if they are important. Explain a shorter part of the text."
)
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}"  # scripts written without spaces
WORD = regex.compile(rf"[\w--[{UNSPACED}]]+(?:['’]\w+)?|(?=\S)\X", regex.V1)


@dataclasses.dataclass(frozen=True)
class Word:
    """One word of an `Explanation`.

    Attributes:
        text: The word. A punctuation mark is a word, and so is each character of a script that is
            written without spaces.
        start: The offset of the word's first character in the text.
        end: The offset just after the word's last character.
        weight: How far the label's log-odds fall when the word is left out, or how far the score
            falls for a regression model. A positive weight supports the label.
    """

    text: str
    start: int
    end: int
    weight: float


class Explanation(list[Word]):
    """The result of `TextClassifier.explain`: a list of `Word`, in the order of the text.

    A notebook displays it as the text, with each word shaded by its weight.

    Attributes:
        text: The text that was explained.
        label: The class that the weights refer to. It is None if the model predicts a score.
        truncated: Whether the text was cut to fit `max_seq_length`. It is None for a SavedModel
            that does not report truncation.
    """

    text: str
    label: str | None
    truncated: bool | None

    def _parts(self) -> Iterator[tuple[str, float]]:
        """Yields the words and the gaps between them, with weights scaled to [-1, 1]."""
        largest = max((abs(word.weight) for word in self), default=0) or 1
        end = 0
        for word in self:
            yield self.text[end : word.start], 0
            yield word.text, word.weight / largest
            end = word.end

    def _repr_html_(self) -> str:
        outcome = "a higher score" if self.label is None else repr(self.label)
        legend = f"Blue words support {outcome}, and orange words count against it."
        if self.truncated:
            legend += f" {TRUNCATED}"
        return notebook.shaded(self._parts()) + notebook.paragraph(legend)


def explain(
    predict: Callable[[list[str]], Sequence[Any]], text: str, label: str | None
) -> Explanation:
    if not isinstance(text, str):
        raise UsageError("explain takes one text, as a string.")
    spans = [match.span() for match in itertools.islice(WORD.finditer(text), MAX_WORDS + 1)]
    if len(spans) > MAX_WORDS:
        raise UsageError(
            f"A text to explain may have {MAX_WORDS:,} words at most. Pass a part of it."
        )
    whole, *reduced = predict([text, *(_without(text, *span) for span in spans)])
    if label is None:
        label = getattr(whole, "label", None)
    elif label not in getattr(whole, "probabilities", {}):
        raise UsageError(f"This model has no label {label!r:.40}.")

    baseline = _evidence(whole, label)
    explanation = Explanation(
        Word(text[start:end], start, end, baseline - _evidence(result, label))
        for (start, end), result in zip(spans, reduced, strict=True)
    )
    explanation.text, explanation.label, explanation.truncated = text, label, whole.truncated
    if explanation.truncated:
        log.warning(TRUNCATED)
    return explanation


def _without(text: str, start: int, end: int) -> str:
    """Removes a word without joining its neighbours, and without leaving a double space.

    A byte-level vocabulary would read the second space as a token.
    """
    before, after = text[:start], text[end:]
    if not after[:1].isalnum():
        return (before.rstrip(" ") + after).strip(" ")
    is_between_words = before[-1:].isalnum() and not text[start].isalnum()
    return f"{before} {after}" if is_between_words else before + after


def _evidence(result: Any, label: str | None) -> float:
    """Returns the score, or the label's log-odds, because a probability near 1 barely changes."""
    if label is None:
        return float(result.score)
    probability = result.probabilities[label]
    if hasattr(result, "labels"):  # multi-label: the probabilities are independent
        return float(np.log(max(probability, 1e-30) / max(1 - probability, 1e-7)))
    others = sum(value for name, value in result.probabilities.items() if name != label)
    return float(np.log(max(probability, 1e-30) / max(others, 1e-30)))
