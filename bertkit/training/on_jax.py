"""The parts of a step that are particular to JAX. The replicas are the devices of a mesh.

on_tensorflow.py has the same functions, and describes them. Some have nothing to do here, since XLA
compiles the whole step. Within it, Keras's variables are in a `StatelessScope`, where reading and
assigning them only traces.

The step does not import TensorFlow. It takes its batches as arrays, from any iterator.
"""

import contextlib
import contextvars
import dataclasses
import functools
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import jax
import keras
import numpy as np
from jax import numpy as jnp
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from ..errors import UsageError, flag
from ..modeling import layers
from ..modeling.jitting import jitted
from ..modeling.padding import STATIC_SIZES, RealTokens, real_tokens_of_parts
from ..options import DeviceOptions

if TYPE_CHECKING:
    from .gradients import Gradients
    from .optimizer import Terms

AXIS = "replicas"
SHARED, DIVIDED = PartitionSpec(), PartitionSpec(AXIS)
REAL_TOKENS = [f"real token {name}" for name in RealTokens._fields]  # as features of a batch
PREDICTED_SIZES = 4  # fewer than in training, since a prediction is soon over
Tensors = dict[str, Any]
Forward = Callable[[Tensors, Any], Any]

# Variables.


def scope(_: Mesh) -> Any:
    """Variables live on one local device. A step keeps its own copies on the others."""
    return contextlib.nullcontext()


def variable(value: np.ndarray) -> keras.Variable:
    return keras.Variable(jax.device_put(value), trainable=False)


def variable_of(weight: keras.Variable) -> keras.Variable:
    return weight


def copy_of(variable: keras.Variable) -> np.ndarray:
    """JAX's integers have 32 bits, and those of a checkpoint have 64."""
    return np.array(variable.numpy(), np.int64 if variable.dtype == "int32" else None)


class _Copies:
    """Some variables' values on every device of a mesh. Only changed values are sent again."""

    def __init__(self, variables: Sequence[keras.Variable], mesh: Mesh) -> None:
        self.variables, self.mesh = variables, mesh
        self._sources: list[Any] = [None] * len(variables)
        self._copies: list[Any] = [None] * len(variables)

    def read(self) -> list[jax.Array]:
        for index, variable in enumerate(self.variables):
            if (value := variable.value) is not self._sources[index]:
                local = [jax.device_put(value, device) for device in self.mesh.local_devices]
                self._sources[index] = value
                self._copies[index] = jax.make_array_from_single_device_arrays(
                    value.shape, NamedSharding(self.mesh, SHARED), local
                )
        return self._copies

    def write(self, copies: list[jax.Array]) -> None:
        self._copies = copies
        for index, variable in enumerate(self.variables):
            self._sources[index] = variable.assign(copies[index].addressable_data(0))

    def bound_to(self, values: list[jax.Array]) -> list[tuple[keras.Variable, jax.Array]]:
        return [*zip(self.variables, values, strict=True)]


# Within a step, on one replica.


def replica() -> tuple[jax.Array, int]:
    return jax.lax.axis_index(AXIS), jax.lax.axis_size(AXIS)


def key(seed: int, step: keras.Variable, micro_batch: jax.Array) -> jax.Array:
    of_run = np.array(divmod(seed % 2**64, 2**32), np.uint32)
    return jax.random.fold_in(jax.random.fold_in(of_run, step.value), micro_batch)


class Dropout(layers.Dropout):
    def random_bits(self, count: int) -> jax.Array:
        """Takes the bits from XLA's own generator. JAX's `randint` would hash twice for each."""
        return jax.lax.rng_bit_generator(jnp.tile(self.next(), 2), (count, 1))[1]


def call(function: Forward, batch: Tensors, _: DeviceOptions) -> Any:
    """The real tokens were found before the batch was sent: see `_placed`."""
    real_tokens = [batch[name] for name in REAL_TOKENS if name in batch]
    return function(batch, RealTokens(*real_tokens) if real_tokens else None)


def differentiate(function: Callable[[Any], Any], inputs: Any) -> tuple[Any, Any, Any]:
    value, back, more = jax.vjp(function, inputs, has_aux=True)
    return value, more, lambda upstream: back(upstream)[0]


def differentiate_by_weights(function: Callable[[], Any], variables: list[keras.Variable]) -> Any:
    current = [variable.value for variable in variables]

    def assign(values: list[jax.Array]) -> None:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def of_values(values: list[jax.Array]) -> Any:
        assign(values)
        results = function()
        assign(current)
        return results

    return differentiate(of_values, current)


def sum_over(function: Callable[[jax.Array], Any], count: int) -> Any:
    traced = jax.jit(function)  # so that the loop reuses the trace that gave the shapes
    zeros = jax.tree.map(jnp.zeros_like, traced.eval_shape(jnp.int32(0)))

    def add(sums: Any, index: jax.Array) -> tuple[Any, None]:
        return jax.tree.map(jnp.add, sums, traced(index)), None

    return jax.lax.scan(add, zeros, jnp.arange(count))[0]


def stack_over(function: Callable[[jax.Array], Tensors], count: int) -> Tensors:
    return jax.lax.map(function, jnp.arange(count))


def sum_replicas(values: Any) -> Any:
    return jax.lax.psum(values, AXIS)


def join_replicas(values: Any) -> Any:
    return jax.lax.all_gather(values, AXIS, tiled=True)


def fused(function: Callable[..., Any]) -> Any:
    return function


def gains_from_fusing(_: jax.Array) -> bool:
    return False


# Whole steps.


def distribute(mesh: Mesh, make_batches: Callable[[], Any], size: int) -> Any:
    from . import batches

    return batches.padded_to(make_batches(), size + -size % mesh.size)


def training_batches(
    mesh: Mesh, make_batches: Callable[[], Any], size: int, gradients: "Gradients"
) -> Any:
    """tf.data divides and unpacks the batches, ahead of the step."""
    from . import batches

    how = gradients.parts, gradients.options.skip_padding, gradients.unpack
    return batches.in_micro_batches(make_batches(), size, mesh.size, *how)


def make_update(gradients: "Gradients", mesh: Mesh) -> Callable[..., Tensors]:
    """The batches of the function's iterator are [replicas × parts, rows, ...], and unpacked.

    The gradients are compiled for each shape of batch. The optimizer is compiled once.
    """
    optimizer, options = gradients.optimizer, gradients.options
    unpacked = dataclasses.replace(gradients, unpack=dict)
    state = _Copies(optimizer.state(), mesh)
    fixed = _Copies(gradients.weights.model.non_trainable_weights, mesh)

    def of_update(values: list[list[jax.Array]], share: Tensors) -> Any:
        with keras.StatelessScope(state.bound_to(values[0]) + fixed.bound_to(values[1])):
            return unpacked.of_update(share)

    compute = _on_each_replica(of_update, mesh, options)

    @functools.partial(jax.jit, donate_argnums=0, out_shardings=NamedSharding(mesh, SHARED))
    def apply(values: list[jax.Array], summed: list[jax.Array], schedule: "Terms") -> Any:
        with keras.StatelessScope(state.bound_to(values)):
            norm = optimizer.apply(summed, schedule)
            return [variable.value for variable in state.variables], norm

    def update(must_stop: threading.Event, iterator: Any, schedule: "Terms", count: int = 1) -> Any:
        values, fixed_values, results = state.read(), fixed.read(), []
        for _ in range(int(count)):
            batch = _placed(next(iterator), mesh, options, STATIC_SIZES)
            terms, summed = compute([values, fixed_values], batch)
            values, norm = apply(values, summed, schedule)
            results.append(terms | {"gradient_norm": norm})
            jax.block_until_ready(results[-2:-1])  # the host stays one update ahead of the devices
            if must_stop.is_set():
                break
        state.write(values)
        results = jax.device_get(results)
        return {name: np.mean([terms[name] for terms in results]) for name in results[0]}

    return functools.partial(_uninterrupted, update)


def repeated(update: Callable[..., Tensors]) -> Callable[..., Tensors]:
    return update


def make_step(
    forward: Forward, weights: Sequence[keras.Variable], mesh: Mesh, options: DeviceOptions
) -> Callable[[Tensors], Tensors]:
    copies = _Copies(weights, mesh)

    def of_share(values: list[jax.Array], share: Tensors) -> Tensors:
        with keras.StatelessScope(copies.bound_to(values)):
            batch = {name: value[0] for name, value in share.items()}
            return join_replicas(call(forward, batch, options))

    compute = _on_each_replica(of_share, mesh, options)

    def step(batch: Tensors) -> Tensors:
        shares = {n: np.stack(np.split(np.asarray(v), mesh.size)) for n, v in batch.items()}
        placed = _placed(shares, mesh, options, PREDICTED_SIZES)
        return jax.device_get(compute(copies.read(), placed))

    return step


def _on_each_replica(function: Callable[..., Any], mesh: Mesh, options: DeviceOptions) -> Any:
    """Compiles a function of shared values and a divided batch, whose result is shared."""

    def checked(values: Any, share: Tensors) -> Any:
        with _refusing_tensorflow_ops():
            return function(values, share)

    specs: dict[str, Any] = {"in_specs": (SHARED, DIVIDED), "out_specs": SHARED}
    mapped = jax.shard_map(checked, mesh=mesh, check_vma=False, **specs)
    settings = {"xla_gpu_deterministic_ops": True} if options.deterministic else None
    return jax.jit(mapped, compiler_options=settings)


def _placed(parts: Tensors, mesh: Mesh, options: DeviceOptions, sizes: int) -> Tensors:
    """Sends each replica its rows of the first axis, with the places of their real tokens."""
    arrays = {name: np.asarray(value) for name, value in parts.items()}
    if options.skip_padding and (real_tokens := real_tokens_of_parts(arrays["input_mask"], sizes)):
        arrays |= zip(REAL_TOKENS, real_tokens, strict=True)
    sharding = NamedSharding(mesh, DIVIDED)
    return {
        name: jax.make_array_from_callback(array.shape, sharding, array.__getitem__)
        for name, array in arrays.items()
    }


def _uninterrupted(update: Callable[..., Any], *arguments: Any) -> Any:
    """Lets Ctrl-C act only between updates. During one, the old weights have been overwritten."""
    must_stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:  # only the main thread gets signals
        try:
            return pool.submit(
                contextvars.copy_context().run, update, must_stop, *arguments
            ).result()
        finally:
            must_stop.set()


@contextlib.contextmanager
def _refusing_tensorflow_ops() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # TensorFlow's ops raise errors of many kinds for JAX's arrays
        caller = None
        for frame, line in traceback.walk_tb(error.__traceback__):
            if frame.f_globals.get("__name__", "").startswith("tensorflow."):
                raise UsageError(
                    f"{caller}: this task calls a TensorFlow op, which JAX cannot run. Write its "
                    f"loss and its head in keras.ops, or use {flag('backend', 'tensorflow')}."
                ) from None
            caller = f"{frame.f_code.co_filename}, line {line}"
        raise


outside_step = jitted  # or each of its ops would be compiled by itself


def mean_of_workers(_: Mesh, value: float) -> float:
    return float(multihost_utils.process_allgather(np.float32(value)).mean())


def peak_gpu_memory() -> int:
    return int(jax.local_devices()[0].memory_stats()["peak_bytes_in_use"])
