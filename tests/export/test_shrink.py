"""`bertkit shrink` changes nothing on its corpus, and other text still reads."""

import json

import numpy as np
import pytest
from helpers import DOCUMENTS, FAMILIES, PRETRAINED, in_peers, read_json, refusal, run

import bertkit
from bertkit import modeling
from bertkit.data import Tokenizer, Vocabulary
from bertkit.data.features import classification

CORPUS, OTHER = DOCUMENTS[0][:3], DOCUMENTS[1]
NAMES = ["mpnet", "roberta", "xlm-roberta", "phobert", "deberta", "modernbert", "mmbert"]
SOURCES = [PRETRAINED, *(FAMILIES / name for name in NAMES)]


@pytest.fixture
def shrink(tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(CORPUS))
    flags = {"input_file": tmp_path / "corpus.txt", "output_dir": tmp_path / "small"}
    return lambda source, how=run, **more: how("shrink", str(source), **flags | more)


@pytest.mark.parametrize(
    "source",
    [PRETRAINED, *(pytest.param(own, marks=pytest.mark.slow) for own in SOURCES[1:])],
    ids=lambda path: path.name,
)
def test_the_corpus_gets_the_same_tokens_and_logits(source, shrink, tmp_path):
    printed = shrink(source)
    whole, small = (Tokenizer(Vocabulary.find(at)) for at in (source, tmp_path / "small"))
    assert len(small.vocabulary) < len(whole.vocabulary) - 50
    assert f"{len(small.vocabulary):,} are kept" in printed and "more tokens than" in printed

    logits, tokens = [], []
    for at, tokenizer in {source: whole, tmp_path / "small": small}.items():
        inputs, _ = classification.encode(tokenizer, CORPUS, CORPUS[::-1], 60)
        tokens.append(np.take(tokenizer.vocabulary.tokens, inputs["input_ids"]))
        columns = [tokenizer.vocabulary.ids[token] for token in small.vocabulary.tokens]
        found = modeling.BertPretrainer.from_pretrained(at)(inputs)["masked_lm_logits"]
        logits.append(found.numpy()[..., columns])
    np.testing.assert_array_equal(*tokens)
    np.testing.assert_allclose(*logits, atol=1e-5)

    before, after = (own(OTHER).ids.values.numpy() for own in (whole, small))
    assert len(after) > len(before)
    assert sum(after == small.vocabulary.special.unknown) <= sum(
        before == whole.vocabulary.special.unknown
    )


IN_TRANSFORMERS = """
import json, sys, transformers

auto = transformers.AutoModelForMaskedLM
model, info = auto.from_pretrained(sys.argv[1], output_loading_info=True)
assert not info["missing_keys"], info
inputs = transformers.AutoTokenizer.from_pretrained(sys.argv[1])(sys.argv[2], return_tensors="pt")
print(json.dumps([inputs["input_ids"].tolist(), model(**inputs).logits.tolist()]))
"""


@pytest.mark.peers
@pytest.mark.parametrize("source", SOURCES, ids=lambda path: path.name)
def test_transformers_opens_it(source, shrink, tmp_path):
    shrink(source)
    ids, logits = json.loads(in_peers(IN_TRANSFORMERS, folder := tmp_path / "small", OTHER[0]))
    inputs, _ = classification.encode(Tokenizer(Vocabulary.find(folder)), OTHER[:1], None, 64)
    assert inputs["input_ids"].numpy().tolist() == ids
    ours = modeling.BertPretrainer.from_pretrained(folder)(inputs)["masked_lm_logits"]
    np.testing.assert_allclose(ours, logits, atol=1e-4)


def test_an_embedder_keeps_its_modules_and_its_prompts(shrink, tmp_path):
    modules = modeling.SentenceModules("max", 6, prompts={"query": f"{OTHER[0]} "})
    modeling.BertEmbedder.from_pretrained(PRETRAINED, modules=modules).save_pretrained(
        tmp_path / "a"
    )
    Vocabulary.find(PRETRAINED).write(str(tmp_path / "a" / "vocab.txt"))
    shrink(tmp_path / "a")
    vectors = (bertkit.load(tmp_path / name).encode(CORPUS, "query") for name in ("a", "small"))
    np.testing.assert_allclose(*vectors, atol=1e-6)


def test_a_classifier_keeps_its_head_and_nothing_is_replaced(shrink, trained, tmp_path):
    source = trained("classifier")
    assert "Name its run's model/" in shrink(source / "checkpoints", refusal)
    assert "is an export" in shrink(source / "saved_model", refusal)
    assert "none.txt" in shrink(source, refusal, input_file=tmp_path / "none.txt")
    assert not (tmp_path / "small").exists()
    assert "Give a larger --input_file" in shrink(source)
    ours, theirs = (read_json(at / "config.json") for at in (tmp_path / "small", source / "model"))
    assert ours == theirs | {"vocab_size": len(Vocabulary.find(tmp_path / "small"))}
    assert bertkit.load(tmp_path / "small")(CORPUS) == bertkit.load(source)(CORPUS)
    for folder in (tmp_path / "small", tmp_path / "corpus.txt"):
        assert "not an empty folder" in shrink(source, refusal, output_dir=folder)
