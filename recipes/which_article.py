"""Makes a corpus and a classification task from a folder of articles, one a file, in any language.

    python recipes/which_article.py articles/ work/

Every tenth article is held out. The task is to tell which of those a paragraph is from, so neither
the vocabulary nor pre-training has seen its text. It writes, in the second folder:

    corpus/      the other articles, to pre-train on
    held_out/    the held-out articles
    task/        train.csv and dev.csv, which take each one's paragraphs in turn
"""

import csv
import shutil
import sys
from pathlib import Path

SHORTEST, FEWEST = 200, 10  # characters in a paragraph, and paragraphs in an article of the task


def main(articles: Path, work: Path) -> None:
    paths = sorted(path for path in articles.glob("[!.]*") if path.is_file())
    held_out, rows = paths[4::10], list[tuple[str, str]]()
    for path in held_out:
        try:
            lines = path.read_text("utf-8-sig").splitlines()
        except UnicodeError:
            sys.exit(f"Error: {path} is not UTF-8 text. Convert it, or leave it out.")
        paragraphs = [line.strip() for line in lines if len(line) >= SHORTEST]
        if len(paragraphs) >= FEWEST:
            rows += [(paragraph, path.stem) for paragraph in paragraphs]
    if (classes := len({label for _, label in rows})) < 2:
        sys.exit(f"Error: {articles} has too few long articles. It needs some twenty, one a file.")
    folders = [work / name for name in ("corpus", "held_out", "task")]
    if used := [folder for folder in folders if folder.exists()]:
        sys.exit(f"Error: {used[0]} exists. Remove it, or choose another folder.")

    for folder in folders:
        folder.mkdir(parents=True)
    for path in paths:
        shutil.copyfile(path, folders[path in held_out] / path.name)
    for name, half in (("train.csv", rows[::2]), ("dev.csv", rows[1::2])):
        with open(folders[2] / name, "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *half])
    print(
        f"{len(paths) - len(held_out)} articles to pre-train on, and {len(held_out)} held out. "
        f"The task has {len(rows)} paragraphs from the {classes} of those that are long enough."
    )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
