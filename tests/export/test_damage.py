"""An export reads the same with Git's CRLF, and is refused if it has changed in any other way."""

import json
import os
import shutil
import tarfile

import pytest
from helpers import FAMILIES, PRETRAINED, ROOT, TOPICS, plain, run

import bertkit
from bertkit import runtime
from bertkit.data import Vocabulary
from bertkit.export.bundle import add_for_other_servers
from bertkit.runtime import vocabulary

TEXTS = [text for text, _ in TOPICS]
ROWS = [{"text": text, "label": label} for text, label in TOPICS]
SCHEMES = ["mpnet", "roberta", "xlm-roberta", "phobert", "deberta", "modernbert", "mmbert"]


def with_crlf(source, folder):
    """Copies a folder with the line endings that Git on Windows would check out."""
    shutil.copytree(source, folder)
    for path in folder.rglob("*"):
        if path.suffix in (".txt", ".json", ".codes", ".md"):
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    return folder


@pytest.fixture(scope="module")
def export(trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    run("export", str(trained("classifier")), format="onnx", output_dir=folder)
    return folder


@pytest.mark.parametrize(
    "source", [PRETRAINED, *(FAMILIES / name for name in SCHEMES)], ids=lambda path: path.name
)
def test_every_kind_of_vocabulary_reads_the_same_with_crlf(source, tmp_path):
    (written := tmp_path / "lf").mkdir()
    Vocabulary.find(source).write(str(written / "vocab.txt"))
    (written / "config.json").write_text("{}")
    add_for_other_servers(str(written), Vocabulary.find(source))
    rewritten = with_crlf(written, tmp_path / "crlf")
    assert vocabulary.read(rewritten) == vocabulary.read(written)
    assert Vocabulary.find(rewritten) == Vocabulary.find(written)


def test_an_export_with_crlf_serves_and_scores_the_same(export, tmp_path):
    model = bertkit.load(with_crlf(export, tmp_path / "crlf"))
    assert [answer.label for answer in model(TEXTS)] == [label for _, label in TOPICS]
    assert model(TEXTS) == bertkit.load(export)(TEXTS)
    assert bertkit.evaluate(model, ROWS).metrics["accuracy"] == 1


@pytest.mark.slow
def test_a_phobert_embedder_with_crlf_gives_the_same_vectors(tmp_path):
    model = bertkit.modeling.BertEmbedder.from_pretrained(FAMILIES / "phobert")
    model.save_pretrained(tmp_path / "model")
    Vocabulary.find(FAMILIES / "phobert").write(str(tmp_path / "model" / "vocab.txt"))
    run("export", str(tmp_path / "model"), format="onnx", output_dir=tmp_path / "export")
    expected = plain(bertkit.load(tmp_path / "model").encode(TEXTS))
    for name in ("model", "export"):
        vectors = bertkit.load(with_crlf(tmp_path / name, tmp_path / f"crlf-{name}")).encode(TEXTS)
        assert plain(vectors) == pytest.approx(expected, abs=1e-4)
    (tmp_path / "export" / "bpe.codes").unlink()  # without which it would be read as WordPiece
    with pytest.raises(ValueError, match="bpe.codes is missing"):
        bertkit.load(tmp_path / "export")


@pytest.mark.parametrize("name", ["onnx", "int8", "litert", "tagger_onnx"])
def test_a_released_versions_export_reads_with_crlf_and_is_refused_if_cut(name, tmp_path):
    with tarfile.open(ROOT / "tests" / "stored" / "eefed62.tar.xz") as archive:
        archive.extractall(tmp_path, [one for one in archive if one.name.startswith(f"{name}/")])
    folder = with_crlf(tmp_path / name, tmp_path / "crlf")
    assert runtime.load(folder)(TEXTS) == runtime.load(tmp_path / name)(TEXTS)
    os.truncate(folder / "vocab.txt", (folder / "vocab.txt").stat().st_size - 20)
    with pytest.raises(ValueError, match="vocab.txt is cut short"):
        runtime.load(folder)


DAMAGE = {
    "cut at a line": lambda content: content[: content.rfind(b"\n", 0, len(content) // 2) + 1],
    "one bit": lambda content: content[:99] + bytes([content[99] ^ 1]) + content[100:],
}


@pytest.mark.parametrize("how", DAMAGE)
def test_each_damaged_file_is_refused_by_name(how, export, tmp_path):
    folder = shutil.copytree(export, tmp_path / "copy")
    paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
    assert len(paths) == 6
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(DAMAGE[how](content))
        for load in (runtime.load, bertkit.load):
            with pytest.raises(ValueError, match=f"is damaged: {path.name} .* Copy it again"):
                load(folder)
        with pytest.raises(ValueError, match=path.name):
            bertkit.evaluate(folder, ROWS)
        path.write_bytes(content)


def test_a_changed_label_or_a_lost_version_is_refused(export, tmp_path):
    folder = shutil.copytree(export, tmp_path / "copy")
    about = json.loads((folder / "bertkit.json").read_text())
    head = about["head"] | {"labels": about["head"]["labels"][::-1]}
    for change in ({"head": head}, {"export_version": None}):
        (folder / "bertkit.json").write_text(json.dumps(about | change))
        with pytest.raises(ValueError, match="is damaged: bertkit.json"):
            runtime.load(folder)


def test_evaluate_uses_the_tokenizer_that_serves(export):
    model = bertkit.load(export)
    model.origin.tokenize._of_word = lambda word: [(1, 0, len(word))] if word else []
    served = [
        answer.label == label for answer, (_, label) in zip(model(TEXTS), TOPICS, strict=True)
    ]
    assert bertkit.evaluate(model, ROWS).metrics["accuracy"] == sum(served) / len(served) < 0.8


@pytest.mark.slow
def test_a_saved_model_is_not_scored_with_a_damaged_vocabulary(trained, tmp_path):
    folder = with_crlf(trained("classifier") / "saved_model", tmp_path / "crlf")
    model = bertkit.load(folder)
    assert bertkit.evaluate(model, ROWS).metrics["accuracy"] == 1
    path = folder / "assets.extra" / "vocab.txt"
    path.write_bytes(DAMAGE["cut at a line"](path.read_bytes()))
    with pytest.raises(ValueError, match="assets.extra/vocab.txt is cut short"):
        bertkit.evaluate(folder, ROWS)
