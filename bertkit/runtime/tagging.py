"""A tag for each word, from a window around it, and the entities that the tags make."""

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
Word = tuple[str, list[int]]  # and the offsets in it of the parts to tag


@dataclasses.dataclass(frozen=True)
class Entity:
    text: str
    type: str
    start: int
    end: int
    score: float


class EntityFinder(Predictor[list[Entity]]):
    inputs = ("text",)

    def result_of(self, row: Row) -> list[Entity]:
        columns = (
            np.asarray(row[f.name], object)[: row["count"]].tolist()
            for f in dataclasses.fields(Entity)
        )
        return [Entity(*values) for values in zip(*columns, strict=True)]

    def tag(self, words: Sequence[str] | Sequence[Sequence[str]]) -> Any:
        """The tags of one sentence that is already split into words, or of each of a list."""
        # To the signature "" is padding. A space gets a tag, as an empty word does in training.
        spaced = _spaced(checked_texts(words, "words"))
        return self._run("words", lambda row: [*filter(None, row["tags"])], {"words": spaced})


def _spaced(words: Any) -> Any:
    return [*map(_spaced, words)] if isinstance(words, list) else words or " "


def logits_at(
    export: Export, texts: Sequence[tuple[list[int], list[int]]], shift: int = 0
) -> Iterator[list[np.ndarray]]:
    """A text is its ids, and the places in them that are wanted. Each is read `shift` earlier."""
    each = [[*_windows(export, *text)] for text in texts]
    outputs = export.run((row for own in each for row, _ in own), "logits")
    for own in each:
        yield [
            logits
            for _, places in own
            for logits in next(outputs)["logits"][np.subtract(places, shift)]
        ]


def _windows(
    export: Export, ids: list[int], wanted: list[int]
) -> Iterator[tuple[Framed, list[int]]]:
    """A text that is too long for one is cut into parts, each with the text around it."""
    room = export.length - 2
    size = room if len(ids) <= room else (room + 1) // 2
    for number, places in itertools.groupby(wanted, lambda place: place // size):
        first, last = number * size, min((number + 1) * size, len(ids))
        start = max(min((first + last - room + 1) // 2, len(ids) - room), 0)
        yield export.frame(ids[start : start + room]), [place - start + 1 for place in places]


def served(export: Export) -> dict[str, Served]:
    labels, vocabulary = export.about["head"]["labels"], export.vocabulary
    split = word_parts.splitter(Rules(**export.about.get("word_rules", {})))
    splits_paragraphs = word_parts.splits_paragraphs(export.about)
    gap = " " if vocabulary.kind == BYTES else ""

    def encode(sentence: Sequence[Word]) -> tuple[list[int], list[int]]:
        """Its ids, and each part's first token. A word that the tokenizer drops is [UNK]."""
        ids: list[int] = []
        places = []
        for word, offsets in sentence:
            tokens = export.tokenize(gap + word) or [(vocabulary.special["unk"], 0, 0)]
            ends = [end - len(gap) for *_, end in tokens[:-1]]
            places += [len(ids) + (bisect.bisect(ends, at) if at else 0) for at in offsets]
            ids += [token[0] for token in tokens]
        return ids, places

    def tagged(sentences: Sequence[Sequence[Word]]) -> Iterator[tuple[list[str], np.ndarray]]:
        """Each part's tag and its probability."""
        for logits in logits_at(export, [*map(encode, sentences)]):
            probabilities = softmax(np.reshape(logits, (-1, len(labels))))
            yield [labels[index] for index in probabilities.argmax(1)], probabilities.max(1)

    def tag_words(words: Sequence[Sequence[str]]) -> Iterator[Row]:
        sentences = [[(word, [0]) for word in sentence] for sentence in words]
        return ({"tags": tags, "scores": scores} for tags, scores in tagged(sentences))

    def sentences_of(text: str) -> tuple[list[Part], list[list[Word]]]:
        """The text's parts, and the runs of its words that the model reads together."""
        words, parts = split(text)
        sentences: list[list[Word]] = [[]]
        for part in parts:
            start, end = words[part.word]
            if splits_paragraphs and part.starts_paragraph and sentences[-1]:
                sentences.append([])
            if part.start == start:
                sentences[-1].append((text[start:end], []))
            sentences[-1][-1][1].append(part.start - start)
        return parts, sentences

    def find_entities(text: Sequence[str]) -> Iterator[Row]:
        split_texts = [*map(sentences_of, text)]
        results = tagged([sentence for _, sentences in split_texts for sentence in sentences])
        for source, (parts, sentences) in zip(text, split_texts, strict=True):
            tags, scores = zip(*itertools.islice(results, len(sentences)), strict=True)
            all_scores = np.concatenate(scores)
            found = [*_entities(source, parts, [*itertools.chain(*tags)], all_scores)]
            yield {
                **{name: [getattr(e, name) for e in found] for name in ("text", "type")},
                "start": [entity.start for entity in found],
                "end": [entity.end for entity in found],
                "score": np.array([entity.score for entity in found], all_scores.dtype),
                "count": len(found),
                "scores": all_scores,  # in which a NaN shows
            }

    return {
        "serving_default": Served({"text": 1}, find_entities),
        "words": Served({"words": 2}, tag_words),
    }


def _type(tag: str) -> str:
    return "" if tag == "O" else re.sub("^[BIESLUM]-", "", tag)


def _attached(parts: Sequence[Part], tags: Sequence[str]) -> list[bool]:
    """Whether each part stays with the one before it, and so needs no tag of its own."""
    attached, has_entity = [False] * len(parts), False
    for at, part in enumerate(parts):
        if at == 0 or parts[at - 1].word != part.word:
            has_entity = False
        if has_entity and not part.is_mark:
            before, opens = tags[at - 1], tags[at].startswith(OPENING)
            if parts[at - 1].is_connector:
                is_divisible = word_parts.DIVISIBLE.match(_type(tags[at - 2]))
                attached[at] = not (opens and before == "O" and is_divisible)
            else:
                attached[at] = not opens and before != "O" and _type(before) == _type(tags[at])
            if parts[at - 1].is_mark:
                attached[at - 1] = attached[at]
        has_entity |= tags[at] != "O" and not part.is_mark
    return attached


def _entities(
    text: str, parts: Sequence[Part], tags: Sequence[str], scores: np.ndarray
) -> Iterator[Entity]:
    """As conlleval finds them, in any scheme. An I- tag with no entity to continue opens one."""
    attached = _attached(parts, tags)
    members: list[int] = []  # the parts whose tags make the entity that is open
    before = "O"
    for at in [*(at for at in range(len(parts)) if not attached[at]), len(parts)]:
        tag = "O" if at == len(parts) or parts[at].is_mark else tags[at]
        if members and (
            _type(tag) != _type(before)
            or tag.startswith(OPENING)
            or before.startswith(CLOSING)
            or parts[at].starts_paragraph
        ):
            start, end = parts[members[0]].start, parts[at - 1].end
            if not re.fullmatch(word_parts.PUNCTUATION, text[start:end]):
                yield Entity(text[start:end], _type(before), start, end, scores[members].mean())
            members = []
        if _type(tag):
            members.append(at)
        before = tag
