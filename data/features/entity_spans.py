"""Character spans as tags on words. The words are those that the model will tag when it is served.

text    Ann Lee's bakery        spans   0:7 PER, 12:16 ORG
words   Ann   Lee   's  bakery
tags    B-PER I-PER O   B-ORG           (the second span cuts a word, and takes all of it)
"""

import bisect
import collections
import itertools
import logging
import re
from collections.abc import Iterator, Sequence

from ..errors import DataError
from ..io.inputs import line_of
from ..readers.conll import Sentence, Tagged
from ..readers.span_exports import Span, Spanned, Text
from ..tokenization.tokenizer import as_tensor, batches
from . import entity_words
from .entity_words import Rules

log = logging.getLogger("bertkit")
SAMPLE_CHARACTERS = 2**19
Offsets = tuple[list[int], list[int]]  # the starts and the ends of a text's words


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


def tagged(data: Spanned, rules: Rules) -> Tagged:
    sentences, faults = [], collections.defaultdict[str, list[str]](list)
    for text, (starts, ends) in zip(data.texts, _offsets(data.texts, rules), strict=True):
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
                tags[first:end] = [f"B-{span.type}", *[f"I-{span.type}"] * (end - first - 1)]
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
    return Tagged(data.path, sentences, marks_documents=False)


def _offsets(texts: Sequence[Text], rules: Rules) -> Iterator[Offsets]:
    for batch in batches(text.text for text in texts) if texts else ():
        words = entity_words.split(as_tensor(batch), rules)
        starts, ends = words.starts.numpy().tolist(), words.ends.numpy().tolist()
        for first, last in itertools.pairwise(words.text_splits.numpy().tolist()):
            yield starts[first:last], ends[first:last]


def _locate(span: Span, offsets: Offsets) -> tuple[int, int, bool]:
    """Its first word, the one after its last, and whether it takes only a part of either."""
    starts, ends = offsets
    first, end = bisect.bisect_right(ends, span.start), bisect.bisect_left(starts, span.end)
    return first, end, first < end and (starts[first] < span.start or ends[end - 1] > span.end)
