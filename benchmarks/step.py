"""Times a script's updates, and measures the process's peak memory.

    python benchmarks/step.py run_classifier --task_name=MRPC
    python benchmarks/step.py run_classifier --task_name=MRPC --skip_padding=false

The script runs as usual, into a temporary folder, and is stopped after STEPS updates (default 6).
The first, which traces and compiles, is left out.
"""

import importlib
import os
import resource
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))


def main() -> None:
    from bertkit.cli import process

    process.import_tensorflow(to_train=True)
    from bertkit.training import steps

    script, *arguments = sys.argv[1:]
    make_update, seconds = steps.make_update, list[float]()

    def make_timed_update(*args: Any, **kwargs: Any) -> Any:
        update = make_update(*args, **kwargs)

        def timed(*arguments: Any) -> Any:
            started = time.perf_counter()
            results = {name: float(value) for name, value in update(*arguments).items()}
            seconds.append(time.perf_counter() - started)
            if len(seconds) == int(os.environ.get("STEPS", 6)):
                raise SystemExit
            return results

        return timed

    steps.make_update = make_timed_update
    with tempfile.TemporaryDirectory() as folder:
        try:
            importlib.import_module(f"bertkit.{script}").main(
                [*arguments, "--do_train", f"--output_dir={folder}"]
            )
        finally:
            if rest := seconds[1:]:
                peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
                print(
                    f"First step {seconds[0]:.1f} s. Then a median of "
                    f"{statistics.median(rest):.3f} s "
                    f"({min(rest):.3f} to {max(rest):.3f}, {len(rest)} steps). Peak memory "
                    f"{peak:.1f} GB."
                )


if __name__ == "__main__":
    main()
