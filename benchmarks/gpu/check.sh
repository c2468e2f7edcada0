#!/usr/bin/env bash
# The checks and times for a machine with a GPU, JAX, Keras and Transformers.
#   bash benchmarks/gpu/check.sh JOBS REFERENCE RESULTS
# JOBS is what lower.py makes of steps.txt, and REFERENCE is on_jax.py's folder.
set -u
export XLA_PYTHON_CLIENT_PREALLOCATE=false PYTHONUNBUFFERED=1
here=$(dirname "$0")
KERAS_BACKEND=jax python "$here/on_jax.py" "$2" &
checking=$!

# The peers compile while our programs do, and are then timed one at a time.
gates=$(mktemp -d) && peers=()
for peer in "mrpc float32" "mrpc bfloat16" "mrpc bfloat16 compiled" "squad bfloat16" "squad bfloat16 compiled"; do
  read -r task precision compiled <<< "$peer"
  mkfifo "$gates/${#peers[@]}"
  python "$here/peer.py" "$1/$task-bfloat16-padded.json" "$precision" $compiled <> "$gates/${#peers[@]}" &
  peers+=($!)
done
python "$here/replay.py" "$1" "$3"
wait $checking
for index in "${!peers[@]}"; do
  echo 1<> "$gates/$index"
  wait "${peers[index]}"
done
rm -r "$gates"
