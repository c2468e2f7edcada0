"""Compares pre-trained models as starting points for --recipe=auto, on one benchmark sample.

    python benchmarks/starts.py "SST-2, 50" sentence-transformers/all-mpnet-base-v2 MODEL…

The first argument is a prefix of a sample's name in samples.py. The data is under $BERTKIT_DATA.
"""

import os
import sys
import tempfile
from pathlib import Path

from processes import Process
from samples import SAMPLES


def main() -> None:
    every = {name: sample for section in SAMPLES.values() for name, sample in section.items()}
    names = [name for name in every if sys.argv[2:] and name.startswith(sys.argv[1])]
    if len(names) != 1:
        sys.exit(f"{__doc__}\nThe samples are {'; '.join(every)}.")
    sample = every[names[0]]
    with tempfile.TemporaryDirectory() as work:
        paths = sample.write(Path(os.environ.get("BERTKIT_DATA", "")), 1, work)
        for model in sys.argv[2:]:
            start = f"--init_checkpoint={model}"
            scores = Process(work, "ours", "no_options", sample.script, *paths, start).finish()
            print(f"{model}: {scores[sample.score]:.3f} in {scores['whole']:.0f} s", flush=True)


if __name__ == "__main__":
    main()
