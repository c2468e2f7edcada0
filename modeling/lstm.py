"""A faster BiLSTM, computed on the weights of Keras's layer.

Keras's loop also multiplies padding, and accumulates a gradient for each kernel at every position.
Here the loop has a single matmul, and all other matmuls run once, outside the loop.
"""

from typing import Any

import keras
from keras import ops

from .derivatives import written_out
from .fusing import fusable
from .padding import Layout, Tensor


@fusable
def read_both_ways(
    both: keras.layers.Bidirectional, tokens: Tensor, input_mask: Tensor, layout: Layout
) -> Tensor:
    """[tokens, width] → [batch, longest, 2 × units], with zeros for the padding."""
    is_real = ops.transpose(layout.crop(input_mask) != 0)[:, :, None]  # [longest, batch, 1]
    outputs = []
    for lstm in (both.forward_layer, both.backward_layer):
        kernel, recurrent, bias = (
            ops.cast(ops.convert_to_tensor(weight), tokens.dtype)
            for weight in (lstm.cell.kernel, lstm.cell.recurrent_kernel, lstm.cell.bias)
        )
        gates = ops.swapaxes(layout.spread(ops.matmul(tokens, kernel) + bias), 0, 1)
        outputs.append(_recurrence(is_real, lstm.go_backwards)(gates, recurrent))
    return ops.swapaxes(ops.concatenate(outputs, -1), 0, 1)


def _cell(gates: Tensor, memory: Tensor) -> tuple[Tensor, Tensor, Any]:
    """Returns the output, the next memory, and a function that backpropagates through the cell."""
    admit, keep, new, show = ops.split(gates, 4, axis=-1)
    admit, keep, new, show = ops.sigmoid(admit), ops.sigmoid(keep), ops.tanh(new), ops.sigmoid(show)
    following = keep * memory + admit * new
    squashed = ops.tanh(following)

    def back(d_output: Tensor, d_following: Tensor) -> tuple[Tensor, Tensor]:
        d_following = d_following + d_output * show * (1 - squashed * squashed)
        d_gates = [
            d_following * new * admit * (1 - admit),
            d_following * memory * keep * (1 - keep),
            d_following * admit * (1 - new * new),
            d_output * squashed * show * (1 - show),
        ]
        return ops.concatenate(d_gates, -1), d_following * keep

    return show * squashed, following, back


def _recurrence(is_real: Tensor, backwards: bool) -> Any:
    """Returns a function that runs the LSTM in one direction. Padding leaves the state unchanged.

    The function takes the inputs' contribution to the gates, [longest, batch, 4 × units], and the
    recurrent kernel, and returns the outputs.
    """

    @written_out
    def recur(inputs: Tensor, kernel: Tensor) -> tuple[Tensor, Any]:
        # A scan can only collect values shaped like its state, so the gates are part of the state.
        no_gates = ops.zeros_like(inputs[0])
        zeros = no_gates[:, : kernel.shape[0]]
        positions, start = ops.arange(ops.shape(inputs)[0], dtype="int32"), (zeros, zeros, no_gates)

        def forward(state: Any, at: Tensor) -> Any:
            (output, memory, _), real = state, is_real[at]
            gates = inputs[at] + ops.matmul(output, kernel)
            after = _cell(gates, memory)
            state = ops.where(real, after[0], output), ops.where(real, after[1], memory), gates
            return state, (output, memory, gates)

        before, memories, all_gates = ops.scan(forward, start, positions, reverse=backwards)[1]

        def back(upstream: Tensor) -> tuple[Tensor, Tensor]:
            transposed = ops.transpose(kernel)  # in the loop, it would double a matmul's time

            def backward(state: Any, at: Tensor) -> Any:
                (d_output, d_memory, _), real = state, is_real[at]
                through_cell = _cell(all_gates[at], memories[at])[2]
                d_gates, d_before = through_cell(d_output + upstream[at], d_memory)
                d_gates = ops.where(real, d_gates, no_gates)
                d_output = ops.where(real, ops.matmul(d_gates, transposed), d_output)
                state = d_output, ops.where(real, d_before, d_memory), d_gates
                return state, state

            d_gates = ops.scan(backward, start, positions, reverse=not backwards)[1][2]
            rows, d_rows = (ops.reshape(x, (-1, x.shape[-1])) for x in (before, d_gates))
            return d_gates, ops.matmul(ops.transpose(rows), d_rows)

        return _cell(all_gates, memories)[0] * ops.cast(is_real, inputs.dtype), back

    return recur
