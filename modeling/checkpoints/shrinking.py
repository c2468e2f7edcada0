"""Copies a checkpoint with fewer word embeddings. Any head is copied unchanged."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..config import read_fields, weight_file
from ..errors import ModelError
from . import sentence_modules, weights
from .sources import TIED, Pretrained
from .weight_files import standard_name


def require_copyable(checkpoint: Pretrained) -> None:
    if checkpoint.tf1_prefix and checkpoint.field("bertkit"):
        raise ModelError(f"{checkpoint} is a training checkpoint. Name its run's model/ folder.")


def write(checkpoint: Pretrained, ids: Sequence[int], folder: Path) -> int:
    """Writes a copy with only the tokens `ids`, in that order. Returns its parameter count."""
    fields = _config(checkpoint, ids)
    (folder / "config.json").write_text(
        json.dumps(fields, indent=2, ensure_ascii=False) + "\n", "utf-8"
    )

    whole_of = {name: whole for whole, others in TIED.items() for name in (whole, *others)}
    values, tables = {}, set()
    for name, stored in sorted(checkpoint.as_stored.items(), key=lambda item: "decoder" in item[0]):
        table = whole_of.get(standard_name(checkpoint.family.our_weight(name, ())))
        # Not a weight, or a tied copy.
        if name.endswith(("_ids", "global_step")) or table in tables:
            continue
        values[name] = stored.read()[ids] if table else stored.read()
        tables |= {table} - {None}
    weights.write(values, folder / weight_file(fields))

    for name, path in sentence_modules.files_of(checkpoint).items():
        (folder / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, folder / name)
    if novelty := checkpoint.novelty_file():
        shutil.copyfile(novelty, folder / novelty.name)
    return sum(value.size for value in values.values())


def _config(checkpoint: Pretrained, ids: Sequence[int]) -> dict[str, Any]:
    if checkpoint.tf1_prefix:
        fields = checkpoint.config().to_transformers()
    else:
        fields = {"model_type": "bert", **read_fields(checkpoint.folder / "config.json")}
    new_ids = {int(old): new for new, old in enumerate(ids)}
    for name in [name for name in fields if name.endswith("_token_id")]:
        fields[name] = new_ids.get(fields[name]) if isinstance(fields[name], int) else None
    fields.pop("tokenizer_class", None)  # tokenizer_config.json names the class
    types = dict.fromkeys(fields.keys() & {"dtype", "torch_dtype"}, "float32")
    return fields | types | {"vocab_size": len(ids)}
