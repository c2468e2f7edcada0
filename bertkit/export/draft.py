"""An export while it is still in a scratch folder, where it can be written again and measured."""

import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from ..data.io import files
from ..data.tokenization import tokenizer_file
from ..display.reporting import log
from ..errors import flag
from ..interface import Predictions, Run, Task
from ..modeling.checkpoints import sentence_modules
from ..runtime.engines import ENGINES
from ..runtime.export import FORMAT_VERSION, Export
from ..storage import staging
from . import formats, int8, tensors
from .bundle import ModelBundle, add_for_other_servers
from .saved_model import describe


class Measured(NamedTuple):
    predictions: Predictions
    seconds: float
    size: int  # of the model file, in bytes


class Draft:
    """A scratch folder with a task's config and tokenizer. `write_model` adds the model file.

    Attributes:
        inputs: The name of each of the file's inputs, by the name of our feature.
        about: The contents of bertkit.json, which is written when the draft is put in place.
    """

    def __init__(self, task: Task, file_format: formats.Format, batch_size: int) -> None:
        self.task, self.format, self.batch_size = task, file_format, batch_size
        self.folder = staging.scratch()
        self.path = os.path.join(self.folder, file_format.file)
        bundle = ModelBundle(task.model, {}, task.tokenizer, task.settings)
        self.inputs = tensors.inputs(bundle.vocabulary or task.tokenizer.vocabulary)
        self.about: dict[str, Any] = describe(task) | {
            "export_version": FORMAT_VERSION,
            "format": file_format.name,
            "inputs": self.inputs,
            "outputs": tensors.outputs(task.model),
        }
        self._write_config_and_tokenizer(bundle)
        self._writer: Any = None  # made at the first write, because it traces the model

    def write_model(self, in_int8: int8.InInt8) -> None:
        """Writes the model file with these weights in int8, replacing any earlier version."""
        if self._writer is None:
            self._writer = self.format.load().writer(self.task.model, self.inputs, self.task.length)
        for path in self._model_files():
            os.remove(path)
        self._writer(self.path, in_int8)

    def size(self) -> int:
        """Returns the size of the model file, in bytes."""
        return sum(map(os.path.getsize, self._model_files()))

    def as_export(self) -> Export:
        """Opens the draft as the runtime would, with `about` as it reads back from JSON."""
        return Export(self.folder, json.loads(json.dumps(self.about)))

    def as_run(self) -> Run:
        """Opens the model file as a function from features to outputs."""
        _, open_engine = ENGINES[self.format.name]
        return formats.as_run(open_engine(self.path, self.about), self.about, self.batch_size)

    def measure(self, data: Any) -> Measured:
        """Predicts `data` with the model file, and times the prediction."""
        run = self.as_run()
        began = time.perf_counter()
        predictions = self.task.predict(data, run)
        return Measured(predictions, time.perf_counter() - began, self.size())

    def _model_files(self) -> list[str]:
        """A large ONNX model keeps its weights in a second file, whose name extends the first's."""
        names = [name for name in os.listdir(self.folder) if name.startswith(self.format.file)]
        return [os.path.join(self.folder, name) for name in names]

    def _write_config_and_tokenizer(self, bundle: ModelBundle) -> None:
        model, length, vocabulary = self.task.model, self.task.length, bundle.vocabulary
        assert vocabulary
        files.write_json(os.path.join(self.folder, "config.json"), json.loads(bundle.config_json()))
        vocabulary.write(os.path.join(self.folder, "vocab.txt"), length)
        add_for_other_servers(self.folder, vocabulary)
        if modules := getattr(model, "modules", None):
            sentence_modules.write_pooling(Path(self.folder), modules, model.config.hidden_size)

        tokenizer = tokenizer_file.compose(
            vocabulary, length, is_fixed=self.format.has_fixed_length
        )
        if not tokenizer:
            log.warning(
                "The export has no tokenizer.json, because the tokenizers library cannot represent "
                "PhoBERT's tokenizer. Transformers and bertkit use vocab.txt and bpe.codes instead."
            )
            return
        files.write_json(os.path.join(self.folder, "tokenizer.json"), tokenizer, indent=None)
        if self.about.get("pairs") and (length - vocabulary.template.framing) % 2:
            log.info(
                "When both texts of a pair are truncated, bertkit gives the odd token to the first "
                "text, but the tokenizers library gives it to the longer one. To get the same "
                f"tokens from both, export with {flag('max_seq_length', length - 1)}."
            )
