"""Signs, in the start of a corpus, that it is not in the format that it is being read as."""

import itertools
import re
from collections.abc import Iterable, Iterator

from ..errors import flag
from .corpus import Document

SAMPLE_CHARACTERS = 2**20
LONG_SENTENCE = 600  # characters
TABLE_HEADER = re.compile(r'(?i)(?=.{0,200}\b(text|content)\b)[\w"]{0,30}([,;\t][\w"]{1,30})+')


def peek(documents: Iterable[Document]) -> tuple[list[Document], Iterator[Document]]:
    """The first documents, and all of them still to read."""
    rest, first, size = iter(documents), [], 0
    for document in rest:
        first.append(document)
        if (size := size + sum(map(len, document))) >= SAMPLE_CHARACTERS:
            break
    return first, itertools.chain(first, rest)


def markup_doubts(sample: list[Document], input_format: str) -> Iterator[str]:
    """These matter to a vocabulary too."""
    starts = [document[0] for document in sample]
    if input_format != "jsonl" and any(re.match(r'\{\s*"[^"]{1,50}"\s*:', s) for s in starts[:1]):
        yield f"The corpus looks like JSON Lines. If it is, give {flag('input_format', 'jsonl')}."
    if input_format in ("sentences", "raw") and any(map(TABLE_HEADER.fullmatch, starts[:1])):
        yield f"The corpus starts like a table. If it is one, give {flag('input_format', 'table')}."
    if any(start.startswith("<doc id=") for start in starts):
        yield (
            "The corpus has WikiExtractor's <doc> tags. Run that with --json, and give "
            f"{flag('input_format', 'jsonl')}."
        )


def layout_doubts(
    sample: list[Document], input_format: str, next_sentence: bool = True
) -> Iterator[str]:
    """These matter only to the records, whose spans are whole sentences of one document."""
    as_prose = (
        f"give {flag('input_format', 'raw')} (a document a file) or jsonl (a document a line)"
    )
    lines = [line for document in sample for line in document]
    singles = sum(len(document) == 1 for document in sample)
    if next_sentence and len(sample) >= 10 and singles > 0.8 * len(sample):
        yield (
            "Most documents have one sentence, so hardly any B will follow its A. "
            + (
                "If a blank line follows every sentence, keep only those between documents. If it "
                f"follows every paragraph, {as_prose}."
                if input_format == "sentences"
                else (
                    "Join the sentences that belong together into one document, or give "
                    f"{flag('next_sentence', False)}."
                )
            )
        )
    if sum(len(line) for line in lines if len(line) > LONG_SENTENCE) > 0.2 * sum(map(len, lines)):
        yield (
            "Much of the text is in very long lines, which will be cut. Each line should "
            f"be a sentence. For running text, {as_prose}."
            if input_format == "sentences"
            else (
                "Much of the text is in very long sentences, which will be cut. Check that it has "
                f"punctuation, and give its {flag('language')}."
            )
        )
    full_width = sum(55 <= len(line) <= 100 and line[-1].isalpha() for line in lines)
    if input_format == "sentences" and len(lines) >= 20 and full_width > 0.45 * len(lines):
        yield (
            "The lines look hard-wrapped, but each is being taken for a sentence. For running "
            f"text, {as_prose}."
        )
