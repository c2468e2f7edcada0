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

    script, *arguments = sys.argv[1:]
    backend = "jax" if "--backend=jax" in arguments else "tensorflow"
    process.import_tensorflow(to_train=True, backend=backend)
    from bertkit.training.loop import Trainer

    advance, seconds = Trainer.advance, list[float]()

    def timed(trainer: Trainer, iterator: Any, count: int) -> dict[str, float]:
        started = time.perf_counter()
        results = advance(trainer, iterator, count)
        seconds.append((time.perf_counter() - started) / count)
        if len(seconds) == int(os.environ.get("STEPS", 6)):
            raise SystemExit
        return results

    Trainer.advance = timed  # type: ignore[method-assign,assignment]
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
