"""`bertkit.Retriever` and `bertkit search`: keywords, the mix, and a folder's passages."""

import json
import random
from pathlib import Path

import numpy as np
import pytest
from helpers import DOCUMENTS, PRETRAINED, in_peers, python, real_data, refusal, released, run
from sklearn.metrics import ndcg_score

import bertkit
from bertkit.runtime.search import DEFAULT_EMBEDDERS, documents, index, judgments
from bertkit.runtime.search.keywords import Keywords
from bertkit.runtime.vectors import unit

PASSAGES = [text for document in DOCUMENTS for text in document]


@pytest.fixture(scope="module")
def model():
    from bertkit.data import Tokenizer
    from bertkit.export import loading
    from bertkit.modeling import BertEmbedder
    from bertkit.tasks.embedding.task import Embedding

    tokenizer, embedder = (
        Tokenizer(PRETRAINED / "vocab.txt"),
        BertEmbedder.from_pretrained(PRETRAINED),
    )
    return loading.predictor_of(Embedding(tokenizer, {"max_seq_length": 48}, embedder), 32)


@pytest.fixture
def handbook(tmp_path):
    files = {
        "a.txt": "\ufeff" + "\r\n".join(DOCUMENTS[0]),
        "part/b.MD": "".join(f"## Part {n}\n\n{t}\n\n" for n, t in enumerate(DOCUMENTS[1])),
        "part/empty.md": " \n",
        "scan.pdf": "%PDF",
        ".git/notes.txt": "Hidden.",
    }
    for name, text in files.items():
        (path := tmp_path / "handbook" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    return tmp_path / "handbook"


@pytest.mark.parametrize(
    "passages, query",
    [
        (["The cat is on the mat.", "She was running to the shops."], "Who RUNS a shop?"),
        (["It is the desk for them.", "This is the desk for IT."], "the IT desk"),
        (["Sinh học là khoa học.", "Học sinh đến trường."], "học sinh"),
        (["Hà Nội là thủ đô.", "Đội bóng hòa nhau."], "doi bong"),
        (["Hà Nội là thủ đô.", "Văn hóa của làng."], "văn hoá"),
        (["北京是中国的首都。", "我喜欢吃苹果。"], "苹果多少钱"),
        (["แมวนอนหลับ", "ฉันชอบกินข้าว"], "กินข้าว"),
        (["Der Hund schläft.", "Die Straße ist lang."], "STRASSE"),
    ],
)
def test_keywords_match_in_any_language(passages, query):
    first, second = Keywords(passages).scores(query)
    assert second > first


def test_bm25_follows_its_formula():
    scores = Keywords(["the red fox", "the red red hen hen", "the dog"]).scores("a red")
    idf, mean_length = np.log(1 + 1.5 / 2.5), 7 / 3
    expected = [
        idf * n / (n + 1.5 * (0.25 + 0.75 * size / mean_length)) for n, size in [(1, 2), (2, 4)]
    ]
    assert scores == pytest.approx([*expected, 0])
    assert Keywords(["?", ""]).scores("red").tolist() == [0, 0]


def test_a_weak_keyword_match_does_not_beat_the_vectors_and_a_strong_one_does():
    cosines = np.random.default_rng(0).normal(0, 0.1, (1, 1000))
    cosines[0, :2] = 0.6, 0.4
    for bm25, first in {2: 0, 12: 1}.items():
        scores = index.Scores(cosines, bm25 * np.eye(1, 1000, 1))
        assert scores.mixed(index.KEYWORD_WEIGHT).argmax() == first


def test_graded_ndcg_is_scikit_learns_whatever_the_blocks(monkeypatch):
    monkeypatch.setattr(index, "SCORES_AT_ONCE", 70)
    rng = np.random.default_rng(0)
    grades, scores = rng.integers(1, 5, (9, 30)) * (rng.random((9, 30)) < 0.4), rng.random((9, 30))
    judged = judgments.Judgments({tuple(at): grades[tuple(at)] for at in np.argwhere(grades)})
    ranks = np.concatenate([judged.ranks(block, scores[block]) for block in index.blocks(9, 30)])
    assert judged.ndcg(ranks).mean() == pytest.approx(ndcg_score(grades, scores, k=10))


def test_a_weight_is_fitted_only_if_it_is_clearly_better():
    noise = np.random.default_rng(0).normal(0.5, 0.002, (len(judgments.WEIGHTS), 50))
    assert judgments.best_weight(noise) == index.KEYWORD_WEIGHT
    noise[3] += 0.1
    assert judgments.best_weight(noise) == judgments.WEIGHTS[3]
    assert judgments.cross_validated(noise) == pytest.approx(noise[3])


def test_searching_passages(model):
    retriever = bertkit.Retriever(np.array(PASSAGES), model)
    hit, *others = retriever.search(PASSAGES[9], k=3)
    assert hit == (9, hit.score, PASSAGES[9], None, 0, len(PASSAGES[9]))
    assert hit.score > others[0].score >= others[1].score
    assert [hits[0].index for hits in retriever.search(PASSAGES[:5])] == [0, 1, 2, 3, 4]
    assert len(bertkit.Retriever([" ", *PASSAGES], model).search("?", k=1000)) == len(PASSAGES)

    vectors = model.encode(PASSAGES)
    cosines = vectors @ model.encode("bread") / np.linalg.norm(vectors, axis=1)
    given = bertkit.Retriever(PASSAGES, model, vectors=vectors, keyword_weight=0)
    assert [hit.index for hit in given.search("bread")] == np.argsort(-cosines)[:10].tolist()
    cut = bertkit.Retriever(PASSAGES, model, vectors=vectors[:, :8], keyword_weight=0)
    assert cut.search(PASSAGES[3])[0].index == 3


def test_fitting_follows_the_method_that_is_right(model):
    queries = [" ".join(sorted(text.split(), key=len)[-1:]) for text in PASSAGES]
    retriever = bertkit.Retriever(PASSAGES, model)
    retriever.vectors[:] = unit(np.random.default_rng(0).normal(size=retriever.vectors.shape))
    assert retriever.fit(queries, range(len(queries))).keyword_weight >= 0.65
    for relevant, cause in {(0,): "passages for 1", (0, 999): r"relevant\[1\] has 999"}.items():
        with pytest.raises(ValueError, match=cause):
            retriever.fit(queries[:2], relevant)
    for relevant in ({0: [2]}, [[False, True]], [{1: np.inf}]):
        with pytest.raises(ValueError, match="relevant"):
            retriever.fit(queries[:1], relevant)


def test_a_reranker_orders_the_hits(model, trained):
    reranker = bertkit.load(trained("regression"))
    hits = bertkit.Retriever(PASSAGES[:8], model, reranker).search("bread", k=3)
    expected = reranker.rank("bread", PASSAGES[:8])[:3]
    assert [hit.index for hit in hits] == [at for at, _ in expected]
    assert [hit.score for hit in hits] == pytest.approx([score for _, score in expected], abs=1e-4)


def test_a_folder_is_split_at_sentences_and_keeps_its_offsets(model, handbook, caplog):
    retriever = bertkit.Retriever(handbook, model)
    assert "Skipped 1 of 4 files" in caplog.text
    assert {Path(p.source).name for p in retriever.passages} == {"a.txt", "b.MD"}
    for text, source, start, end in retriever.passages:
        assert Path(source).read_text("utf-8")[start:end] == text and text.endswith((".", "!", "?"))
        assert not model.vectors(text).truncated
        assert text.startswith("## ") == source.endswith("MD")
    assert DOCUMENTS[1][2] in retriever.search(DOCUMENTS[1][2])[0].text


def test_a_heading_stays_with_its_table():
    text = "# Error codes\n\n" + "| E1 | no paper |\n" * 40
    first, *_ = documents.split({"a": text}, lambda texts: [len(t) // 3 for t in texts], 40)
    assert first.text.startswith("# Error codes\n\n| E1") and first.text.endswith("paper |")


def test_splitting_loses_nothing_and_fits_any_text():
    draw = random.Random(0)
    pieces = [
        "word ",
        "end. ",
        "\n",
        "\n\n",
        "\n# Head\n",
        "x" * 300,
        "好。",
        "😀",
        "TP. Hà ",
        "  ",
    ]
    for _ in range(40):
        text = "".join(draw.choices(pieces, [draw.random() ** 3 for _ in pieces], k=200))
        parts = documents.split({"a": text}, lambda texts: [len(t) // 3 for t in texts], 40)
        assert all(text[p.start : p.end] == p.text and 0 < len(p.text) < 120 for p in parts)
        assert "".join("".join(p.text for p in parts).split()) == "".join(text.split())


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ({"passages": []}, "no passages"),
        ({"passages": ["a", None]}, "passages, row 1: It is missing"),
        ({"passages": "Some text."}, "There is no folder 'Some text.'"),
        ({"vectors": np.ones((2, 32))}, r"must have the shape \(3, 32\)"),
        ({"vectors": np.ones((3, 32), np.int8)}, "finite floats"),
        ({"keyword_weight": 2}, "from 0 to 1"),
        ({"embedder": len}, "must be an embedding model"),
        ({"reranker": len}, "must be a cross-encoder"),
    ],
)
def test_what_is_refused(arguments, cause, model):
    with pytest.raises(ValueError, match=cause):
        bertkit.Retriever(**{"passages": PASSAGES[:3], "embedder": model} | arguments)


def test_another_models_vectors_are_refused(model, monkeypatch):
    monkeypatch.setattr(bertkit, "load", {DEFAULT_EMBEDDERS[0]: model}.get)
    with pytest.raises(ValueError, match="Give the model that made them"):
        bertkit.Retriever(PASSAGES, model, vectors=-model.encode(PASSAGES))
    with pytest.raises(ValueError, match="Give the model that made them"):
        bertkit.Retriever(PASSAGES, vectors=np.vstack([model.encode(PASSAGES[:-1]), -np.ones(32)]))


def test_files_that_cannot_be_read_are_named(handbook):
    for content, cause in {
        b"a\ncaf\xe9": "a.txt, line 2: ",
        b"a\0b\0": "a.txt is not utf-8",
    }.items():
        (handbook / "a.txt").write_bytes(content)
        assert cause in refusal("search", str(handbook), "bread")
    assert "has no text in a file" in refusal("search", str(handbook / "scan.pdf"), "bread")


@pytest.mark.slow
def test_the_commands_search_an_export_without_tensorflow(model, handbook, tmp_path):
    from bertkit.export.bundle import ModelBundle

    task, folder, export = model.origin.task(), tmp_path / "model", tmp_path / "onnx"
    ModelBundle(task.model, {}, task.tokenizer, task.settings).write_weights(str(folder))
    run("export", str(folder), format="onnx", output_dir=export)
    expected = bertkit.Retriever(handbook, model).search("bread", k=5)
    for module in ("bertkit", "bertkit.runtime"):
        code = f"import sys, {module}.__main__ as m; m.main(); assert 'keras' not in sys.modules"
        printed = python(
            code, "search", handbook, f"--embedder={export}", "--json", input="bread\n"
        )
        hits = json.loads(printed)["hits"]
        assert [(h["source"], h["start"]) for h in hits] == [(h.source, h.start) for h in expected]
    first = expected[0]
    line = Path(first.source).read_text("utf-8")[: first.start].count("\n") + 1
    assert f"1. {first.source}:{line} " in run("search", str(handbook), "bread", embedder=export)


QUANTIZE = """
import json, sys, numpy as np, sentence_transformers as st
vectors = np.array(json.load(sys.stdin), np.float32)
print(json.dumps([st.quantize_embeddings(vectors, name).tolist() for name in sys.argv[1:]]))
"""


@pytest.mark.peers
def test_smaller_vectors_are_those_of_sentence_transformers(model):
    how = {"truncate_dim": 12, "normalize_embeddings": True}
    vectors, whole = model.encode(PASSAGES, **how), model.encode(PASSAGES)[:, :12]
    np.testing.assert_allclose(vectors, whole / np.linalg.norm(whole, axis=1)[:, None], atol=1e-6)
    types = {"int8": np.int8, "uint8": np.uint8, "binary": np.int8, "ubinary": np.uint8}
    theirs = json.loads(in_peers(QUANTIZE, *types, input=json.dumps(vectors.tolist())))
    for (precision, dtype), expected in zip(types.items(), theirs, strict=True):
        ours = model.encode(PASSAGES, precision=precision, **how)
        assert ours.dtype == dtype and ours.tolist() == expected
        assert model.encode([], precision=precision, **how).shape == (0, ours.shape[1])
    with pytest.raises(ValueError, match="a single text has none"):
        model.encode("Bees", precision="int8")


@pytest.mark.real
def test_the_default_model_finds_vietnamese_paragraphs():
    released(DEFAULT_EMBEDDERS[1])
    articles = json.loads(real_data("squad/xquad.vi.json").read_bytes())["data"][:12]
    paragraphs = [paragraph for article in articles for paragraph in article["paragraphs"]]
    retriever = bertkit.Retriever([paragraph["context"] for paragraph in paragraphs])
    results = retriever.search([paragraph["qas"][0]["question"] for paragraph in paragraphs])
    assert np.mean([hits[0].index == at for at, hits in enumerate(results)]) > 0.85
