"""Gathers the English documents that objectives.sh and efficiency.sh learn, beside WikiText.

    python recipes/english_corpus.py "$BERTKIT_DATA" conll2003/eng.train english.jsonl

They are Gutenberg's books, SQuAD's articles less the paragraphs that XQuAD scores, and the text of
CoNLL-2003's training set. Data sets of lone sentences are left out: they have no next sentence.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

PARAGRAPHS = 50  # of a book in one document, so that no whole book is held out


def articles(path: Path) -> list[list[str]]:
    found = json.loads(path.read_bytes())["data"]
    return [[paragraph["context"] for paragraph in article["paragraphs"]] for article in found]


def documents(data: Path, conll: Path) -> Iterator[list[str]]:
    """Each is a list of paragraphs."""
    for book in sorted(data.glob("corpus/en/gutenberg/*.txt")):
        paragraphs = book.read_text("latin-1").split("\n\n")
        yield from (
            paragraphs[at : at + PARAGRAPHS] for at in range(0, len(paragraphs), PARAGRAPHS)
        )
    # XQuAD has tidied some of its paragraphs, so they are known by their start.
    scored = {text[:40] for article in articles(data / "squad/xquad.en.json") for text in article}
    for name in ("train-v1.1.subset.json", "dev-v1.1.json"):
        for article in articles(data / "squad" / name):
            yield [text for text in article if text[:40] not in scored]
    for story in conll.read_text("utf-8").split("-DOCSTART-")[1:]:
        sentences = (block.splitlines() for block in story.split("\n\n")[1:])
        yield [" ".join(line.split()[0] for line in lines) for lines in sentences]


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    data, conll, output = map(Path, sys.argv[1:])
    lines = [json.dumps({"text": "\n\n".join(own)}) + "\n" for own in documents(data, conll)]
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text("".join(lines), "utf-8")
