#!/usr/bin/env bash
# Checks and times the JAX training step beside Transformers. See benchmarks/README.md.
#   bash benchmarks/gpu/check.sh [flags of compare.py]
# `python` needs JAX, PyTorch and Transformers, and need not have TensorFlow or Keras.
set -eu
cd "$(dirname "$0")/../.."
bundle=output/gpu
[ -e $bundle/mrpc.npz ] || .venv/bin/python benchmarks/gpu/pack.py $bundle

export KERAS_BACKEND=jax XLA_PYTHON_CLIENT_PREALLOCATE=false PYTHONUNBUFFERED=1
python -c "import keras" 2> /dev/null || export PYTHONPATH=$bundle/packages
python benchmarks/gpu/references.py $bundle
python benchmarks/gpu/compare.py $bundle "$@"
