"""Which tokens attend to which, as a bias to add to their scores."""

import copy
from typing import Any, NamedTuple, Self

from keras import ops

from .padding import Layout, LinesLayout, SharedLines, Tensor


class Places(NamedTuple):
    """The grid into which attention spreads its queries, or its keys."""

    layout: Layout
    positions: Tensor  # [batch or 1, length]
    input_mask: Tensor | None = None  # [batch, length]
    owners: Tensor | None = None  # [batch, length]: each place's row, if rows share a line

    @classmethod
    def whole(cls, layout: Layout, input_mask: Tensor, owners: Tensor | None = None) -> Self:
        return cls(layout, ops.arange(layout.length, dtype="int32")[None], input_mask, owners)

    @classmethod
    def chosen(cls, positions: Tensor) -> Self:
        return cls(Layout(positions), ops.cast(positions, "int32"))


class Visibility:
    """No query sees padding. If it is `causal`, none sees a later position either."""

    relative: Any = None  # relative-position data, for the families that use it

    def __init__(self, queries: Places, keys: Places, causal: bool) -> None:
        self.queries, self.keys, self.causal = queries, keys, causal
        self.hides_only_padding = not causal and keys.owners is None
        unseen = ops.equal(keys.input_mask, 0)[:, None, :]
        if causal:
            unseen = ops.logical_or(unseen, self.distances() > 0)
        # [batch, 1, 1 or queries, keys]. After the softmax, -10000 is a weight of exactly 0.
        self.bias = ops.cast(unseen, "float32")[:, None] * -10000.0
        if queries.owners is not None and keys.owners is not None:
            is_other = queries.owners[:, None, :, None] != keys.owners[:, None, None, :]
            self.bias = ops.where(is_other, -20000.0, self.bias)

    @classmethod
    def among(cls, layout: Layout, input_mask: Tensor, causal: bool) -> Self:
        """Returns the visibility for self-attention. Rows that share a line stay separate."""
        shared, owners = layout.real_tokens, None
        if isinstance(shared, SharedLines):
            input_mask = ops.take(layout.pack(input_mask), shared.lines.rows, axis=0)
            layout, owners = LinesLayout(input_mask, shared.lines, layout.at_most), shared.owners
        places = Places.whole(layout, input_mask, owners)
        return cls(places, places, causal)

    def distances(self) -> Tensor:
        """Returns how far each key is after each query, [batch or 1, queries, keys]."""
        return self.keys.positions[:, None, :] - self.queries.positions[:, :, None]

    def plus(self, bias: Tensor) -> Self:
        """Returns a copy with a [batch or 1, heads or 1, queries, keys] bias added."""
        changed = copy.copy(self)
        changed.bias, changed.hides_only_padding = self.bias + ops.cast(bias, "float32"), False
        return changed

    def knowing(self, relative: Any) -> Self:
        """Returns a copy that carries a family's relative-position data."""
        changed = copy.copy(self)
        changed.relative = relative
        return changed
