"""Transformers' step at its best: bfloat16, torch.compile, SDPA, fused AdamW, dynamic padding."""

import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

sys.path.insert(0, str(Path(__file__).parents[1]))

from peers import DEVICE, HEADS, in_their_names, make_update  # noqa: E402


def one_pass(stored: Mapping[str, np.ndarray]) -> Callable[[], object]:
    """Returns a function that trains BERT-base on all the batches."""
    steps = range(len(stored["input_ids"]))
    batches = [in_their_names({n: v[step] for n, v in stored.items()}) for step in steps]
    batches = [{name: value.to(DEVICE) for name, value in batch.items()} for batch in batches]

    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    head = next(head for name, head in HEADS.items() if name in stored)
    model = head.from_config(transformers.BertConfig(), attn_implementation="sdpa").to(DEVICE)
    forward = torch.compile(model, dynamic=True)

    def loss_of(batch: dict[str, Any]) -> Any:
        return forward(**batch).loss

    update = make_update(model, 2e-5, 10_000, loss_of)
    return lambda: [update(batch, bfloat16=True) for batch in batches][-1].item()
