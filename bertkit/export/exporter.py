"""An export's steps: write it aside, check it against the model, and only then put it in place."""

import contextlib
import dataclasses
import json
import logging
import os
import time
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from ..data.features import classification
from ..data.io import files
from ..data.tokenization import tokenizer_file
from ..display.reporting import aligned, amount, log, set_level
from ..errors import UsageError
from ..interface import Predictions, Run
from ..modeling.checkpoints import sentence_modules
from ..runtime import checksums, heads
from ..runtime.engines import ENGINES
from ..runtime.export import FORMAT_VERSION, Export
from ..storage import migrations, staging, transaction
from ..storage.own_files import OwnFiles
from . import agreement, formats, int8, loading, tensors
from .bundle import ModelBundle, add_for_other_servers
from .saved_model import describe

# Of a probability. A raw output may differ by ten times that share of the largest.
TOLERANCE = 1e-4
PROBES = [
    "Yes.",
    "The ferry crosses the river at dawn, and Ann Lee sells bread on Mill Street.",
    "Hà Nội là thủ đô của Việt Nam.",
]
LONGEST_PROBE = 1024  # tokens
SHARES_IN_FLOAT = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2)  # of the dense layers, tried in turn
SAMPLE_BATCHES, SAMPLE_TOKENS = 8, 1024  # in each. They show what a layer is given.


class Measured(NamedTuple):
    predictions: Predictions
    seconds: float
    size: int


def _are_alike(a: Any, b: Any) -> bool:
    if dataclasses.is_dataclass(a):
        return _are_alike(vars(a), vars(b))
    if isinstance(a, dict):
        return a.keys() == b.keys() and all(_are_alike(a[name], b[name]) for name in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(map(_are_alike, a, b))
    return bool(
        np.allclose(a, b, TOLERANCE, TOLERANCE) if isinstance(a, float | np.ndarray) else a == b
    )


@contextlib.contextmanager
def _in_full_precision() -> Iterator[None]:
    """Newer GPUs round the inputs of a float32 matmul to 10 bits, which is beyond the tolerance."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


class Exporter:
    """`options` are those of `bertkit export`."""

    def __init__(self, options: Any, source: str) -> None:
        self.options, self.format = options, formats.FORMATS[options.format]
        self.module, self.draft = self.format.load(), staging.scratch()
        self.path = os.path.join(self.draft, self.format.file)
        transaction.recover(options.output_dir, writes=True)
        self.own_files = self._open_own_files()
        self.open = lambda: loading.open_checkpoint(source, options.settings(), may_adapt=True)
        task = self.open()
        self.task = dataclasses.replace(task, settings=migrations.for_publishing(task.settings))
        self.model, self.tokenizer, self.length = task.model, task.tokenizer, task.length
        bundle = ModelBundle(self.model, {}, self.tokenizer, self.task.settings)
        self.inputs = tensors.inputs(bundle.vocabulary or self.tokenizer.vocabulary)
        self.fields = json.loads(bundle.config_json())
        self.about: dict[str, Any] = describe(self.task) | {
            "export_version": FORMAT_VERSION,
            "format": self.format.name,
            "inputs": self.inputs,
            "outputs": tensors.outputs(self.model),
        }
        self._write_companions(bundle)
        inputs = [options.eval_file] if options.eval_file else []
        self.own_files.require_free([*staging.made_in(self.draft), self.format.file], inputs)

    def run(self) -> None:
        data = agreement.read_rows(self.task, self.options) if self.options.eval_file else None
        self.write = self.module.writer(self.model, self.inputs, self.length)
        self.write(self.path, {})
        with _in_full_precision():
            self._check()
        if data:
            self._report(data)
        self._put_in_place()

    def _open_own_files(self) -> OwnFiles:
        folder = self.options.output_dir
        if files.is_file(folder):
            raise UsageError(f"--output_dir={folder} is a file. Name a folder.")
        if any(
            files.is_file(os.path.join(folder, name)) for name in ("run.json", "saved_model.pb")
        ):
            raise UsageError(
                f"{folder} holds a model, which an export beside it would hide. Choose another "
                "--output_dir."
            )
        earlier = formats.read_about(folder)
        if earlier and earlier.get("format") != self.format.name:
            raise UsageError(
                f"{folder} holds an export as {earlier.get('format')}. Choose another --output_dir."
            )
        own_files = OwnFiles(folder, earlier.get("files", {}))
        own_files.require_free([] if earlier else [formats.ABOUT_FILE])
        return own_files

    def _write_companions(self, bundle: ModelBundle) -> None:
        files.write_json(os.path.join(self.draft, "config.json"), self.fields)
        vocabulary = bundle.vocabulary
        assert vocabulary
        vocabulary.write(os.path.join(self.draft, "vocab.txt"), self.length)
        add_for_other_servers(self.draft, vocabulary)
        if modules := getattr(self.model, "modules", None):
            sentence_modules.write_pooling(Path(self.draft), modules, self.model.config.hidden_size)
        if whole := tokenizer_file.compose(
            vocabulary, self.length, is_fixed=self.format.has_fixed_length
        ):
            files.write_json(os.path.join(self.draft, "tokenizer.json"), whole, indent=None)
            if self.about.get("pairs") and (self.length - vocabulary.template.framing) % 2:
                log.info(
                    "Where both texts of a pair are cut, the tokenizers library keeps one more "
                    "token of the longer, and bertkit of the first. With "
                    f"--max_seq_length={self.length - 1} they agree."
                )
        else:
            log.warning(
                "The tokenizers library cannot express PhoBERT's tokenizer, so there is no "
                "tokenizer.json. Transformers and bertkit read its vocab.txt and bpe.codes."
            )

    def _features(self, texts: Sequence[str], pairs: Sequence[str] | None) -> dict[str, Any]:
        pairs = pairs if self.model.config.takes_pairs else None
        features, _ = classification.encode(
            self.tokenizer, texts, pairs, min(self.length, LONGEST_PROBE)
        )
        return self._ranked(features)

    def _ranked(self, rows: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """[rows, length] features as the model takes them: for multiple choice, as one example."""
        new_axes = [*range(self.model.input_rank - 2)]
        return {name: np.expand_dims(rows[name], new_axes) for name in self.inputs}

    def _check(self) -> None:
        """On short rows with padding and pairs, and on a long one."""
        export, worst = Export(self.draft, json.loads(json.dumps(self.about))), 0.0
        for features in (
            self._features(PROBES, ["", *PROBES[:2]]),
            self._features([" ".join(PROBES * self.length)], None),
        ):
            found = export.engine(
                {self.inputs[n]: v for n, v in features.items()}, [*self.about["outputs"]]
            )
            is_real = features["input_mask"] == 1
            for name, expected in tensors.compute(self.model, features).items():
                ours, theirs = (
                    np.asarray(x)[is_real if np.ndim(x) == 3 else ...]
                    for x in (expected, found[name])
                )
                scale = np.abs(ours[ours > -9999]).max(initial=1)
                differences = [np.abs(ours - theirs).max() / scale / 10]
                if name.endswith("logits"):
                    differences.append(np.abs(tf.nn.softmax(ours) - tf.nn.softmax(theirs)).max())
                if not (difference := float(np.max(differences))) <= TOLERANCE:
                    raise UsageError(
                        f"The export's {name} differs from the model's by {difference:.2g}, so "
                        "nothing was written. Use the versions of the runtime that "
                        "requirements-dev.txt names, or serve the SavedModel."
                    )
                worst = max(worst, float(np.abs(ours - theirs).max()))
        if not heads.has_own_steps(self.about):
            self._check_from_text(export)
        log.info(f"In float32 its outputs are those of the model, to {worst:.1e}.")

    def _check_from_text(self, export: Export) -> None:
        """The runtime's steps against the task's own, which a SavedModel has."""
        ours, theirs = formats.with_steps_of(self.task, export, 8), heads.predictor_of(export, 8)
        texts = [*PROBES, f"{PROBES[1]} [MASK] {unicodedata.normalize('NFD', PROBES[2])} " * 40]
        given = {
            name: texts if rank == 1 else [PROBES] * len(texts)
            for name, rank in theirs.served["serving_default"].ranks.items()
        }
        pairs = zip(
            *(own.served["serving_default"].call(**given) for own in (ours, theirs)), strict=True
        )
        for expected, found in pairs:
            if not _are_alike(ours.result_of(expected), theirs.result_of(found)):
                raise UsageError(
                    "From text, the export's results differ from the model's, so nothing was "
                    "written. Serve the SavedModel."
                )

    def _file(self) -> Run:
        return formats.as_run(
            ENGINES[self.format.name][1](self.path, self.about),
            self.about,
            self.options.batch_size,
        )

    def _measure(self, data: Any) -> Measured:
        run, began = self._file(), time.perf_counter()
        return Measured(self.task.predict(data, run), time.perf_counter() - began, self._size())

    def _size(self) -> int:
        return sum(
            os.path.getsize(os.path.join(self.draft, n))
            for n in os.listdir(self.draft)
            if n.startswith(self.format.file)
        )

    def _report(self, data: Any) -> None:
        log.info(f"Trying float32 on {len(data):,} rows.")
        results = {"float32": self._measure(data)}
        exact = results["float32"].predictions
        if self.options.int8:
            results["int8"] = self._quantize(data, exact)
        columns = []
        for name, (found, seconds, size) in results.items():
            speed, share = len(found.answers) / seconds, agreement.share(exact, found)
            scores = {n: value for n, value in found.scores().items() if isinstance(value, float)}
            facts = {"bytes": size, "rows_a_second": speed, "agreement": share}
            self.about.setdefault("trial", {})[name] = facts | scores
            shown = {"size": amount(size), f"{exact.unit} a second": f"{speed:,.1f}"}
            columns.append({"": name, **shown, "agree": f"{share:.2%}", **scores})
        table = aligned([[row, *(own.get(row, "") for own in columns)] for row in columns[0]])
        log.info(f"\n{table}\n\nTo agree is to give {exact.agreement}.")
        if not exact.scores():
            log.info("The file has no labels to score by.")

    def _quantize(self, data: Any, exact: Predictions) -> Measured:
        """Tries ever slower and more exact files, until the answers agree."""
        surveyed = int8.survey(self.open().model, *self._sample(data))
        goal, rows = self.options.min_agreement, len(exact.answers)
        by_harm, layers = sorted(surveyed, key=lambda name: -surveyed[name].harm), len(surveyed)

        def write(count: int, fixes_scales: bool) -> list[str]:
            for name in staging.made_in(self.draft):
                if name.startswith(self.format.file):
                    os.remove(os.path.join(self.draft, name))
            self.write(self.path, int8.chosen(self.model, surveyed, by_harm[:count], fixes_scales))
            return by_harm[:count]

        plans = [(count, False) for count in sorted({round(s * layers) for s in SHARES_IN_FLOAT})]
        has_bounds = any(own.bounds is not None for own in surveyed.values())
        # Fixed scales clip what is beyond them, so they need enough rows to show that it is rare.
        if self.format.can_fix_scales and has_bounds and agreement.enough(rows, goal) <= 1:
            plans.insert(0, (0, True))
        tried: dict[tuple[int, bool], tuple[float, Measured]] = {}
        for plan in plans:
            kept, found = write(*plan), self._measure(data)
            tried[plan] = agreement.share(exact, found.predictions), found
            how = "fixed scales" if plan[1] else "a scale for each token"
            log.info(
                f"With {how}, and {len(kept)} of {layers} dense layers left in float, "
                f"{tried[plan][0]:.2%} agree."
            )
            if tried[plan][0] >= min(agreement.enough(rows, goal), 1):
                break
        else:
            kept = write(*(plan := max(tried, key=lambda plan: tried[plan][0])))
        agreement.require(
            tried[plan][0],
            goal,
            rows=rows,
            unit=exact.unit,
            claim="At best int8 agrees with float32",
            fix="Leave out --int8",
            source="eval_file",
        )
        if kept:
            log.info(
                f"Left in float: {', '.join(kept)}. They were chosen on this file, so other rows "
                "may agree less."
            )
        self.about |= {"left_in_float": kept, "has_fixed_scales": plan[1]}
        return tried[plan][1]

    def _sample(self, data: Any) -> list[dict[str, np.ndarray]]:
        """Batches of rows that the task gives its model, without the padding that all share."""
        run, given = self._file(), []

        def noting(features: Any) -> Any:
            given.append(features)
            return run(features)

        some = np.random.default_rng(0).permutation(len(data))[:64].tolist()
        level = set_level(logging.ERROR)  # what there is to say of these rows has been said
        try:
            self.task.predict(data.where(some), noting)
        finally:
            set_level(level)

        def joined(name: str) -> np.ndarray:
            parts = [np.reshape(own[name], (-1, own[name].shape[-1])) for own in given]
            return np.vstack([np.pad(x, [(0, 0), (0, self.length - x.shape[1])]) for x in parts])

        features = {name: joined(name) for name in self.inputs}
        longest = features["input_mask"].sum(1).max()
        order = np.random.default_rng(0).permutation(len(features["input_mask"]))
        size = max(SAMPLE_TOKENS // longest, 1)
        return [
            self._ranked(
                {n: value[order[at : at + size], :longest] for n, value in features.items()}
            )
            for at in range(0, len(order), size)[:SAMPLE_BATCHES]
        ]

    def _put_in_place(self) -> None:
        folder, size = self.options.output_dir, self._size()
        files.gfile.makedirs(folder)
        with transaction.locked(folder):
            own_files = self._open_own_files()
            about = self.about | {"is_whole": True}
            about["checksum"] = checksums.of_settings(about)
            own_files.replace(self.draft, [*own_files.entries], formats.ABOUT_FILE, about)
        log.info(
            f"Wrote {own_files.path(self.format.file)} ({amount(size)}), for rows of up to "
            f"{self.length} tokens."
        )
