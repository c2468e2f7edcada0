import contextlib
import functools
import gc
import os
import socket

import filelock
import pytest

from bertkit.cli import process

os.environ.pop("TF_CONFIG", None)
# Without bfloat16 instructions, every CPU gives the automatic recipe the same precision.
os.environ.setdefault("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_VNNI")
process.import_tensorflow(to_train=True)

import shortcuts  # noqa: E402
import tensorflow as tf  # noqa: E402
from helpers import ORIGINAL, TASK_FILES, TRAINED, run, saved_models  # noqa: E402

from bertkit.data import Tokenizer  # noqa: E402
from bertkit.data.io import downloads  # noqa: E402

# For the tests with replicas. It cannot be done once TensorFlow has started.
tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 4
)
tf.config.list_logical_devices()  # starts it, whichever test comes first
# Tracing makes many objects, and each search for garbage would go through TensorFlow's own too.
gc.freeze()
gc.set_threshold(100_000)
shortcuts.record_no_stacks()


@pytest.fixture(autouse=True)
def no_outside_world(monkeypatch, closed_port):
    """No test may reach a data set's real address, or build a real TPU resolver."""
    nowhere = {
        name: source._replace(address=f"http://127.0.0.1:{closed_port}/{name}")
        for name, source in downloads.SOURCES.items()
    }
    monkeypatch.setattr(downloads, "SOURCES", nowhere)
    monkeypatch.setattr(tf.distribute.cluster_resolver, "TPUClusterResolver", None)


@pytest.fixture(autouse=True)
def saved_models_if_opened(request):
    marker = request.node.get_closest_marker("saved_models")
    with saved_models(not marker or marker.args[0]):
        yield


def pytest_collection_modifyitems(items):
    """Starts the longest tests first, so that no core is left to finish one alone."""
    longest = {
        "test_a_released_model_gives_transformers_answers",
        "test_every_script_on_two_workers_with_micro_batches",
        "test_ten_trainings_do_not_grow_the_process",
        "test_the_demo",
        "test_tiny_retrieves_squads_paragraphs",
    }
    items.sort(key=lambda item: item.name not in longest)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """The reference, the manual's pages and real data get the graphs that users get.

    As a fixture, this would come too late for a module's fixtures, whose bits tests compare.
    """
    whole = {"optimized", "real", "test_reference.py", "test_docs.py", "test_project.py"}
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": False})
    with contextlib.nullcontext() if whole & {*item.keywords} else shortcuts.compiling_less():
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    item.setup, item.runtest = shortcuts.with_room(item.setup), shortcuts.with_room(item.runtest)


@pytest.fixture(autouse=True, scope="session")
def shared_tokenizers():
    """Tracing a tokenizer is a tenth of a small run, so those of one small vocabulary share it."""
    build, firsts = Tokenizer.__init__, {}

    @functools.wraps(build)
    def build_and_share(self, *arguments, **options):
        build(self, *arguments, **options)
        if len(self.vocabulary) < 2000:
            first = firsts.setdefault((self.vocabulary, options.get("normalize", True)), self)
            for name in {"_graph", "table", "split_words", "match_pieces"} & {*vars(first)}:
                setattr(self, name, getattr(first, name))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Tokenizer, "__init__", build_and_share)
        yield


@pytest.fixture(scope="session")
def closed_port():
    """A port of our own on which nothing listens."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture(scope="session")
def task_files(tmp_path_factory):
    """Small files for each task, which the reference vocabulary can spell."""
    folder = tmp_path_factory.mktemp("tasks")
    for name, text in TASK_FILES.items():
        (folder / name).write_text(text, encoding="utf-8")
    return folder


@pytest.fixture(scope="session")
def commands(task_files):
    """For each head: its script, and the flags that name its data."""

    def thrice(path):
        return dict.fromkeys(["train_file", "eval_file", "predict_file"], path)

    windows = {"max_seq_length": 64, "doc_stride": 24, "max_query_length": 16}
    return {
        "classifier": ("run_classifier", thrice(task_files / "topics.csv")),
        "regression": ("run_classifier", thrice(task_files / "scores.jsonl")),
        "squad": ("run_squad", thrice(ORIGINAL / "questions.json") | windows),
        "ner": ("run_ner", thrice(task_files / "tags.conll") | {"max_seq_length": 16}),
        "swag": ("run_swag", thrice(task_files / "swag.csv")),
    }


@pytest.fixture(scope="session")
def trained(tmp_path_factory, commands):
    """Gives the output folder of a head that has been trained, by its script, to fit its data."""
    base = tmp_path_factory.getbasetemp()
    root = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "trained"
    root.mkdir(exist_ok=True)

    def train(kind):
        records = {"input_file": ORIGINAL / "examples.tfrecord"}
        script, files = commands.get(kind) or ("run_pretraining", records)
        if not (root / kind).exists():
            with saved_models(True), shortcuts.compiling_less():  # whichever test asks first
                run(script, output_dir=root / kind, **files, **TRAINED[kind])
        return root / kind

    def folder(kind):
        with filelock.FileLock(root / f"{kind}.lock"):  # the test processes share the models
            return train(kind)

    return folder
