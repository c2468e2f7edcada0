"""Converts character spans to tags on words, split as the served model will split them.

text    Ann Lee's bakery        spans   0:7 PER, 12:16 ORG
words   Ann   Lee   's  bakery
tags    B-PER I-PER O   B-ORG           (the second span cuts a word, and takes all of it)

With `by_parts`, a word that contains punctuation, such as sales/Ann, gets a tag for each part.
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
    """Tagged sentences whose `words` are parts of words."""

    @property
    def texts(self) -> list[str]:
        return [sentence.source[0] for sentence in self.sentences if sentence.source]


def learn_rules(data: Spanned) -> Rules:
    """Learns word-splitting rules under which few spans cut through a word.

    Words are split at a punctuation mark, or by character in a script, if that fixes more than 1%
    of the spans.
    """
    labelled = [text for text in data.texts if text.spans]
    sizes = itertools.accumulate((len(text.text) for text in labelled), initial=0)
    sample = [text for text, size in zip(labelled, sizes, strict=False) if size < SAMPLE_CHARACTERS]
    all_text = "".join(text.text for text in sample)
    least_gain = sum(len(text.spans) for text in sample) / 100

    best, best_cuts = Rules(), _count_cuts(sample, Rules())
    scripts = [name for name in entity_words.SCRIPTS if name not in ("latin", "digits")]
    for name in [*entity_words.JOINERS, *scripts]:
        characters = entity_words.SCRIPTS.get(name) or re.escape(name)
        if best_cuts <= least_gain or not re.search(f"[{characters}]", all_text):
            continue
        if name in scripts:
            rules = best._replace(by_character=(*best.by_character, name))
        else:
            rules = best._replace(joiners=best.joiners.replace(name, ""))
        cuts = _count_cuts(sample, rules)
        if best_cuts - cuts > least_gain:
            best, best_cuts = rules, cuts
    return best


def _count_cuts(texts: Sequence[Text], rules: Rules) -> int:
    """Counts the spans that start or end inside a word."""
    with_offsets = zip(texts, _offsets(texts, rules), strict=True)
    return sum(_locate(span, offsets)[2] for text, offsets in with_offsets for span in text.spans)


def has_paragraphs(data: Tagged) -> bool:
    """Returns whether any text has a blank line between two words."""
    sources = (sentence.source for sentence in data.sentences if sentence.source)
    return any(_has_blank_line(text, starts, ends) for text, starts, ends in sources)


def _has_blank_line(text: str, starts: Sequence[int], ends: Sequence[int]) -> bool:
    search = re.compile(word_parts.BLANK_LINE).search
    return any(search(text, end, start) for end, start in zip(ends, starts[1:], strict=False))


def tagged(data: Spanned, rules: Rules, *, by_parts: bool = False) -> Tagged:
    """Splits each text into words and tags them. Warns of spans that tags cannot express."""
    sentences, faults = [], collections.defaultdict[str, list[str]](list)
    for text, (starts, ends) in zip(data.texts, _offsets(data.texts, rules, by_parts), strict=True):
        tags, text_faults = _tag_words(text, (starts, ends))
        for fault, span in text_faults:
            excerpt = text.text[span.start : span.end][:40]
            faults[fault].append(f"{excerpt!r} ({line_of(data.path, text.line)})")
        words = [text.text[start:end] for start, end in zip(starts, ends, strict=True)]
        sentence = Sentence(words, tags if data.is_labelled else [], [text.line] * len(words), 0)
        sentence.source = text.text, starts, ends
        sentences.append(sentence)
    total = sum(len(text.spans) for text in data.texts)
    for fault, places in faults.items():
        log.warning(
            f"{data.path}: {len(places):,} of {total:,} spans {fault}, such as {places[0]}."
        )
    if not any(sentence.words for sentence in sentences):
        raise DataError(f"{data.path} has no text with words in it. Check the file.")
    return (TaggedParts if by_parts else Tagged)(data.path, sentences, marks_documents=False)


def _tag_words(text: Text, offsets: Offsets) -> tuple[list[str], list[tuple[str, Span]]]:
    """Returns a text's tags, and the (description, span) of each fault. Longer spans go first."""
    starts, ends = offsets
    tags, faults = ["O"] * len(starts), []
    for span in sorted(text.spans, key=lambda span: (span.start - span.end, span.start)):
        first, end, is_cut = _locate(span, offsets)
        if first >= end:
            faults.append(("hold no word, and are left out", span))
        elif {*tags[first:end]} != {"O"}:
            faults.append(("overlap a longer or an earlier one, and are left out", span))
        else:
            if is_cut:
                faults.append(("cut a word, and are widened to whole words", span))
            if _has_blank_line(text.text, starts[first:end], ends[first:end]):
                faults.append(("cross a blank line, where a predicted entity always ends", span))
            tags[first:end] = _tags(span.type, end - first)
    return tags, faults


def spans_of(data: Tagged) -> Spanned:
    """The inverse of `tagged`: returns the texts, with the spans that were kept."""
    firsts = [0, *itertools.accumulate(len(sentence.words) for sentence in data.sentences)]
    sources = [sentence.source for sentence in data.sentences if sentence.source]
    texts = [
        Text(text, [], sentence.lines[0] if sentence.lines else 0)
        for (text, *_), sentence in zip(sources, data.sentences, strict=True)
    ]
    if data.has_tags:
        for start, end, kind in entities.in_file(data):
            row = bisect.bisect(firsts, start) - 1
            _, starts, ends = sources[row]
            span = Span(starts[start - firsts[row]], ends[end - 1 - firsts[row]], kind)
            texts[row].spans.append(span)
    return Spanned(data.path, texts, data.has_tags)


def tags_of(sentence: Sentence, spans: Iterable[Span]) -> list[str]:
    """Converts spans predicted in a sentence's text to tags on its words."""
    assert sentence.source
    tags = ["O"] * len(sentence.words)
    for span in spans:
        first, end, _ = _locate(span, sentence.source[1:])
        tags[first:end] = _tags(span.type, end - first)
    return tags


def _tags(kind: str, count: int) -> list[str]:
    return [f"B-{kind}", *[f"I-{kind}"] * (count - 1)]


def _offsets(texts: Sequence[Text], rules: Rules, by_parts: bool = False) -> Iterator[Offsets]:
    if not texts:
        return
    split = entity_words.split_parts if by_parts else entity_words.split
    for batch in batches(text.text for text in texts):
        words = split(as_tensor(batch), rules)
        starts, ends = words.starts.numpy().tolist(), words.ends.numpy().tolist()
        for first, last in itertools.pairwise(words.text_splits.numpy().tolist()):
            yield starts[first:last], ends[first:last]


def _locate(span: Span, offsets: Offsets) -> tuple[int, int, bool]:
    """Returns a span's first word, the word after its last, and whether it cuts either end."""
    starts, ends = offsets
    first, end = bisect.bisect_right(ends, span.start), bisect.bisect_left(starts, span.end)
    return first, end, first < end and (starts[first] < span.start or ends[end - 1] > span.end)
