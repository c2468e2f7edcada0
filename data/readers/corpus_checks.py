"""Warnings for a corpus whose first documents do not look like its --input_format."""

import itertools
import re
from collections.abc import Iterable, Iterator

from ..errors import flag
from .corpus import Document

SAMPLE_CHARACTERS = 2**20
LONG_SENTENCE = 600  # characters
JSON_OBJECT = re.compile(r'\{\s*"[^"]{1,50}"\s*:')
TABLE_HEADER = re.compile(r'(?i)(?=.{0,200}\b(text|content)\b)[\w"]{0,30}([,;\t][\w"]{1,30})+')


def peek(documents: Iterable[Document]) -> tuple[list[Document], Iterator[Document]]:
    """Returns a sample of the first documents, and an iterator that still yields all of them."""
    remaining, sample, size = iter(documents), [], 0
    for document in remaining:
        sample.append(document)
        size += sum(map(len, document))
        if size >= SAMPLE_CHARACTERS:
            break
    return sample, itertools.chain(sample, remaining)


def markup_doubts(sample: list[Document], input_format: str) -> Iterator[str]:
    """Yields warnings about JSON, tables or tags in the text. These also harm a vocabulary."""
    if not sample:
        return
    first_line = sample[0][0]
    if input_format != "jsonl" and JSON_OBJECT.match(first_line):
        yield f"The corpus looks like JSON Lines. If it is, give {flag('input_format', 'jsonl')}."
    if input_format in ("sentences", "raw") and TABLE_HEADER.fullmatch(first_line):
        yield f"The corpus starts like a table. If it is one, give {flag('input_format', 'table')}."
    if any(document[0].startswith("<doc id=") for document in sample):
        yield (
            "The corpus has WikiExtractor's <doc> tags. Run WikiExtractor with --json, and give "
            f"{flag('input_format', 'jsonl')}."
        )


def layout_doubts(
    sample: list[Document], input_format: str, next_sentence: bool = True
) -> Iterator[str]:
    """Yields warnings about sentence and document boundaries, which only pre-training uses."""
    prose_fix = (
        f"give {flag('input_format', 'raw')} (one document per file) or jsonl (one per line)"
    )
    is_prose = input_format != "sentences"
    lines = [line for document in sample for line in document]
    if next_sentence and _has_mostly_single_sentences(sample):
        problem = (
            "Most documents have one sentence, so almost no pair will be a true next sentence."
        )
        if is_prose:
            yield (
                f"{problem} Join the sentences that belong together into one document, or give "
                f"{flag('next_sentence', False)}."
            )
        else:
            yield (
                f"{problem} If a blank line follows every sentence, keep only those between "
                f"documents. If one follows every paragraph, {prose_fix}."
            )
    if _has_many_long_lines(lines):
        if is_prose:
            yield (
                "Much of the text is in very long sentences, which will be truncated. Check that "
                f"it has punctuation, and set its {flag('language')}."
            )
        else:
            yield (
                "Much of the text is in very long lines, which will be truncated. Each line should "
                f"be one sentence. For running text, {prose_fix}."
            )
    if not is_prose and _is_hard_wrapped(lines):
        yield (
            "The lines look hard-wrapped, but each line is read as a sentence. For running text, "
            f"{prose_fix}."
        )


def _has_mostly_single_sentences(sample: list[Document]) -> bool:
    return len(sample) >= 10 and sum(len(document) == 1 for document in sample) > 0.8 * len(sample)


def _has_many_long_lines(lines: list[str]) -> bool:
    long_size = sum(len(line) for line in lines if len(line) > LONG_SENTENCE)
    return long_size > 0.2 * sum(map(len, lines))


def _is_hard_wrapped(lines: list[str]) -> bool:
    full_lines = sum(55 <= len(line) <= 100 and line[-1].isalpha() for line in lines)
    return len(lines) >= 20 and full_lines > 0.45 * len(lines)
