"""Turns training commands into jobs for replay.py, and then finishes them with its results.

    python benchmarks/gpu/lower.py commands.txt jobs
    python benchmarks/gpu/lower.py commands.txt jobs --results=results

Each line of the file is a script and its flags. The script reads its data and builds its model as
usual, and the step that a GPU would compile is lowered to StableHLO in place of being run. With
--results, pre-training gets its trained weights, and fine-tuning its dev set's outputs to score.
These words may come before a script:

    steps=N   only the first N steps, which replay.py also times
    random    random weights in place of the checkpoint's, which need not be copied
    exact     float32 matmuls, where a GPU would use TensorFloat-32
    cpu       also make the steps on this CPU, to compare
"""

import argparse
import contextlib
import json
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import store

sys.path.insert(0, str(Path(__file__).parents[2]))

from bertkit.__main__ import script  # noqa: E402
from bertkit.cli import process  # noqa: E402

process.import_tensorflow(to_train=True)

import tensorflow as tf  # noqa: E402

from bertkit.modeling.derivatives import predicting  # noqa: E402
from bertkit.modeling.padding import RealTokens, find_real_tokens  # noqa: E402
from bertkit.training import batches, built, gradients, loop  # noqa: E402

Values = dict[str, Any]


class Lowered(Exception):
    """The script need not go on."""


class Job:
    """Programs read and write one dict of values by name, which starts as `state`."""

    def __init__(self, folder: Path, words: dict[str, str]) -> None:
        self.folder, self.words = folder, words
        self.fields: Values = {"state": {}, "is_timed": "steps" in words}
        self.names: dict[int, str] = {}  # by the id of what a program captures
        self.kept: list[Any] = []  # so that no id is used again

    def put(self, arrays: Values) -> Values:
        return {name: store.put(self.folder, value) for name, value in arrays.items()}

    def hold(self, name: str, value: Any, **instead: int) -> None:
        self.kept.append(captured := getattr(value, "handle", value))
        self.names[id(captured)] = name
        kind = {"shape": [*value.shape], "dtype": value.dtype.name}
        self.fields["state"][name] = kind | instead if instead else store.put(self.folder, value)

    def lower(self, function: Callable[[Values], Values], inputs: Values) -> tuple[Values, Values]:
        """The program, and zeros like its outputs. One that gives a gradient's norm updates."""
        compiled = tf.function(function, jit_compile=True, autograph=False)
        traced = compiled.get_concrete_function(inputs)
        variables = {id(variable.handle): variable for variable in traced.variables}
        for value in traced.captured_inputs:
            if id(value) not in self.names:
                self.hold(f"other {len(self.names)}", variables.get(id(value), value))
        captured, outputs = (
            [self.names[id(v)] for v in traced.captured_inputs],
            traced.structured_outputs,
        )
        updated = [self.names[id(v)] for v in traced.captured_inputs if id(v) in variables]
        text = compiled.experimental_get_compiler_ir(inputs)(stage="stablehlo")
        program = {
            "text": store.put_bytes(self.folder, text.encode()),
            "inputs": sorted(inputs) + captured,
            "outputs": sorted(outputs) + updated * ("term gradient_norm" in outputs),
        }
        return program, {name: tf.zeros(v.shape, v.dtype) for name, v in outputs.items()}

    def train(self, trainer: loop.Trainer) -> None:
        """Stands in for Trainer.train: stores the weights, the batches and the programs."""
        job, options = trainer.job, trainer.options
        self.hold_weights(trainer.optimizer)
        stored = job.examples
        stored = stored.examples if isinstance(stored, batches.Redrawn) else stored
        steps = int(self.words.get("steps", job.last_step))
        rows, order = distinct_rows(stored, options.train_batch_size, options.seed, steps)
        self.fields |= {"rows": self.put(rows), "order": store.put(self.folder, order)}
        self.lower_steps(trainer, rows, order)
        if options.skip_padding:
            stream = stored.shuffled(options.train_batch_size, options.seed, 0).take(job.last_step)
            shapes = {str([v.shape for v in layout_of(b["input_mask"]).values()]) for b in stream}
            self.fields["whole run"] = {"steps": job.last_step, "shapes": len(shapes)}
        if "cpu" in self.words:
            iterator = trainer.batches()
            self.fields["on the CPU"] = [trainer.advance(iterator, 1) for _ in range(steps)]
        if "steps" in self.words:
            raise Lowered

    def hold_weights(self, adam: Any) -> None:
        for index, weight in enumerate(adam.variables):
            seed = {"seed": index} if "random" in self.words and weight.shape.rank > 1 else {}
            self.hold(f"weight {index}", weight, **seed)
            if seed and "cpu" in self.words:
                weight.assign(store.get(self.folder, self.fields["state"][f"weight {index}"]))
        self.hold("step", adam.step)

    def lower_steps(self, trainer: loop.Trainer, rows: Values, order: np.ndarray) -> None:
        """Lowers the input pipeline, the gradients for each shape of batch, and the update."""
        job, options, adam = trainer.job, trainer.options, trainer.optimizer

        def prepare(batch: Values) -> Values:  # what the input pipeline does
            if isinstance(job.examples, batches.Redrawn):
                key = tf.stack([tf.constant(options.seed + 2**32, tf.int64), adam.step])
                batch = job.examples.draw(batch, key)
            return batches.weigh(batch, job.epsilons)

        static = options.but(static_shapes=True)
        of = gradients.Gradients(
            trainer.weights, job.loss, adam, static, options.seed, 1, job.unpack
        )

        def differentiate(values: Values) -> Values:
            batch = {name: v for name, v in values.items() if name not in RealTokens._fields}
            real_tokens = RealTokens(values.get("indices"), values.get("rows"))
            with mock.patch.object(gradients, "find_real_tokens", lambda *_: real_tokens):
                terms, slopes = of.of_sum(batch)
            named = {f"term {name}": term for name, term in terms.items()}
            return named | {f"slope {index:04}": slope for index, slope in enumerate(slopes)}

        def update(slopes: Values) -> Values:
            return {"term gradient_norm": adam.apply([slopes[name] for name in sorted(slopes)])}

        programs, by_step = {}, []
        programs["prepare"], batch = self.lower(prepare, {n: v[order[0]] for n, v in rows.items()})
        if not options.skip_padding:  # every step then has the same shape
            order = order[:1]
        for chosen in order:
            layout = layout_of(rows["input_mask"][chosen]) if options.skip_padding else {}
            name = " ".join(["gradients", *(str(value.shape) for value in layout.values())])
            if name not in programs:
                programs[name], outputs = self.lower(differentiate, batch | layout)
            by_step.append({"program": name, "layout": self.put(layout)})
        slopes = {name: value for name, value in outputs.items() if name.startswith("slope")}
        programs["update"], _ = self.lower(update, slopes)
        self.fields |= {"programs": programs, "by_step": by_step}

    def predict(self, run: built.Built, examples: Any, batch_size: int, keep: Any = None) -> None:
        """Pre-training keeps only tallies of its outputs. It is scored from its weights instead."""
        if keep is None:
            rows = {name: np.asarray(value) for name, value in examples.features.items()}
            with predicting():
                program, _ = self.lower(run.model, {n: v[:batch_size] for n, v in rows.items()})
            self.fields["programs"]["predict"] = program
            self.fields |= {"dev": self.put(rows), "dev_batch_size": batch_size}
        raise Lowered


def layout_of(mask: Any) -> Values:
    real_tokens = find_real_tokens(tf.constant(mask), gradients.STATIC_SIZES)
    return {name: np.asarray(value) for name, value in real_tokens._asdict().items()}


def distinct_rows(examples: Any, size: int, seed: int, steps: int) -> tuple[Values, np.ndarray]:
    """The examples that so many steps meet, each once; and those of each step, by number."""
    numbers, order, parts = dict[bytes, int](), list[int](), []
    for batch in examples.shuffled(size, seed, 0).take(steps).as_numpy_iterator():
        new, joined = [], np.hstack([v.reshape(size, -1).view(np.uint8) for v in batch.values()])
        for place, row in enumerate(joined):
            if (key := row.tobytes()) not in numbers:
                new.append(place)
            order.append(numbers.setdefault(key, len(numbers)))
        parts.append({name: value[new] for name, value in batch.items()})
    # Sorted, the runs of all seeds have the same rows, and share them.
    places = np.array([numbers[key] for key in sorted(numbers)])
    rows = {name: np.concatenate([part[name] for part in parts])[places] for name in parts[0]}
    return rows, np.argsort(places)[np.reshape(order, (steps, size))].astype(np.int32)


def run_script(command: list[str], *more: str, **patches: Any) -> None:
    with contextlib.ExitStack() as stack, contextlib.suppress(Lowered):
        for name, function in patches.items():
            owner = built.Built if name == "predict" else loop.Trainer
            stack.enter_context(mock.patch.object(owner, name, function))
        script(Path(command[0]).stem).main([*command[1:], *more])


def lower(command: list[str], words: dict[str, str], path: Path) -> None:
    job = Job(path.parent, words)
    tf.config.experimental.enable_tensor_float_32_execution("exact" not in words)
    with tempfile.TemporaryDirectory() as folder:
        run_script(
            command,
            f"--output_dir={folder}",
            "--gradient_accumulation_steps=1",
            train=lambda trainer: job.train(trainer),
            score_start=lambda _: None,
            predict=lambda *given: job.predict(*given),
        )
    path.write_text(json.dumps(job.fields), "utf-8")


def finish(command: list[str], results: Values, output_dir: Path) -> None:
    def train(trainer: loop.Trainer) -> None:
        trainer.optimizer.step.assign(results.pop("step"))
        if "weight 0" in results:
            for index, weight in enumerate(trainer.optimizer.variables):
                weight.assign(results[f"weight {index}"].astype(np.float32))

    if "weight 0" in results:
        return run_script(command, train=train, score_start=lambda _: None)
    outputs = {n: v.astype(np.float32) for n, v in results.items() if n.endswith("logits")}
    with tempfile.TemporaryDirectory() as folder:  # whose model would be untrained
        more = f"--output_dir={folder}", "--do_export=false"
        run_script(command, *more, train=train, predict=lambda *_: outputs)
        output_dir.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path(folder, "metrics.json"), output_dir)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("commands", type=Path)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("--results", type=Path)
    given = parser.parse_args()
    lines = os.path.expandvars(given.commands.read_text("utf-8")).splitlines()
    for line in filter(None, (shlex.split(text, comments=True) for text in lines)):
        start = next(index for index, word in enumerate(line) if word.endswith(".py"))
        words, command = dict(word.partition("=")[::2] for word in line[:start]), line[start:]
        output_dir = [w for w in command if w.startswith("--output_dir=")][-1].partition("=")[2]
        name = output_dir.strip("/").replace("/", "-")
        if given.results:
            finish(command, dict(np.load(given.results / f"{name}.npz")), Path(output_dir))
        elif not (path := given.jobs / f"{name}.json").exists():
            lower(command, words, path)


if __name__ == "__main__":
    main()
