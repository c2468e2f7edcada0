"""Skipping padding: the encoder works on one [tokens, hidden] matrix of real tokens.

    input_mask   1 1 0 0      indices  0 1 3 4 5      rows   0 1 1
                 1 1 1 0                                     2 3 4

Only attention needs to know which tokens share a row, so only attention spreads the matrix back.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from .derivatives import written_out

Tensor = Any  # of whichever backend Keras runs on
STATIC_SIZES = 8  # the `sizes` of a compiled training step, which then has at most 32 shapes


class RealTokens(NamedTuple):
    """Two gathers, each the other's inverse. Their shapes carry the sizes that vary by batch."""

    indices: Tensor  # [tokens]: each token's place in the flattened [batch, longest] grid
    rows: Tensor  # [batch, longest]: each place's row in the matrix; padding repeats a real one


def find_real_tokens(input_mask: Tensor, sizes: int | None = None, multiple: int = 1) -> RealTokens:
    """Locates the non-padding tokens.

    The output shapes depend on the mask's values, so call it outside XLA.

    XLA compiles again for every shape. To limit recompilation, pass `sizes`. The token count is
    then rounded up to one of `sizes` possible values, and the longest row's length to one of half
    as many values. oneDNN also prepares a matmul for each shape, but quickly, so rounding the
    tokens up to a small `multiple` is enough.
    """
    length = ops.shape(input_mask)[-1]
    positions = ops.arange(length, dtype="int32")
    # Position 0 always counts, so that even a row of nothing but padding has a token of its own.
    real = ops.logical_or(ops.reshape(input_mask, (-1, length)) != 0, positions == 0)
    real = ops.cast(real, "int32")
    longest = ops.max(real * positions, initial=0) + 1
    if sizes:
        longest = ops.minimum(_round_up(longest, length, max(sizes // 2, 1)), length)
    flat = ops.reshape(real[:, :longest], (-1,))
    indices = ops.nonzero(flat)[0]
    if sizes or multiple > 1:
        count, most = ops.sum(flat), ops.size(real)
        filler = -count % multiple
        if sizes:
            filler = ops.minimum(_round_up(count, most, sizes), most) - count
        # The filler repeats the first token. Nothing reads it, so it gets no gradient.
        indices = ops.pad(indices, [[0, filler]])
    return RealTokens(indices, ops.reshape(ops.cumsum(flat) - 1, (-1, longest)))


def real_tokens_of_parts(input_mask: np.ndarray, sizes: int) -> RealTokens | None:
    """Finds the real tokens of several batches on the host, and gives them all the same shapes.

    The first axis of the mask, and of both results, is the batch. None if nothing can be skipped.
    """
    parts, length = len(input_mask), input_mask.shape[-1]
    real = (input_mask.reshape(parts, -1, length) != 0) | (np.arange(length) == 0)
    longest = min(_round_up(np.flatnonzero(real.any((0, 1)))[-1] + 1, length, sizes // 2), length)
    flat = real[:, :, :longest].reshape(parts, -1)
    count = _round_up(flat.sum(1).max(), real[0].size, sizes)
    if count >= real[0].size:
        return None
    indices = np.argsort(~flat, 1, kind="stable")[:, :count]  # the filler is padding
    rows = (flat.cumsum(1) - 1).reshape(parts, -1, longest)
    return RealTokens(indices.astype(np.int32), rows.astype(np.int32))


class SharedLines(NamedTuple):
    """RealTokens, and a smaller grid for attention, in which short rows share a line.

    a a a a a a a .          a a a a a a a .
    b b . . . . . .     →    c c c . b b d .
    c c c . . . . .
    d . . . . . . .
    """

    indices: Tensor
    rows: Tensor
    lines: RealTokens  # the same two gathers, for that grid
    owners: Tensor  # [lines, width]: the row that each place belongs to, or -1


def share_lines(input_mask: Tensor, multiple: int = 1) -> SharedLines:
    """Like `find_real_tokens` without `sizes`, but faster for rows whose lengths differ widely.

    A row takes a whole line, or a half, quarter or eighth of one. The larger shares are placed
    first, so that no row crosses the end of a line.
    """
    indices, rows = find_real_tokens(input_mask)
    longest = ops.shape(rows)[1]
    row, position = ops.cast(indices, "int32") // longest, ops.cast(indices, "int32") % longest
    lengths = ops.segment_max(position, row, ops.shape(rows)[0]) + 1  # [batch]
    width = longest + -longest % 8
    shares = width // ops.take([0, 1, 2, 2, 4, 4, 4, 4, 8], ops.minimum(width // lengths, 8))
    order = ops.argsort(-shares)
    starts = ops.take(ops.cumsum(ops.take(shares, order)), ops.argsort(order)) - shares
    places = ops.take(starts, row) + position  # [tokens]

    # There is always an empty place and a filler token. The two gathers map them to each other.
    count = ops.size(places)
    size = ops.maximum(ops.sum(shares), count + 1)

    def in_grid(values: Tensor) -> Tensor:
        return ops.reshape(
            ops.scatter(places[:, None], values, (size + -size % width,)), (-1, width)
        )

    owners, filler = in_grid(row + 1) - 1, [[0, multiple - count % multiple]]
    empty = ops.cast(ops.argmin(ops.reshape(owners, (-1,))), "int32")
    tokens = in_grid(ops.arange(count, dtype="int32") - count) + count
    lines = RealTokens(ops.pad(places - empty, filler) + empty, tokens)
    return SharedLines(ops.pad(indices, filler), rows, lines, owners)


def _round_up(size: Tensor, limit: Tensor, steps: int) -> Tensor:
    """Rounds up to a multiple of `limit / steps`. The last multiple may exceed `limit`."""
    step = -(-limit // steps)
    return -(-size // step) * step


class Layout:
    """Moves values between a [batch, length, ...] grid and a [tokens, ...] matrix.

    Without `real_tokens` every position is a token, and both moves are reshapes. The length may
    be known only as the graph runs, and is never more than `at_most`.
    """

    def __init__(
        self,
        grid: Tensor,
        real_tokens: RealTokens | SharedLines | None = None,
        at_most: int = 2**31,
    ) -> None:
        self.real_tokens, self.at_most = real_tokens, at_most
        self.batch, self.length = ops.shape(grid if real_tokens is None else real_tokens.rows)[:2]
        self._head_gathers: dict[int, RealTokens] = {}

    def gathers(self) -> RealTokens:
        """Returns the two gathers that `pack` and `spread` are equivalent to."""
        if self.real_tokens is not None:
            return RealTokens(*self.real_tokens[:2])
        indices = ops.arange(self.batch * self.length, dtype="int32")
        return RealTokens(indices, ops.reshape(indices, (self.batch, self.length)))

    def crop(self, grid: Tensor) -> Tensor:
        """Drops the columns that are padding in every row."""
        return grid[:, : self.length]

    def pack(self, grid: Tensor) -> Tensor:
        flat = ops.reshape(grid, (-1, *grid.shape[2:]))
        return (
            flat if self.real_tokens is None else ops.take(flat, self.real_tokens.indices, axis=0)
        )

    def spread(self, tokens: Tensor) -> Tensor:
        if self.real_tokens is None:
            return ops.reshape(tokens, (self.batch, self.length, tokens.shape[-1]))
        return ops.take(tokens, self.real_tokens.rows, axis=0)

    def spread_heads(self, tokens: Tensor, heads: int) -> Tensor:
        """[tokens, hidden] → [batch, heads, length, width]. One gather also does the transpose."""
        width = tokens.shape[-1] // heads
        if self.real_tokens is None:
            return ops.swapaxes(ops.reshape(tokens, (self.batch, self.length, heads, width)), 1, 2)
        return _spread_heads(tokens, self.head_gathers(heads), width)

    def pack_heads(self, grid: Tensor, heads: int, width: int) -> Tensor:
        """The inverse of `spread_heads`."""
        if self.real_tokens is None:
            return ops.reshape(ops.swapaxes(grid, 1, 2), (-1, heads * width))
        return _pack_heads(grid, self.head_gathers(heads), width)

    def head_gathers(self, heads: int) -> RealTokens:
        """Returns `indices` [tokens, heads] and `rows` [batch, heads, length], for all layers."""
        if heads not in self._head_gathers:
            (indices, rows), head = self.gathers(), ops.arange(heads, dtype="int32")
            lines = indices[:, None] // self.length * heads + head
            self._head_gathers[heads] = RealTokens(
                lines * self.length + indices[:, None] % self.length,
                rows[:, None] * heads + head[:, None],
            )
        return self._head_gathers[heads]

    def select(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """The tokens at [batch, chosen] positions, as a [batch × chosen, hidden] matrix."""
        row_starts = ops.arange(self.batch, dtype="int32")[:, None] * self.length
        places = ops.reshape(row_starts + ops.cast(positions, "int32"), (-1,))
        if self.real_tokens is not None:
            places = ops.take(ops.reshape(self.real_tokens.rows, (-1,)), places, axis=0)
        return ops.take(tokens, places, axis=0)


class LinesLayout(Layout):
    """The layout of `SharedLines.lines`.

    Empty places and filler tokens get no gradient, so the gradient of each gather is the other
    gather. That is faster than the scatter-add that autodiff would use.
    """

    def spread_heads(self, tokens: Tensor, heads: int) -> Tensor:
        gathers, width = self.head_gathers(heads), tokens.shape[-1] // heads
        return _with_inverse(_spread_heads, _pack_heads, tokens, gathers, width)

    def pack_heads(self, grid: Tensor, heads: int, width: int) -> Tensor:
        return _with_inverse(_pack_heads, _spread_heads, grid, self.head_gathers(heads), width)


def _spread_heads(tokens: Tensor, gathers: RealTokens, width: int) -> Tensor:
    return ops.take(ops.reshape(tokens, (-1, width)), gathers.rows, axis=0)


def _pack_heads(grid: Tensor, gathers: RealTokens, width: int) -> Tensor:
    chosen = ops.take(ops.reshape(grid, (-1, width)), gathers.indices, axis=0)
    return ops.reshape(chosen, (-1, gathers.indices.shape[1] * width))


def _with_inverse(
    move: Callable[..., Tensor], back: Callable[..., Tensor], x: Tensor, *how: Any
) -> Tensor:
    return written_out(lambda x: (move(x, *how), lambda upstream: back(upstream, *how)))(x)
