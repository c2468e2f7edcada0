"""An export's steps: write it aside, check it against the model, and only then put it in place."""

import contextlib
import json
import math
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from .. import migrations, staging, transaction
from ..data.features import classification
from ..data.io import files
from ..data.tokenization import tokenizer_file
from ..errors import UsageError
from ..own_files import OwnFiles
from ..reporting import amount, log
from ..scoring.classes import aligned
from ..serving import loading
from ..serving.bundle import ModelBundle
from ..serving.export import describe
from . import formats, int8, interface, trials

# Of a probability. A raw output may differ by ten times that share of the largest.
TOLERANCE = 1e-4
PROBES = [
    "Yes.",
    "The ferry crosses the river at dawn, and Ann Lee sells bread on Mill Street.",
    "Hà Nội là thủ đô của Việt Nam.",
]
SHARES_IN_FLOAT = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2)  # of the dense layers, tried in turn
SAMPLE_TOKENS = 1024  # that show which layers suffer most


class Measured(NamedTuple):
    answers: Sequence[Any]
    seconds: float
    size: int


def _enough(count: int, goal: float) -> float:
    """The share of so many rows that shows, with 90% confidence, that new rows reach the goal."""
    return goal + 1.282 * math.sqrt(goal * (1 - goal) / count)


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
        self.model, self.tokenizer, settings = loading.open_checkpoint(
            source, options.settings(), fits_windows=True
        )
        settings = migrations.for_publishing(settings)
        self.length = settings["max_seq_length"]
        bundle = ModelBundle(self.model, {}, self.tokenizer, settings)
        self.inputs = interface.inputs(bundle.vocabulary or self.tokenizer.vocabulary)
        self.fields = json.loads(bundle.config_json())
        head = {
            name: getattr(self.model, name, None)
            for name in ("labels", "problem_type", "score_activation")
        }
        self.about: dict[str, Any] = describe(self.model, self.tokenizer, settings) | {
            "export_version": formats.FORMAT_VERSION,
            "format": self.format.name,
            "inputs": self.inputs,
            "outputs": interface.outputs(self.model),
            "head": head,
        }
        self._write_companions(bundle)
        inputs = [options.eval_file] if options.eval_file else []
        self.own_files.require_free([*staging.made_in(self.draft), self.format.file], inputs)

    def run(self) -> None:
        options = self.options
        source = trials.Source(options.eval_file, options, self.about)
        trial = trials.BY_MODEL[self.about["model"]](source) if options.eval_file else None
        self.write = self.module.writer(self.model, self.inputs, self.length)
        self.write(self.path, {})
        with _in_full_precision():
            self._check()
        if trial:
            self._report(trial)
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
        features, _ = classification.encode(self.tokenizer, texts, pairs, self.length)
        return {
            n: np.expand_dims(features[n], [*range(self.model.input_rank - 2)]) for n in self.inputs
        }

    def _check(self) -> None:
        """On short rows with padding and pairs, and on one of the greatest length."""
        run, worst = self.module.runner(self.path), 0.0
        for features in (
            self._features(PROBES, ["", *PROBES[:2]]),
            self._features([" ".join(PROBES * self.length)], None),
        ):
            found, is_real = (
                run({self.inputs[n]: v for n, v in features.items()}),
                features["input_mask"] == 1,
            )
            for name, expected in interface.compute(self.model, features).items():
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
        log.info(f"In float32 its outputs are those of the model, to {worst:.1e}.")

    def _measure(self, trial: trials.Trial) -> Measured:
        predictor = formats.predictor_of(
            self.module.runner(self.path),
            self.about,
            self.fields,
            self.tokenizer,
            self.options.batch_size,
        )
        began = time.perf_counter()
        return Measured(trial.ask(predictor), time.perf_counter() - began, self._size())

    def _size(self) -> int:
        return sum(
            os.path.getsize(os.path.join(self.draft, n))
            for n in os.listdir(self.draft)
            if n.startswith(self.format.file)
        )

    def _report(self, trial: trials.Trial) -> None:
        log.info(f"Trying float32 on {len(trial.texts):,} {trial.unit}.")
        results = {"float32": self._measure(trial)}
        if self.options.int8:
            results["int8"] = self._quantize(trial, results["float32"])
        scores = {name: trial.score(found.answers) for name, found in results.items()}
        scores = scores if all(scores.values()) else {name: {} for name in scores}
        rows: list[list[Any]] = [
            ["", "size", f"{trial.unit} a second", "agree", *scores["float32"]]
        ]
        for name, found in results.items():
            share = float(np.mean(trial.agree(results["float32"].answers, found.answers)))
            speed = len(trial.texts) / found.seconds
            rows.append(
                [name, amount(found.size), f"{speed:,.1f}", f"{share:.2%}", *scores[name].values()]
            )
            self.about.setdefault("trial", {})[name] = {
                "bytes": found.size,
                "rows_a_second": speed,
                "agreement": share,
                **scores[name],
            }
        log.info(
            f"\n{aligned(rows)}\n\nTo agree is to give {trial.meaning}."
            + (" The file has no labels to score by." if not scores["float32"] else "")
        )

    def _quantize(self, trial: trials.Trial, exact: Measured) -> Measured:
        """Leaves more and more of the layers that suffer most in float, until the answers agree."""
        surveyed, goal = int8.survey(self.model, self._sample(trial)), self.options.min_agreement
        by_harm, layers = sorted(surveyed, key=lambda name: -surveyed[name].harm), len(surveyed)

        def write(count: int) -> list[str]:
            for name in staging.made_in(self.draft):
                if name.startswith(self.format.file):
                    os.remove(os.path.join(self.draft, name))
            self.write(self.path, int8.chosen(self.model, surveyed, by_harm[:count]))
            return by_harm[:count]

        tried: dict[int, tuple[float, Measured]] = {}
        for count in sorted({round(share * layers) for share in SHARES_IN_FLOAT}):
            kept, found = write(count), self._measure(trial)
            tried[count] = float(np.mean(trial.agree(exact.answers, found.answers))), found
            log.info(
                f"With {count} of {layers} dense layers left in float, {tried[count][0]:.2%} agree."
            )
            if tried[count][0] >= min(_enough(len(found.answers), goal), 1):
                break
        else:
            kept = write(count := max(tried, key=lambda count: tried[count][0]))
        if (best := tried[count][0]) < goal:
            raise UsageError(
                f"At best int8 agrees with float32 on {best:.2%} of the {trial.unit}, and "
                f"{goal:.1%} are needed, so nothing was written. Leave out --int8; or, if that "
                f"will do, give --min_agreement={math.floor(best * 1000) / 1000:g}."
            )
        if 1 > goal > 0 and best < _enough(len(exact.answers), goal):
            log.warning(
                f"{len(exact.answers):,} {trial.unit} are too few to show that {goal:.1%} of new "
                "ones will agree. Give a larger --eval_file."
            )
        if kept:
            log.info(
                f"Left in float: {', '.join(kept)}. They were chosen on this file, so other rows "
                "may agree less."
            )
        self.about["left_in_float"] = kept
        return tried[count][1]

    def _sample(self, trial: trials.Trial) -> dict[str, Any]:
        rows = np.random.default_rng(0).permutation(len(trial.texts))[:32]
        features = self._features(
            [trial.texts[r] for r in rows], trial.pairs and [trial.pairs[r] for r in rows]
        )
        count = max(SAMPLE_TOKENS // features["input_ids"].shape[-1], 1)
        return {name: value[..., :count, :] for name, value in features.items()}

    def _put_in_place(self) -> None:
        folder, size = self.options.output_dir, self._size()
        files.gfile.makedirs(folder)
        lock = transaction.take_lock(folder)
        try:
            own_files = self._open_own_files()
            about = self.about | {"is_whole": True}
            own_files.replace(self.draft, [*own_files.entries], formats.ABOUT_FILE, about)
        finally:
            if lock:
                lock.release(force=True)
        log.info(
            f"Wrote {own_files.path(self.format.file)} ({amount(size)}), for rows of up to "
            f"{self.length} tokens."
        )
