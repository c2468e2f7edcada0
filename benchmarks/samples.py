"""The small training sets on which a run with no options is judged. A seed draws the rows."""

import collections
import csv
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

Rows = list[Any]
MOST_SCORED = 3080  # rows, which is all of BANKING77's test set
MOST_SENTENCES = 1000  # to score a tagger on


def table(path: Path, delimiter: str = ",") -> Rows:
    quoting: Any = csv.QUOTE_MINIMAL if delimiter == "," else csv.QUOTE_NONE
    with path.open(encoding="utf-8", newline="") as file:
        _, *rows = csv.reader(file, delimiter=delimiter, quoting=quoting)
    return [{"text": text, "label": label} for text, label in rows if text.strip()]


def _sentiments(path: Path) -> Rows:
    """SST-2's training set is mostly short phrases, and its dev set whole sentences."""
    return [row for row in table(path, "\t") if path.stem == "dev" or len(row["text"]) > 50]


def _emotions(path: Path) -> Rows:
    names = path.with_name("labels.txt").read_text("utf-8").split()
    rows = (line.split("\t") for line in path.read_text("utf-8").splitlines())
    return [{"text": r[0], "label": [names[int(n)] for n in r[1].split(",")]} for r in rows]


def _sentences(path: Path) -> Rows:
    blocks = (block.strip() for block in path.read_text("utf-8").split("\n\n"))
    return [block for block in blocks if block and not block.startswith("-DOCSTART-")]


def _labels(rows: Rows) -> set[str]:
    """Returns the classes, or the entity types, that occur in the rows."""
    if isinstance(rows[0], str):
        return {line.split()[-1][2:] for row in rows for line in row.splitlines()}
    if isinstance(rows[0]["label"], str):
        return {row["label"] for row in rows}
    return {label for row in rows for label in row["label"]}


class Sample(NamedTuple):
    train: str  # under $BERTKIT_DATA
    dev: str
    read: Callable[[Path], Rows]
    score: str
    size: int
    is_of_each_class: bool = False

    @property
    def script(self) -> str:
        return "run_ner" if self.read is _sentences else "run_classifier"

    def write(self, root: Path, seed: int, folder: str) -> list[Path]:
        """The training file and the dev file. The second is the same for every seed."""
        is_tagged = self.read is _sentences
        train, dev = (self.read(root / name) for name in (self.train, self.dev))
        groups: dict[Any, Rows] = collections.defaultdict(list)
        for row in (drawn := random.Random(seed).sample(train, len(train))):
            groups[row["label"] if self.is_of_each_class else None].append(row)
        train = [row for rows in groups.values() for row in rows[: self.size]]
        # A dev set may have no label that training lacks. So each gets a row, in another's place.
        for place, label in enumerate(sorted(_labels(drawn) - _labels(train)), 1):
            train[-place] = next(row for row in drawn if label in _labels([row]))
        most = min(len(dev), MOST_SENTENCES if is_tagged else MOST_SCORED)
        paths = [Path(folder, n + (".conll" if is_tagged else ".jsonl")) for n in ("train", "dev")]
        for path, rows in zip(paths, (train, random.Random(0).sample(dev, most)), strict=True):
            lines = (f"{row}\n\n" if is_tagged else f"{json.dumps(row)}\n" for row in rows)
            path.write_text("".join(lines), "utf-8")
        return paths


BANKING = "banking77/train.csv", "banking77/test.csv", table, "accuracy"
SST = "glue/SST-2/train.tsv", "glue/SST-2/dev.tsv", _sentiments, "accuracy"
EMOTIONS = "goemotions/train.tsv", "goemotions/test.tsv", _emotions, "macro_f1"
VIHSD = "vihsd/train.csv", "vihsd/dev.csv", table, "macro_f1"
CONLL = "conll2003/eng.train", "conll2003/eng.testa", _sentences, "f1"
PHONER = "phoner/train_syllable.conll", "phoner/dev_syllable.conll", _sentences, "f1"
CROSSNER = "crossner_ai/train.txt", "crossner_ai/test.txt", _sentences, "f1"
SAMPLES = {  # by the benchmark's section
    "few_rows": {
        "BANKING77, 8 rows per class": Sample(*BANKING, 8, is_of_each_class=True),
        "SST-2, 50 rows per class": Sample(*SST, 50, is_of_each_class=True),
    },
    "more_rows": {
        "BANKING77, 3,000 rows": Sample(*BANKING, 3000),
        "GoEmotions, 2,000 rows": Sample(*EMOTIONS, 2000),
        "ViHSD, 500 rows": Sample(*VIHSD, 500),
    },
    "entities": {
        "CoNLL-2003, 200 sentences": Sample(*CONLL, 200),
        "PhoNER, 200 sentences": Sample(*PHONER, 200),
        "CrossNER's AI domain, 100 sentences": Sample(*CROSSNER, 100),
    },
}
