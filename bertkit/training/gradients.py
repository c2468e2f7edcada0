"""The gradients of an update, computed by each replica one micro-batch at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any

from keras import ops

from ..modeling.padding import Tensor
from ..options import DeviceOptions
from ..runtime.export import INPUTS
from .backend import backend
from .optimizer import Adam
from .trained_weights import Loss, Tensors, TrainedWeights

Total = Callable[[Tensors, Tensors], tuple[Tensor, Tensors]]  # a loss's sum, and its terms


@dataclasses.dataclass
class Gradients:
    """Its methods run on one replica, whose share of a batch is [parts, rows, ...].

    Attributes:
        parts: the number of micro-batches.
        unpack: turns a micro-batch into the model's inputs.
        is_joint: whether the loss compares examples, and so is not a sum over them.
    """

    weights: TrainedWeights
    loss: Loss
    optimizer: Adam
    options: DeviceOptions
    seed: int = 0
    parts: int = 1
    unpack: Callable[[Tensors], Tensors] = dict
    is_joint: bool = False

    def of_update(self, share: Tensors) -> tuple[Tensors, list[Tensor]]:
        """Returns the loss's terms with the token count, and the gradients, of all replicas."""
        _, replicas = backend.replica()
        needs_cache = self.is_joint and self.parts * replicas > 1
        terms, gradients = self._of_joint(share) if needs_cache else self._of_sum(share)
        terms["tokens"] = ops.cast(ops.sum(share["input_mask"]), "float32")
        return backend.sum_replicas((terms, gradients)) if replicas > 1 else (terms, gradients)

    def _of_sum(self, share: Tensors) -> tuple[Tensors, list[Tensor]]:
        def of_part(index: Tensor) -> tuple[Tensors, list[Tensor]]:
            return self._differentiate(_part(share, index), index, self._total)

        return of_part(0) if self.parts == 1 else backend.sum_over(of_part, self.parts)

    def _of_joint(self, share: Tensors) -> tuple[Tensors, list[Tensor]]:
        """The gradient cache (Gao et al. 2021).

        The outputs of all micro-batches and replicas are gathered, and the loss gives each its
        gradient. Each micro-batch is then computed again, with the same dropout, to pass that back.
        """
        if self.parts == 1:  # the one forward pass need not be repeated
            outputs, _, back = backend.differentiate_by_weights(
                lambda: (self._outputs(_part(share, 0), 0), {}), self.optimizer.variables
            )
            terms, slopes = self._slopes(outputs, _part(share, 0))
            return terms, back(slopes)

        stacked = backend.stack_over(lambda i: self._outputs(_part(share, i), i), self.parts)
        terms, slopes = self._slopes(_joined(stacked), _joined(share))
        slopes = {f"slope of {n}": ops.reshape(s, stacked[n].shape) for n, s in slopes.items()}

        def of_part(index: Tensor) -> list[Tensor]:
            return self._differentiate(_part(share | slopes, index), index, _along_slopes)[1]

        return terms, backend.sum_over(of_part, self.parts)

    def _slopes(self, outputs: Tensors, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Returns this replica's share of the whole update's loss, and its outputs' gradients."""
        replica, count = backend.replica()
        facts = {name: value for name, value in batch.items() if name not in INPUTS}
        whole, facts = backend.join_replicas((outputs, facts)) if count > 1 else (outputs, facts)
        total, terms, back = backend.differentiate(lambda x: self._total(x, facts), whole)
        slopes = {
            name: ops.reshape(slope, (count, *outputs[name].shape))[replica]
            for name, slope in back(ops.ones_like(total)).items()
        }
        return {name: term / count for name, term in terms.items()}, slopes

    def _total(self, outputs: Tensors, batch: Tensors) -> tuple[Tensor, Tensors]:
        terms = self.weights.checked(self.loss)(outputs, batch)
        return sum(terms.values()) * self.optimizer.loss_scale(), terms

    def _forward(self, index: Tensor) -> Callable[[Tensors, Any], Tensors]:
        """Dropout depends on the seed, the step, and which micro-batch of which replica this is."""
        replica, _ = backend.replica()
        key = backend.key(self.seed, self.optimizer.step, replica * self.parts + index)

        def forward(batch: Tensors, real_tokens: Any) -> Tensors:
            dropout = backend.Dropout(key)
            return self.weights(batch, training=True, dropout=dropout, real_tokens=real_tokens)

        return forward

    def _outputs(self, part: Tensors, index: Tensor) -> Tensors:
        outputs = backend.call(self._forward(index), self.unpack(part), self.options)
        rows = part["input_ids"].shape[0]  # which a graph that skips padding loses track of
        return {name: ops.reshape(v, (rows, *v.shape[1:])) for name, v in outputs.items()}

    def _differentiate(self, part: Tensors, index: Tensor, total_of: Total) -> Any:
        forward = self._forward(index)

        def differentiate(batch: Tensors, real_tokens: Any) -> tuple[Tensors, list[Tensor]]:
            total, terms, back = backend.differentiate_by_weights(
                lambda: total_of(forward(batch, real_tokens), batch), self.optimizer.variables
            )
            return terms, back(ops.ones_like(total))

        return backend.call(differentiate, self.unpack(part), self.options)


def _part(share: Tensors, index: Tensor) -> Tensors:
    return {name: value[index] for name, value in share.items()}


def _joined(share: Tensors) -> Tensors:
    return {name: ops.reshape(value, (-1, *value.shape[2:])) for name, value in share.items()}


def _along_slopes(outputs: Tensors, batch: Tensors) -> tuple[Tensor, Tensors]:
    """A sum whose gradient for each output is the slope that the batch gives."""
    return sum(ops.sum(v * batch[f"slope of {name}"]) for name, v in outputs.items()), {}
