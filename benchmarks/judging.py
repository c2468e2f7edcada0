"""Measures the audit, abstaining and explanations on real data, for docs/evaluating.md.

python benchmarks/judging.py classes entities abstaining explaining
"""

import os
import random
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import samples

import bertkit

ROOT = Path(os.environ.get("BERTKIT_DATA", "."))
draw = random.Random(1)


def _splits(train: str, dev: str, read: Any, _: str, size: int) -> tuple[list[Any], list[Any]]:
    return draw.sample(read(ROOT / train), size), read(ROOT / dev)


def classes() -> str:
    rows, _ = _splits(*samples.BANKING, 3000)
    labels, flipped = sorted({row["label"] for row in rows}), draw.sample(range(3000), 150)
    for row in flipped:
        rows[row]["label"] = draw.choice([x for x in labels if x != rows[row]["label"]])
    caught = {suspect.row for suspect in bertkit.audit(rows)[:150]} & {*flipped}
    return f"{len(caught)} of 150 flipped labels are among the first 150 suspects"


def entities() -> str:
    blocks, _ = _splits(*samples.CONLL, 1000)
    rows, changed, types = [], set(), ["LOC", "MISC", "ORG", "PER"]
    for number, block in enumerate(blocks):
        words, *_, old = zip(*map(str.split, block.splitlines()), strict=True)
        tags, kind = list[str](), ""
        for before, tag in zip(["O", *old], old, strict=False):
            is_first = tag[0] == "B" or tag[2:] != before[2:]
            if tag != "O" and is_first:
                kind = tag[2:]
                if draw.random() < 0.05:
                    kind = draw.choice([other for other in types if other != kind])
                    changed.add((number, kind, words[len(tags)]))
            tags.append(tag if tag == "O" else f"{'B' if is_first else 'I'}-{kind}")
        rows.append({"tokens": words, "ner_tags": tags})
    first = bertkit.audit(rows)[: len(changed)]
    caught = [
        c for c in changed if any((s.row, s.label) == c[:2] and f"[{c[2]}" in s.text for s in first)
    ]
    return f"{len(caught)} of {len(changed)} retyped entities are among as many suspects"


def abstaining() -> str:
    rows, test = _splits(*samples.BANKING, 3000)
    unknown = draw.sample(sorted({row["label"] for row in rows}), 15)
    train = [row for row in rows if row["label"] not in unknown]
    answers = bertkit.train("classifier", train, min_precision=0.95).model(
        [r["text"] for r in test]
    )
    is_sure = np.array([answer.is_sure for answer in answers])
    is_right = np.array([a.label == row["label"] for a, row in zip(answers, test, strict=True)])
    is_known = np.array([row["label"] not in unknown for row in test])
    return (
        f"of the known classes, {is_sure[is_known].mean():.3f} are answered, and "
        f"{is_right[is_sure & is_known].mean():.3f} of those rightly; "
        f"{1 - is_sure[~is_known].mean():.3f} of the unknown are not sure"
    )


def explaining() -> str:
    rows, dev = _splits(*samples.SST, 200)
    model: Any = bertkit.train("classifier", rows).model
    falls = []
    for text in (row["text"] for row in dev[:200]):
        words = model.explain(text)
        both = (
            sorted(words, key=lambda word: -word.weight)[:3],
            draw.sample(words, min(3, len(words))),
        )
        whole, *rests = model(
            [text, *(" ".join(w.text for w in words if w not in gone) for gone in both)]
        )
        falls.append([whole.probability - rest.probabilities[whole.label] for rest in rests])
    weightiest, drawn = np.mean(falls, 0)
    return (
        f"the probability falls by {weightiest:.3f} without the weightiest three words, and by "
        f"{drawn:.3f} without any three"
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        draw.seed(1)
        began = time.perf_counter()
        print(f"{name}: {globals()[name]()}, in {time.perf_counter() - began:.0f} s.", flush=True)
