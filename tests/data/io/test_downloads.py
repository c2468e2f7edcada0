"""Downloads, from a server on this machine."""

import functools
import hashlib
import http.server
import threading
import zipfile
from pathlib import Path

import pytest
from helpers import ORIGINAL, PRETRAINED, read_json, refusal, run

from bertkit.data import DataError
from bertkit.data.io import downloads


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("BERTKIT_DATA", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def publish(tmp_path, cache):
    """Puts bytes on the server, as the known content of a source."""
    served = tmp_path / "served"
    served.mkdir()
    server = http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    )
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

    def publish(name, content):
        assert name in downloads.SOURCES
        path = served / name.replace("/", "-")
        path.write_bytes(content)
        downloads.SOURCES[name] = downloads.Source(
            f"http://127.0.0.1:{server.server_port}/{path.name}",
            hashlib.sha256(content).hexdigest(),
        )
        return path

    yield publish
    server.shutdown()
    server.server_close()


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


@pytest.mark.slow
def test_the_squad_command_downloads_what_is_missing(publish, cache, tmp_path, monkeypatch):
    questions = (ORIGINAL / "questions.json").read_bytes()
    publish("squad/train-v1.1.json", questions)
    (cache / "squad").mkdir(parents=True)
    (cache / "squad" / "dev-v1.1.json").write_bytes(
        questions
    )  # the user's own: its hash is not checked
    monkeypatch.chdir(tmp_path)
    printed = run(
        "run_squad",
        "--learning_rate=5e-5 --num_train_epochs=3 --doc_stride=24 --max_query_length=16",
        init_checkpoint=PRETRAINED,
    )
    assert printed.count("Downloading") == 1
    assert files_in(cache) == ["squad/dev-v1.1.json", "squad/train-v1.1.json"]
    assert read_json("output/squad/metrics.json")["eval_examples"] == 8
    assert Path("output/squad/saved_model/saved_model.pb").exists()


def test_a_zip_never_replaces_the_users_files(publish, cache, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("RTE/train.tsv", "RTE/dev.tsv", "RTE/original/big.tsv"):
            archive.writestr(name, "theirs")
    publish("glue/RTE", (tmp_path / "a.zip").read_bytes())
    (cache / "glue" / "RTE").mkdir(parents=True)
    (cache / "glue" / "RTE" / "dev.tsv").write_text("mine")
    assert [
        Path(downloads.fetch(f"glue/RTE/{split}.tsv")).read_text() for split in ("train", "dev")
    ] == ["theirs", "mine"]
    assert files_in(cache) == ["glue/RTE/dev.tsv", "glue/RTE/train.tsv"]


def test_mrpc_is_put_together_from_microsofts_files(publish):
    header = "\t#1 ID\t#2 ID\t#1 String\t#2 String\n"
    publish(
        "glue/MRPC/msr_paraphrase_train.txt",
        f'\ufeffQuality{header}1\t1\t2\t"a\tb\n0\t3\t4\tc\td\n'.encode(),
    )
    publish("glue/MRPC/msr_paraphrase_test.txt", f"\ufeffQuality{header}1\t5\t6\te\tf\n".encode())
    publish("glue/MRPC/mrpc_dev_ids.tsv", b"3\t4\n")
    assert [
        Path(downloads.fetch(f"glue/MRPC/{split}.tsv")).read_text()
        for split in ("train", "dev", "test")
    ] == [
        f'Quality{header}1\t1\t2\t"a\tb\n',
        f"Quality{header}0\t3\t4\tc\td\n",
        f"index{header}0\t5\t6\te\tf\n",
    ]


def test_a_wrong_download_leaves_no_file(publish, cache):
    publish("swag/val.csv", b"the whole file").write_bytes(b"the wh")
    with pytest.raises(DataError, match="SHA-256 differs"):
        downloads.fetch("swag/val.csv")
    assert files_in(cache) == []


def test_offline_the_message_gives_the_address_and_the_place(cache, tmp_path):
    message = refusal("run_swag", output_dir=tmp_path / "out")
    assert downloads.SOURCES["swag/train.csv"].address in message
    assert f"save it as {cache / 'swag' / 'train.csv'}" in message
