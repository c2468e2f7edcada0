"""Combining the logits of a long text's windows."""

from keras import ops

from ...modeling.padding import Tensor


def pool(logits: Tensor, text_of_row: Tensor, texts: Tensor, how: str) -> Tensor:
    """Pools [rows, labels] to [texts, labels]. Rows whose text is -1 are ignored.

    `texts` is any tensor that has a row for each text, and `how` is "max" or "mean".
    """
    count = ops.shape(texts)[0]
    if how == "max":
        return ops.segment_max(logits, text_of_row, count)
    rows = ops.segment_sum(ops.ones_like(logits[:, :1]), text_of_row, count)
    return ops.segment_sum(logits, text_of_row, count) / ops.maximum(rows, 1)
