"""Ways to spend less time building graphs, which is most of what a toy run does.

Import TensorFlow first. The tests' own worker processes use these too.
"""

import contextlib
import functools
from unittest import mock

import tensorflow as tf
from tensorflow.python.framework import ops

from bertkit.training import on_tensorflow


@contextlib.contextmanager
def compiling_less():
    """Skips the compiling that takes longer than a toy model's whole training.

    Grappler is off. Adam is compiled for each shape of weight, as it is for a large model, so runs
    share the programs. Replicas cannot share them, so there only --static_shapes compiles Adam.
    """
    make_update = on_tensorflow.make_update

    def make_cheaper_update(gradients, strategy):
        without_xla = mock.patch.object(on_tensorflow, "has_xla", lambda: False)
        with without_xla if strategy.num_replicas_in_sync > 1 else contextlib.nullcontext():
            return make_update(gradients, strategy)

    was_off = tf.config.optimizer.get_experimental_options()["disable_meta_optimizer"]
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    try:
        with (
            mock.patch.object(on_tensorflow, "MOST_COMPILED_TOGETHER", 0),
            mock.patch.object(on_tensorflow, "make_update", make_cheaper_update),
        ):
            yield
    finally:
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": was_off})


def record_no_stacks():
    """TensorFlow stores the Python stack of every op, only to show it if that op fails."""
    ops._create_c_op = functools.partial(ops._create_c_op, extract_traceback=False)


def with_room(function):
    """Returns the function with a stack frame that leaves room for all the calls below it.

    Python keeps its frames in chunks of 16 KB, and maps a new chunk for each call that crosses the
    end of one, as tracing does 100,000 times a test. A frame of over 512 KB gets a chunk of 1 MB.
    """

    def call(*arguments):
        return function(*arguments)

    call.__code__ = call.__code__.replace(co_stacksize=2**16)
    return call
