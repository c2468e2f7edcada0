"""Times Transformers' BERT-base on the batches of a job that replay.py times.

    python benchmarks/gpu/peer.py jobs/mrpc-bfloat16-padded.json bfloat16 [compiled]

The weights are random, as the job's are. float32 is TensorFloat-32, as it is in TensorFlow. It says
when it is ready, and is timed once it reads a line, so that several can compile at once.
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import store
import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[1]))

from common import time_each  # noqa: E402
from peers import DEVICE, HEADS, in_their_names, make_update  # noqa: E402


def main(path: str, precision: str, compiled: str = "") -> None:
    folder, job = Path(path).parent, json.loads(Path(path).read_text("utf-8"))
    rows = {name: store.get(folder, stored) for name, stored in job["rows"].items()}
    order = store.get(folder, job["order"])
    batches = [in_their_names({n: v[chosen] for n, v in rows.items()}) for chosen in order]
    batches = [{name: value.to(DEVICE) for name, value in batch.items()} for batch in batches]

    torch.set_float32_matmul_precision("high")
    head = next(head for name, head in HEADS.items() if name in rows)
    model = head.from_config(transformers.BertConfig(), attn_implementation="sdpa").to(DEVICE)
    forward = torch.compile(model, dynamic=True) if compiled else model

    def loss_of(batch: dict[str, Any]) -> Any:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=precision == "bfloat16"):
            return forward(**batch).loss

    update = make_update(model, 2e-5, 1000, loss_of)
    start = sum(time_each(update, batches * 2))
    print("Ready.", flush=True)
    input()
    ms = [1000 * np.mean(time_each(update, batches)) for _ in range(11)][1:]
    print(
        f"{Path(path).stem} {precision} {compiled}: {np.median(ms):.1f} ms a step "
        f"({min(ms):.1f} to {max(ms):.1f}), after {start:.0f} s for the first ones. "
        f"Transformers {transformers.__version__}, PyTorch {torch.__version__}."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
