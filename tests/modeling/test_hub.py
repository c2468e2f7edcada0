"""Opening a model by name, from a mirror on this machine that lists nothing."""

import hashlib
import http.server
import json
import threading
import time
import types

import huggingface_hub.constants
import huggingface_hub.utils._http
import numpy as np
import pytest
import safetensors.numpy
from helpers import CASES, read_json, released, run

from bertkit.data import Vocabulary
from bertkit.modeling import ModelError, Pretrained

OLD, NEW = "a" * 40, "b" * 40
FILES = {path.name: path.read_bytes() for path in (CASES / "models/chinese_chars_off").iterdir()}


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    state = types.SimpleNamespace(
        commits={OLD: dict(FILES)}, branches={"main": OLD}, failing={}, asked=[], after=lambda: None
    )
    state.code = None

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            revision, _, name = self.path.partition("/own/model/resolve/")[2].partition("/")
            state.asked.append((revision, name))
            commit = state.branches.get(revision, revision)
            content = state.commits.get(commit, {}).get(name)
            status = state.failing.get(name, 404 if content is None else 200)
            content = content if status == 200 else b""
            self.send_response(status)
            if state.code and name in state.failing:
                self.send_header("X-Error-Code", state.code)
            if status == 200:
                self.send_header("X-Repo-Commit", commit)
                self.send_header("ETag", hashlib.sha1(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            content = self.do_HEAD()
            state.after()
            self.wfile.write(content)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", address)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        # The library waits for seconds between its tries.
        impatient = types.SimpleNamespace(**vars(time) | {"sleep": lambda _: None})
        monkeypatch.setattr(huggingface_hub.utils._http, "time", impatient)
        yield state
        server.shutdown()


def go_offline(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)


def test_a_model_opens_by_name_and_then_offline(mirror, monkeypatch, caplog, capfd):
    model = Pretrained("own/model")
    assert model.revision == OLD
    assert {path.name: path.read_bytes() for path in model.folder.iterdir()} == FILES
    mirror.asked.clear()
    capfd.readouterr()
    Pretrained("own/model")
    assert mirror.asked == [("main", "config.json")]
    go_offline(monkeypatch)
    assert not Vocabulary.find(Pretrained("own/model").folder).do_lower_case
    assert not caplog.messages and capfd.readouterr() == ("", "")


def test_all_files_come_from_the_commit_of_the_config(mirror):
    mirror.commits[NEW] = FILES | {"vocab.txt": b"another"}
    mirror.after = lambda: mirror.branches.update(main=NEW)
    assert (Pretrained("own/model").folder / "vocab.txt").read_bytes() == FILES["vocab.txt"]
    assert Pretrained("own/model").revision == NEW


def test_a_revision_is_asked_for_and_recorded(mirror, tmp_path):
    mirror.commits[NEW], mirror.branches = FILES, {"main": NEW, "v1.0": OLD}
    assert Pretrained(f"own/model@{OLD}").revision == OLD
    (tmp_path / "new.csv").write_text("text\nthe soup\n")
    flags = {"predict_file": tmp_path / "new.csv", "output_dir": tmp_path / "out"}
    run("run_classifier", "--do_predict --init_checkpoint=own/model@v1.0", **flags)
    assert read_json(tmp_path / "out" / "run.json")["revision"] == OLD
    with pytest.raises(ModelError, match="nor a model .* its revision"):
        Pretrained("own/model@v2")


@pytest.mark.parametrize("status", [403, 500])
def test_only_a_404_means_that_a_file_is_absent(mirror, status, monkeypatch):
    mirror.failing["tokenizer_config.json"] = status
    with pytest.raises(ModelError, match=f"at tokenizer_config.json .HTTP {status}"):
        Pretrained("own/model")
    with monkeypatch.context() as patch, pytest.raises(ModelError, match="tokenizer_config.json"):
        go_offline(patch)
        Pretrained("own/model")
    mirror.failing.clear()
    assert (Pretrained("own/model").folder / "tokenizer_config.json").exists()


def test_a_request_that_is_denied_is_not_noted_as_an_absent_file(mirror):
    mirror.failing["tokenizer_config.json"], mirror.code = 404, "RepoNotFound"
    with pytest.raises(ModelError, match="hf auth login"):
        Pretrained("own/model")
    mirror.failing.clear()
    assert (Pretrained("own/model").folder / "tokenizer_config.json").exists()


def test_a_model_that_another_program_cached_opens_offline_and_says_what_it_could_not_check(
    mirror, monkeypatch, caplog
):
    for name in FILES:
        huggingface_hub.hf_hub_download("own/model", name)
    go_offline(monkeypatch)
    assert Pretrained("own/model").revision == OLD
    assert "without special_tokens_map.json, added_tokens.json." in caplog.text


def test_shards_are_found_by_their_index(mirror):
    files = mirror.commits[OLD]
    weights = safetensors.numpy.load(files.pop("model.safetensors"))
    with pytest.raises(ModelError, match="no model.safetensors"):
        Pretrained("own/model")
    places = {name: f"part{index % 2}.safetensors" for index, name in enumerate(weights)}
    files = files | {"model.safetensors.index.json": json.dumps({"weight_map": places}).encode()}
    for shard in set(places.values()):
        files[shard] = safetensors.numpy.save(
            {n: weights[n] for n in weights if places[n] == shard}
        )
    mirror.commits[NEW], mirror.branches["main"] = files, NEW
    opened = Pretrained("own/model").weights
    np.testing.assert_equal({name: stored.read() for name, stored in opened.items()}, weights)


def test_the_tests_skip_a_model_that_is_out_of_reach_and_not_a_loader_that_fails(mirror):
    with pytest.raises(pytest.skip.Exception):
        released("own/other")
    mirror.commits[OLD]["model.safetensors"] = b"cut"
    with pytest.raises(ModelError, match="damaged"):
        released("own/model")
