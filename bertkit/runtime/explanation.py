"""A word's weight is what the model's answer loses when that word is left out."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import regex

from . import notebook
from .errors import UsageError
from .predictor import log

MOST_WORDS = 1000  # since the text is read once for each
CUT = (
    "1 text was cut to fit the model's max_seq_length. The words that were not read have no "
    "weight, whatever they say. Explain a shorter part of the text."
)
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}"
WORD = regex.compile(rf"[\w--[{UNSPACED}]]+(?:['’]\w+)?|(?=\S)\X", regex.V1)


@dataclasses.dataclass(frozen=True)
class Word:
    text: str
    start: int
    end: int
    weight: float  # for a label, in log-odds


class Explanation(list[Word]):
    """A text's words, in their order. `label` is None if the model gives a score.

    `truncated` is whether the text was too long to be read whole.
    """

    text: str
    label: str | None
    truncated: bool | None

    def _parts(self) -> Iterator[tuple[str, float]]:
        most, end = max((abs(word.weight) for word in self), default=0) or 1, 0
        for word in self:
            yield from [(self.text[end : word.start], 0), (word.text, word.weight / most)]
            end = word.end

    def _repr_html_(self) -> str:
        what = "a higher score" if self.label is None else repr(self.label)
        legend = f"Blue words speak for {what}, and orange ones against it."
        legend += f" {CUT}" if self.truncated else ""
        return notebook.shaded(self._parts()) + notebook.paragraph(legend)


def explain(
    predict: Callable[[list[str]], Sequence[Any]], text: str, label: str | None
) -> Explanation:
    if not isinstance(text, str):
        raise UsageError("explain takes one text.")
    spans = [
        found.span() for found, _ in zip(WORD.finditer(text), range(MOST_WORDS + 1), strict=False)
    ]
    if len(spans) > MOST_WORDS:
        raise UsageError(f"A text to explain may have {MOST_WORDS:,} words. Give a part of it.")
    results = predict([text, *(_without(text, *span) for span in spans)])
    known = getattr(results[0], "probabilities", {})
    if label is not None and label not in known:
        raise UsageError(f"This model has no label {label!r:.40}.")
    label = getattr(results[0], "label", None) if label is None else label
    whole, *others = (_evidence(result, label) for result in results)
    found = Explanation(
        Word(text[a:b], a, b, whole - other) for (a, b), other in zip(spans, others, strict=True)
    )
    found.text, found.label, found.truncated = text, label, results[0].truncated
    if found.truncated:
        log.warning(CUT)
    return found


def _without(text: str, start: int, end: int) -> str:
    """A byte-level vocabulary would read two spaces as a token. No two words are joined either."""
    before, after = text[:start], text[end:]
    if not after[:1].isalnum():
        return (before.rstrip(" ") + after).strip(" ")
    is_between_words = before[-1:].isalnum() and not text[start].isalnum()
    return f"{before} {after}" if is_between_words else before + after


def _evidence(result: Any, label: str | None) -> float:
    """Log-odds, since a probability near 1 hardly moves."""
    if label is None:
        return float(result.score)
    own = result.probabilities[label]
    if hasattr(result, "labels"):  # each of which has a probability of its own
        return float(np.log(max(own, 1e-30) / max(1 - own, 1e-7)))
    rest = sum(value for name, value in result.probabilities.items() if name != label)
    return float(np.log(max(own, 1e-30) / max(rest, 1e-30)))
