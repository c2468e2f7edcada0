"""pytorch_model.bin gives its weights, and none of its code is run."""

import json
import os
import pickle
import shutil
import sys
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
import tensorflow as tf
from helpers import FAMILIES, in_peers, refusal

import bertkit
from bertkit.modeling import BertPretrainer, ModelError, Pretrained
from bertkit.modeling.checkpoints import torch_files
from bertkit.storage import scope, staging

FORMATS = ["zip", "stream"]


def twin(folder, format="zip"):
    shutil.copytree(
        FAMILIES / "electra",
        folder,
        ignore=shutil.ignore_patterns("*.safetensors"),
        dirs_exist_ok=True,
    )
    return shutil.copy(FAMILIES / f"electra-{format}.bin", folder / "pytorch_model.bin")


def weights(source):
    return BertPretrainer.from_pretrained(source).get_weights()


@pytest.mark.parametrize("format", FORMATS)
def test_it_has_the_weights_of_its_safetensors_twin(format, tmp_path):
    path, expected = twin(tmp_path, format), weights(FAMILIES / "electra")
    for source in (tmp_path, path):
        np.testing.assert_equal(weights(source), expected)
    assert "torch" not in sys.modules

    path.rename(tmp_path / "pytorch_model-1.bin")
    index = {"weight_map": {"any": "pytorch_model-1.bin"}}
    (tmp_path / "pytorch_model.bin.index.json").write_text(json.dumps(index))
    remote = f"ram://{tmp_path.name}"
    for file in tmp_path.iterdir():
        tf.io.gfile.copy(str(file), f"{remote}/{file.name}")
    with scope.opened():
        np.testing.assert_equal(weights(staging.open_pretrained(remote)), expected)


def test_safetensors_are_preferred(tmp_path):
    twin(tmp_path).write_bytes(b"not read")
    with pytest.raises(ModelError, match="pytorch_model.bin is damaged"):
        Pretrained(tmp_path)
    shutil.copy(FAMILIES / "electra" / "model.safetensors", tmp_path)
    assert Pretrained(tmp_path).weights


class Calls:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def write(path, format, index):
    if format == "zip":
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("archive/data.pkl", index)
    else:
        path.write_bytes(b"".join(map(pickle.dumps, (torch_files.MAGIC, 1001, {}))) + index)


@pytest.mark.parametrize("protocol", [2, 5])
@pytest.mark.parametrize("format", FORMATS)
def test_any_other_function_is_refused_and_not_called(format, protocol, tmp_path):
    path, trace = twin(tmp_path), tmp_path / "it ran"
    index = pickle.dumps({"weight": Calls(os.mkdir, (str(trace),))}, protocol)
    write(path, format, index)
    assert f"it names '{os.name}.mkdir'" in refusal("predict", str(tmp_path), "A [MASK].")
    assert not trace.exists()
    pickle.loads(index)  # as PyTorch once did
    assert trace.exists()


@pytest.mark.parametrize("format", FORMATS)
def test_no_module_that_it_names_is_imported(format, tmp_path, monkeypatch):
    (tmp_path / "own_module.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    path = twin(tmp_path)
    for name in (b"own_module\nf", b"torch\nload", b"collections\nOrderedDict.fromkeys"):
        write(path, format, b"c" + name + b"\n.")
        with pytest.raises(ModelError, match="Nothing was run"):
            bertkit.load(tmp_path)


@pytest.mark.parametrize("format", FORMATS)
def test_a_damaged_file_gets_a_message(format, tmp_path):
    path, rng = twin(tmp_path, format), np.random.default_rng(0)
    whole = path.read_bytes()
    for size in (0, 1, 100, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(ModelError, match="is damaged"):
            Pretrained(tmp_path)
    refused = 0
    for place in rng.integers(0, 4000, 150):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :])
        try:
            [read() for _, read in torch_files.read_index(path).values()]
        except ModelError:
            refused += 1
    assert refused > 50


IN_OTHER_TYPES = """
import sys, torch

values = torch.arange(6.0).reshape(2, 3)
kinds = torch.float16, torch.bfloat16, torch.float64, torch.int64
tensors = {str(kind): values.to(kind) for kind in kinds} | {"parameter": torch.nn.Parameter(values)}
tensors["with attributes"] = torch.nn.Parameter(values)
tensors["with attributes"]._is_hf_initialized = True
torch.save(tensors, f"{sys.argv[1]}/types.bin")
torch.save({"a.weight": values.to(torch.int8)}, f"{sys.argv[1]}/quantized.bin")
torch.save({"model": tensors, "epoch": 3}, f"{sys.argv[1]}/training.bin")
"""


@pytest.mark.peers
def test_other_types_and_other_contents(tmp_path):
    in_peers(IN_OTHER_TYPES, tmp_path)
    found = [read() for _, read in torch_files.read_index(tmp_path / "types.bin").values()]
    np.testing.assert_array_equal(found, [np.arange(6).reshape(2, 3)] * 6)
    for name, cause in {"quantized": "has quantized", "training": "not a table of weights"}.items():
        with pytest.raises(ModelError, match=cause):
            Pretrained(tmp_path / f"{name}.bin")


AS_VIEWS = """
import sys, torch

whole = torch.arange(1e6).reshape(1000, 1000)
views = {"row": whole[7], "column": whole[:, 7], "empty": whole[:0], "last": whole[-1]}
torch.save(views, sys.argv[1], _use_new_zipfile_serialization=sys.argv[2] == "zip")
"""


@pytest.mark.peers
@pytest.mark.parametrize("format", FORMATS)
def test_a_view_is_read_without_the_rest_of_its_storage(format, tmp_path, monkeypatch):
    in_peers(AS_VIEWS, path := tmp_path / "views.bin", format)
    index, crc32, checked = torch_files.read_index(path), zlib.crc32, []
    monkeypatch.setattr(zlib, "crc32", lambda data: checked.append(len(data)) or crc32(data))
    tracemalloc.start()
    found = [read() for _, read in index.values()]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 400_000 and checked == [4_000_000] * (format == "zip")
    whole = np.arange(1e6).reshape(1000, 1000)
    np.testing.assert_equal(found, [whole[7], whole[:, 7], whole[:0], whole[-1]])


def test_a_compressed_archive_is_read_and_a_changed_weight_is_noticed(tmp_path):
    path, expected = twin(tmp_path), weights(FAMILIES / "electra")
    whole = path.read_bytes()
    with zipfile.ZipFile(FAMILIES / "electra-zip.bin") as plain:
        content = {name: plain.read(name) for name in plain.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as compressed:
        for name, data in content.items():
            compressed.writestr(name, data)
    np.testing.assert_equal(weights(tmp_path), expected)

    place = whole.index(max((v for n, v in content.items() if "/data/" in n), key=len)) + 100
    path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
    with pytest.raises(ModelError, match="is damaged"):
        weights(tmp_path)
