"""Named entity recognition: tags each word in a window around it, and groups tags into entities."""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from . import word_parts
from .export import Export, Framed
from .functions import softmax
from .predictor import Predictor, Row, Served, checked_texts
from .vocabulary import BYTES
from .word_parts import Part
from .word_rules import Rules

OPENING, CLOSING = ("B-", "S-", "U-"), ("E-", "S-", "L-", "U-")
Word = tuple[str, list[int]]  # a word, and the offset in it of each part to tag


@dataclasses.dataclass(frozen=True)
class Entity:
    """One entity in the result of an `EntityFinder`.

    Attributes:
        text: The entity as it appears in the input, which is `text[start:end]`.
        type: The entity's type without a prefix such as B-, for example "PER".
        start: The offset of the entity's first character in the input.
        end: The offset just after the entity's last character.
        score: The mean probability of the entity's tags, from 0 to 1.
    """

    text: str
    type: str
    start: int
    end: int
    score: float


class EntityFinder(Predictor[list[Entity]]):
    """Finds named entities in raw text.

    `model(text)` returns a list of `Entity`, in the order of the text. With a list of texts, it
    returns a list of such lists. A long text is read in windows, and is never truncated. Use `tag`
    if the text is already split into words.
    """

    inputs = ("text",)

    def result_of(self, row: Row) -> list[Entity]:
        columns = (
            np.asarray(row[field.name], object)[: row["count"]].tolist()
            for field in dataclasses.fields(Entity)
        )
        return [Entity(*values) for values in zip(*columns, strict=True)]

    def tag(self, words: Sequence[str] | Sequence[Sequence[str]]) -> Any:
        """Predicts a tag for each word of a sentence that is already split into words.

        Args:
            words: One sentence as a list of words, or a list of such sentences.

        Returns:
            A list with a tag such as "B-PER" or "O" for each word, or one such list per sentence.
        """
        # The signature treats "" as padding. A space is tagged like an empty word in training.
        words = _without_empty_words(checked_texts(words, "words"))
        return self._run("words", lambda row: [*filter(None, row["tags"])], {"words": words})


def _without_empty_words(words: Any) -> Any:
    return [*map(_without_empty_words, words)] if isinstance(words, list) else words or " "


def logits_at(
    export: Export, texts: Sequence[tuple[list[int], list[int]]], shift: int = 0
) -> Iterator[list[np.ndarray]]:
    """Yields the logits at chosen positions of each text, which is a pair (ids, positions).

    The logits for a position are read `shift` tokens before it.
    """
    examples = [[*_windows(export, *text)] for text in texts]
    outputs = export.run((row for windows in examples for row, _ in windows), "logits")
    for windows in examples:
        yield [
            logits
            for _, positions in windows
            for logits in next(outputs)["logits"][np.subtract(positions, shift)]
        ]


def _windows(
    export: Export, ids: list[int], positions: list[int]
) -> Iterator[tuple[Framed, list[int]]]:
    """Yields input rows, and the positions to read in each.

    A text that does not fit in one row is cut into chunks of half a row, and each chunk is
    surrounded by its context.
    """
    room = export.length - 2
    size = room if len(ids) <= room else (room + 1) // 2
    for number, in_chunk in itertools.groupby(positions, lambda position: position // size):
        first, last = number * size, min((number + 1) * size, len(ids))
        start = max(min((first + last - room + 1) // 2, len(ids) - room), 0)
        row = export.frame(ids[start : start + room])
        yield row, [position - start + 1 for position in in_chunk]


def served(export: Export) -> dict[str, Served]:
    tagger = _Tagger(export)
    return {
        "serving_default": Served({"text": 1}, tagger.find_entities),
        "words": Served({"words": 2}, tagger.tag_words),
    }


class _Tagger:
    """The two signatures of an exported token classifier."""

    def __init__(self, export: Export) -> None:
        self.export, self.labels = export, export.about["head"]["labels"]
        self.split = word_parts.splitter(Rules(**export.about.get("word_rules", {})))
        self.splits_paragraphs = word_parts.splits_paragraphs(export.about)
        self.word_prefix = " " if export.vocabulary.kind == BYTES else ""

    def tag_words(self, words: Sequence[Sequence[str]]) -> Iterator[Row]:
        sentences = [[(word, [0]) for word in sentence] for sentence in words]
        return ({"tags": tags, "scores": scores} for tags, scores in self._tag(sentences))

    def find_entities(self, text: Sequence[str]) -> Iterator[Row]:
        split_texts = [*map(self._sentences, text)]
        results = self._tag([sentence for _, sentences in split_texts for sentence in sentences])
        for source, (parts, sentences) in zip(text, split_texts, strict=True):
            tags, scores = zip(*itertools.islice(results, len(sentences)), strict=True)
            all_scores = np.concatenate(scores)
            entities = [*_entities(source, parts, [*itertools.chain(*tags)], all_scores)]
            yield {
                "text": [entity.text for entity in entities],
                "type": [entity.type for entity in entities],
                "start": [entity.start for entity in entities],
                "end": [entity.end for entity in entities],
                "score": np.array([entity.score for entity in entities], all_scores.dtype),
                "count": len(entities),
                "scores": all_scores,  # lets the predictor detect a NaN when there is no entity
            }

    def _sentences(self, text: str) -> tuple[list[Part], list[list[Word]]]:
        """Returns the parts of the text's words, and the runs of words that are read together."""
        words, parts = self.split(text)
        sentences: list[list[Word]] = [[]]
        for part in parts:
            start, end = words[part.word]
            if self.splits_paragraphs and part.starts_paragraph and sentences[-1]:
                sentences.append([])
            if part.start == start:
                sentences[-1].append((text[start:end], []))
            _, offsets = sentences[-1][-1]
            offsets.append(part.start - start)
        return parts, sentences

    def _tag(self, sentences: Sequence[Sequence[Word]]) -> Iterator[tuple[list[str], np.ndarray]]:
        """Yields the tags of each sentence's parts, and their probabilities."""
        for logits in logits_at(self.export, [*map(self._encode, sentences)]):
            probabilities = softmax(np.reshape(logits, (-1, len(self.labels))))
            by_span = self.export.about.get("tags_by_span")
            ids = tags_by_span(probabilities) if by_span else probabilities.argmax(1)
            yield [self.labels[index] for index in ids], probabilities[np.arange(len(ids)), ids]

    def _encode(self, sentence: Sequence[Word]) -> tuple[list[int], list[int]]:
        """Returns the ids, and the position of each part's first token.

        A word that the tokenizer drops entirely becomes [UNK].
        """
        tokenize, prefix = self.export.tokenize, self.word_prefix
        unknown = [(self.export.vocabulary.special["unk"], 0, 0)]
        ids: list[int] = []
        positions = []
        for word, offsets in sentence:
            tokens = tokenize(prefix + word) or unknown
            ends = [end - len(prefix) for *_, end in tokens[:-1]]
            for offset in offsets:
                positions.append(len(ids) + (bisect.bisect(ends, offset) if offset else 0))
            ids += [token[0] for token in tokens]
        return ids, positions


def tags_by_span(probabilities: np.ndarray) -> np.ndarray:
    """Returns a sentence's label ids, for the labels O, B-a, I-a, B-b, I-b and so on.

    A model that is unsure of a name's type would break the name into entities of several types. So
    the spans are found first, whatever their types, and each gets the type that its words favour.
    """
    outside, begins, inside = probabilities[:, 0], probabilities[:, 1::2], probabilities[:, 2::2]
    prefixes = np.argmax([outside, begins.sum(1), inside.sum(1)], 0)
    continues = (prefixes == 2) & (np.append(0, prefixes)[:-1] > 0)
    types = np.add.reduceat(begins + inside, np.flatnonzero(~continues)).argmax(1)
    return np.where(prefixes > 0, 1 + 2 * types[np.cumsum(~continues) - 1] + continues, 0)


def _type(tag: str) -> str:
    return "" if tag == "O" else re.sub("^[BIESLUM]-", "", tag)


def _attached(parts: Sequence[Part], tags: Sequence[str]) -> list[bool]:
    """Returns whether each part stays with the previous part, so that its own tag is ignored."""
    attached = [False] * len(parts)
    word_has_entity = False
    for index, part in enumerate(parts):
        if index == 0 or parts[index - 1].word != part.word:
            word_has_entity = False
        if part.is_mark:
            continue
        if word_has_entity:
            attached[index] = _continues_entity(parts, tags, index)
            if parts[index - 1].is_mark:
                attached[index - 1] = attached[index]
        word_has_entity |= tags[index] != "O"
    return attached


def _continues_entity(parts: Sequence[Part], tags: Sequence[str], index: int) -> bool:
    """Whether a part belongs to an entity that began earlier in the same word."""
    previous, opens = tags[index - 1], tags[index].startswith(OPENING)
    if parts[index - 1].is_connector:
        is_divisible = word_parts.DIVISIBLE.match(_type(tags[index - 2]))
        return not (opens and previous == "O" and is_divisible)
    return not opens and previous != "O" and _type(previous) == _type(tags[index])


def _entities(
    text: str, parts: Sequence[Part], tags: Sequence[str], scores: np.ndarray
) -> Iterator[Entity]:
    """Groups tags of any scheme as conlleval does. An I- tag that continues no entity opens one."""
    attached = _attached(parts, tags)
    unattached = [index for index in range(len(parts)) if not attached[index]]
    members: list[int] = []  # the parts whose tags form the current entity
    previous = "O"
    for index in [*unattached, len(parts)]:  # a final "O" closes the last entity
        tag = "O" if index == len(parts) or parts[index].is_mark else tags[index]
        if members and (_is_boundary(previous, tag) or parts[index].starts_paragraph):
            start, end = parts[members[0]].start, parts[index - 1].end
            if not re.fullmatch(word_parts.PUNCTUATION, text[start:end]):
                yield Entity(text[start:end], _type(previous), start, end, scores[members].mean())
            members = []
        if _type(tag):
            members.append(index)
        previous = tag


def _is_boundary(previous: str, tag: str) -> bool:
    return _type(tag) != _type(previous) or tag.startswith(OPENING) or previous.startswith(CLOSING)
