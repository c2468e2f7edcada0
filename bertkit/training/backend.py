"""The module for the backend that Keras runs on, as `backend`.

on_tensorflow.py and on_jax.py define the same functions, and hold all that differs between the
backends in a step: variables, differentiating, compiling, looping, placing a batch, and seeds.
"""

import importlib
from typing import Any

import keras

backend: Any = importlib.import_module(f".on_{keras.backend.backend()}", __package__)
