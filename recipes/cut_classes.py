"""Makes a small or a lopsided training set of BANKING77's.

    python recipes/cut_classes.py train.csv cut.csv 5 150

The classes, in a random order, keep from the least to the most rows, in equal ratios.
"""

import collections
import csv
import random
import sys


def cut(source: str, target: str, least: int, most: int) -> int:
    with open(source, encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    by_class, rng = collections.defaultdict(list), random.Random(0)
    for row in rng.sample(rows, len(rows)):
        by_class[row[-1]].append(row)
    names = rng.sample(sorted(by_class), len(by_class))
    sizes = (round(least * (most / least) ** (i / (len(names) - 1))) for i in range(len(names)))
    kept = [row for name, size in zip(names, sizes, strict=True) for row in by_class[name][:size]]
    with open(target, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *kept])
    return len(kept)


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    print(f"Wrote {cut(sys.argv[1], sys.argv[2], *map(int, sys.argv[3:])):,} rows.")
