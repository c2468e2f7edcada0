"""Character spans as tags on words. The words are those that the model will tag when it is served.

text    Ann Lee's bakery        spans   0:7 PER, 12:16 ORG
words   Ann   Lee   's  bakery
tags    B-PER I-PER O   B-ORG           (the second span cuts a word, and takes all of it)

`by_parts`, a word with marks in it, such as sales/Ann, has a tag for each of its parts.
"""

import bisect
import collections
import itertools
import logging
import re
from collections.abc import Iterable, Iterator, Sequence

from ...runtime import word_parts
from ..errors import DataError
from ..io.inputs import line_of
from ..readers.conll import Sentence, Tagged
from ..readers.span_exports import Span, Spanned, Text
from ..tokenization.tokenizer import as_tensor, batches
from . import entities, entity_words
from .entity_words import Rules

log = logging.getLogger("bertkit")
SAMPLE_CHARACTERS = 2**19
Offsets = tuple[list[int], list[int]]  # the starts and the ends of a text's words


class TaggedParts(Tagged):
    """Its `words` are the parts of its texts' words."""

    @property
    def texts(self) -> list[str]:
        return [sentence.source[0] for sentence in self.sentences if sentence.source]


def learn_rules(data: Spanned) -> Rules:
    """Splits words at a mark, or in a script, if that spares over one span in a hundred a cut."""
    labelled = [text for text in data.texts if text.spans]
    sizes = itertools.accumulate((len(text.text) for text in labelled), initial=0)
    sample = [text for text, size in zip(labelled, sizes, strict=False) if size < SAMPLE_CHARACTERS]
    whole, enough = "".join(text.text for text in sample), sum(len(t.spans) for t in sample) / 100

    def cuts(rules: Rules) -> int:
        found = zip(sample, _offsets(sample, rules), strict=True)
        return sum(_locate(s, offsets)[2] for text, offsets in found for s in text.spans)

    best, least = Rules(), cuts(Rules())
    scripts = [name for name in entity_words.SCRIPTS if name not in ("latin", "digits")]
    for name in [*entity_words.JOINERS, *scripts]:
        if least > enough and re.search(
            f"[{entity_words.SCRIPTS.get(name) or re.escape(name)}]", whole
        ):
            change = (
                {"by_character": (*best.by_character, name)}
                if name in scripts
                else {"joiners": best.joiners.replace(name, "")}
            )
            if least - (count := cuts(rules := best._replace(**change))) > enough:
                best, least = rules, count
    return best


def has_paragraphs(data: Tagged) -> bool:
    """Whether any of its texts has a blank line between two words."""
    sources = (sentence.source for sentence in data.sentences if sentence.source)
    return any(_has_blank_line(text, starts, ends) for text, starts, ends in sources)


def _has_blank_line(text: str, starts: Sequence[int], ends: Sequence[int]) -> bool:
    search = re.compile(word_parts.BLANK_LINE).search
    return any(search(text, end, start) for end, start in zip(ends, starts[1:], strict=False))


def tagged(data: Spanned, rules: Rules, *, by_parts: bool = False) -> Tagged:
    sentences, faults = [], collections.defaultdict[str, list[str]](list)
    for text, (starts, ends) in zip(data.texts, _offsets(data.texts, rules, by_parts), strict=True):
        tags = ["O"] * len(starts)
        for span in sorted(text.spans, key=lambda span: (span.start - span.end, span.start)):
            first, end, is_cut = _locate(span, (starts, ends))
            where = f"{text.text[span.start : span.end][:40]!r} ({line_of(data.path, text.line)})"
            if first >= end:
                faults["hold no word, and are left out"].append(where)
            elif {*tags[first:end]} != {"O"}:
                faults["overlap a longer or an earlier one, and are left out"].append(where)
            else:
                if is_cut:
                    faults["cut a word, and are widened to whole words"].append(where)
                if _has_blank_line(text.text, starts[first:end], ends[first:end]):
                    faults["cross a blank line, where a predicted entity always ends"].append(where)
                tags[first:end] = _tags(span.type, end - first)
        words = [text.text[start:end] for start, end in zip(starts, ends, strict=True)]
        sentence = Sentence(words, tags if data.is_labelled else [], [text.line] * len(words), 0)
        sentence.source = text.text, starts, ends
        sentences.append(sentence)
    total = sum(len(text.spans) for text in data.texts)
    for fault, places in faults.items():
        if places:
            log.warning(
                f"{data.path}: {len(places):,} of {total:,} spans {fault}, such as {places[0]}."
            )
    if not any(sentence.words for sentence in sentences):
        raise DataError(f"{data.path} has no text with words in it. Check the file.")
    return (TaggedParts if by_parts else Tagged)(data.path, sentences, marks_documents=False)


def spans_of(data: Tagged) -> Spanned:
    """The texts that `tagged` was given, with the spans that it kept."""
    firsts = [0, *itertools.accumulate(len(sentence.words) for sentence in data.sentences)]
    sources = [sentence.source for sentence in data.sentences if sentence.source]
    texts = [
        Text(text, [], sentence.lines[0] if sentence.lines else 0)
        for (text, *_), sentence in zip(sources, data.sentences, strict=True)
    ]
    for start, end, kind in entities.in_file(data) if data.has_tags else ():
        row = bisect.bisect(firsts, start) - 1
        _, starts, ends = sources[row]
        texts[row].spans.append(
            Span(starts[start - firsts[row]], ends[end - 1 - firsts[row]], kind)
        )
    return Spanned(data.path, texts, data.has_tags)


def tags_of(sentence: Sentence, spans: Iterable[Span]) -> list[str]:
    """Spans that were predicted in its text, as tags on its words."""
    assert sentence.source
    tags = ["O"] * len(sentence.words)
    for span in spans:
        first, end, _ = _locate(span, sentence.source[1:])
        tags[first:end] = _tags(span.type, end - first)
    return tags


def _tags(kind: str, count: int) -> list[str]:
    return [f"B-{kind}", *[f"I-{kind}"] * (count - 1)]


def _offsets(texts: Sequence[Text], rules: Rules, by_parts: bool = False) -> Iterator[Offsets]:
    split = entity_words.split_parts if by_parts else entity_words.split
    for batch in batches(text.text for text in texts) if texts else ():
        words = split(as_tensor(batch), rules)
        starts, ends = words.starts.numpy().tolist(), words.ends.numpy().tolist()
        for first, last in itertools.pairwise(words.text_splits.numpy().tolist()):
            yield starts[first:last], ends[first:last]


def _locate(span: Span, offsets: Offsets) -> tuple[int, int, bool]:
    """Its first word, the one after its last, and whether it takes only a part of either."""
    starts, ends = offsets
    first, end = bisect.bisect_right(ends, span.start), bisect.bisect_left(starts, span.end)
    return first, end, first < end and (starts[first] < span.start or ends[end - 1] > span.end)
