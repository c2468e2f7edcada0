"""BPE and Unigram, held to Transformers: on stand-ins, and on the released tokenizers."""

import dataclasses
import functools
import json
import random
import re
import shutil
import unicodedata

import pytest
from helpers import FAMILIES, in_peers, read_json, real_data, released

from bertkit.data import DataError, Tokenizer, Vocabulary
from bertkit.data.features import classification, mask_filling, tagging, windows
from bertkit.data.io import ragged
from bertkit.data.tokenization.subwords import MAX_RUN
from bertkit.data.tokenization.tokenizer import as_tensor, count_pieces

SCHEMES = ["roberta", "xlm-roberta", "phobert", "deberta", "modernbert", "mmbert"]
IN_TRANSFORMERS = """
import json, sys, transformers

results = []
for folder, texts in json.load(sys.stdin):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    found = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=tokenizer.is_fast)
    results.append([found["input_ids"], found.get("offset_mapping")])
print(json.dumps(results))
"""


tokenizer_of = functools.cache(Tokenizer)  # equal vocabularies share one traced graph


@functools.cache
def stand_in(name):
    return tokenizer_of(Vocabulary.find(FAMILIES / name))


def offsets(tokens):
    rows = zip(tokens.starts.to_list(), tokens.ends.to_list(), strict=True)
    return [[*map(list, zip(*row, strict=True))] for row in rows]


def differing(cases, vocabulary):
    """But for what the manual lists: a typed [SEP], and in DeBERTa's a typed ▁."""
    typed = [*map(re.escape, vocabulary.roles)]
    if vocabulary.scheme.scores and vocabulary.template.has_segments:
        typed.append("▁")
    return [t for t, ours, theirs in cases if ours != theirs and not re.search("|".join(typed), t)]


@functools.cache
def random_texts(count):
    """Composed. Most characters are near one another, so that they meet in words."""
    rng = random.Random(0)
    known = [
        chr(p) for p in range(0x110000) if unicodedata.category(chr(p)) not in ("Cs", "Cn", "Co")
    ]
    usual = [*"aeilnrstdmv'' \n\t.-019", *"   \r\u00a0\u200d\u0301\u0323²ﬁ▁\ufffe\U0010fffd"]

    def word():
        start = rng.randrange(rng.choice([2000, 12000, len(known)]))
        return rng.choices(rng.choice([usual, known[start : start + 60]]), k=rng.randrange(7))

    texts = ("".join(c for _ in range(rng.randrange(9)) for c in word()) for _ in range(count))
    return [unicodedata.normalize("NFC", text) for text in texts]


@functools.cache
def is_alike_in_transformers(character):
    """Its WordPiece drops private use, and misses 256 ideographs and recent marks and stops."""
    if 0x2B820 <= ord(character) < 0x2B920:
        return False
    now, once = unicodedata.category(character), unicodedata.ucd_3_2_0.category(character)
    return now != "Co" and (now == once or (once == "Cn" and now[0] not in "MPC"))


@pytest.mark.parametrize("name", SCHEMES)
def test_ids_offsets_and_pairs_are_those_of_transformers(name):
    tokenizer, expected = stand_in(name), read_json(FAMILIES / f"{name}.json")
    tokens = tokenizer(expected["texts"])
    cases = zip(expected["texts"], tokens.ids.to_list(), expected["ids"], strict=True)
    assert differing(cases, tokenizer.vocabulary) == []
    for text, ours, theirs in zip(
        expected["texts"],
        offsets(tokens),
        expected["offsets"] if "roberta" in name else [],
        strict=False,
    ):
        # Where a character is dropped or joined to another, Transformers shifts the later ones.
        assert ours == theirs or (name == "xlm-roberta" and {*text} & {*"\u200d\u0301\r"})
    features, _ = classification.encode(tokenizer, *zip(*expected["pairs"], strict=True), 64)
    assert features["input_ids"].numpy().tolist() == expected["input_ids"]
    assert features["segment_ids"].numpy().tolist() == expected["segment_ids"]


@pytest.mark.parametrize("name", SCHEMES)
def test_any_text_stays_text(name):
    tokenizer = stand_in(name)
    special, composed = tokenizer.vocabulary.special, "Hà_Nội, Việt_Nam"
    assert tokenizer([]).ids.to_list() == [] and tokenizer([""]).ids.to_list() == [[]]
    typed = tokenizer([" a".join(tokenizer.vocabulary.roles)]).ids.values.numpy()
    assert not {*typed} & {special.first, special.separator, special.padding, special.mask}
    tokens = tokenizer([composed, decomposed := unicodedata.normalize("NFD", composed)])
    assert tokens.ids.to_list()[0] == tokens.ids.to_list()[1]
    assert tokens.ends.to_list()[1][-1] == len(decomposed)
    run = tokenizer(["the " + "a" * (2 * MAX_RUN + 1)])
    assert {4 + MAX_RUN, 4 + 2 * MAX_RUN} <= {*run.starts.values.numpy()}


@pytest.mark.parametrize("name", [*SCHEMES, "distilbert", "mpnet", "camembert"])
def test_a_vocabulary_is_stored_whole(name, tmp_path):
    vocabulary = Vocabulary.find(FAMILIES / name)
    vocabulary.write(str(tmp_path / "vocab.txt"))
    assert Vocabulary.find(tmp_path) == vocabulary
    assert Vocabulary.from_json(json.loads(json.dumps(vocabulary.to_json()))) == vocabulary
    assert {path.name for path in tmp_path.iterdir()} == {
        *vocabulary.file_names,
        "tokenizer_config.json",
    }


@pytest.mark.parametrize("name", SCHEMES)
def test_words_masks_and_answers_are_where_they_belong(name):
    tokenizer, text = stand_in(name), "The sariver leaves"
    vocabulary, ids = tokenizer.vocabulary, tokenizer([text]).ids.values.numpy()
    assert count_pieces(vocabulary, ids, 1)["words"] == 3 == 1 + sum(~vocabulary.joins(ids)[1:])

    rows = tagging.encode(tokenizer, as_tensor(text.split()), ragged.splits([3]), 64)
    assert (
        rows.features["input_ids"][0, 1:-1].numpy().tolist()
        == tokenizer([vocabulary.gap + text]).ids.to_list()[0]
    )

    masked = ["The [MASK] leaves", "", f"The {vocabulary.roles.mask} leaves"]
    rows, splits = mask_filling.encode(tokenizer, as_tensor(masked), 64)
    a, b = tokenizer(["The", " leaves"]).ids.to_list()
    assert (
        rows.features["input_ids"][:, 1:-1].numpy().tolist()
        == [[*a, vocabulary.special.mask, *b]] * 2
    )
    assert splits.numpy().tolist() == [0, 1, 1, 2]

    found = windows.slide(
        tokenizer, as_tensor(["Who?"]), as_tensor([text]), windows.Sizes(64, 8, 9)
    )
    first, last = (int(v[0]) for v in windows.answer_positions(found, [12], [18]).values())
    assert found.features["input_ids"][0, first : last + 1].numpy().tolist() == b


@pytest.mark.parametrize(
    ("name", "part", "change", "cause"),
    [
        ("roberta", "normalizer", {"type": "Lowercase"}, "normalizer.type is 'Lowercase'"),
        ("roberta", "model", {"dropout": 0.1}, "model.dropout"),
        ("roberta", "model", {"merges": ["no such"]}, "damaged"),
        ("roberta", "pre_tokenizer", {"use_regex": False}, "pre_tokenizer.use_regex"),
        ("roberta", "pre_tokenizer", {"type": "Digits"}, "pre_tokenizer.type"),
        ("roberta", "post_processor", {"type": "Other"}, "post_processor"),
        ("xlm-roberta", "model", {"byte_fallback": True}, "model.byte_fallback"),
        ("xlm-roberta", "normalizer", {"precompiled_charsmap": "AAAA"}, "damaged"),
        ("xlm-roberta", "post_processor", {"single": []}, "post_processor"),
    ],
)
def test_a_part_that_is_not_implemented_is_named(name, part, change, cause, tmp_path):
    whole = read_json(FAMILIES / name / "tokenizer.json")
    (tmp_path / "tokenizer.json").write_text(
        json.dumps(whole | {part: (whole[part] or {}) | change})
    )
    with pytest.raises(DataError, match=cause):
        Vocabulary.find(tmp_path)


def test_modernberts_text_is_in_the_whole_of_nfc():
    rng, tokenizer = random.Random(0), stand_in("modernbert")
    letters = "aeo êệǖ\u2126\u212b\u0958\u0915\u0628\uf900\u1100\u1161\u11a8\uac00\0"
    marks = "\u0301\u0302\u0308\u0323\u0344\u093c\u064e\u0651\u0654\u05b0\u0f73"
    texts = ["".join(rng.choices(letters + marks, k=rng.randrange(9))) for _ in range(3000)]
    plain = tokenizer.vocabulary.scheme._replace(charsmap="")
    plain = Tokenizer(dataclasses.replace(tokenizer.vocabulary, scheme=plain), normalize=False)
    expected = plain([unicodedata.normalize("NFC", text) for text in texts]).ids.to_list()
    pairs = zip(texts, tokenizer(texts).ids.to_list(), expected, strict=True)
    assert [ascii(text) for text, ours, theirs in pairs if ours != theirs] == []


@pytest.mark.parametrize("claimed", ["BertTokenizer", "XLMRobertaTokenizerFast", None])
def test_tokenizer_json_decides_whatever_class_is_claimed(claimed, tmp_path):
    shutil.copytree(FAMILIES / "modernbert", tmp_path, dirs_exist_ok=True)
    settings = read_json(tmp_path / "tokenizer_config.json") | {"tokenizer_class": claimed}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(settings))
    assert Vocabulary.find(tmp_path) == stand_in("modernbert").vocabulary


def test_tokenizers_as_they_are_published(tmp_path):
    """Gemma's has a tab in place of its byte, CamemBERT's spare tokens, and DeBERTa's no class."""
    for name in ("mmbert", "camembert", "deberta"):
        shutil.copytree(FAMILIES / name, tmp_path / name)
    path = tmp_path / "mmbert" / "tokenizer.json"
    path.write_text(path.read_text().replace("<0x09>", "\\t"))
    assert Tokenizer(path).tokenize("\t") == ["▁", "\t"]
    size = len(Vocabulary.find(tmp_path / "camembert"))
    (tmp_path / "camembert" / "added_tokens.json").write_text(json.dumps({"<unk>NOTUSED": size}))
    assert len(Vocabulary.find(tmp_path / "camembert")) == size
    (tmp_path / "deberta" / "tokenizer_config.json").write_text('{"do_lower_case": true}')
    with pytest.raises(DataError, match="do_lower_case"):
        Vocabulary.find(tmp_path / "deberta")


def test_files_that_are_missing_or_damaged_are_named(tmp_path):
    (tmp_path / "merges.txt").touch()
    with pytest.raises(DataError, match="no tokenizer.json.*save_pretrained"):
        Vocabulary.find(tmp_path)
    shutil.copy(FAMILIES / "phobert/vocab.txt", tmp_path)
    (tmp_path / "bpe.codes").write_text("a b 1\nc d\n")
    with pytest.raises(DataError, match="bpe.codes, line 2"):
        Vocabulary.find(tmp_path)


@pytest.mark.peers
def test_stand_ins_agree_on_random_text_also_as_we_write_them(tmp_path):
    texts, folders = random_texts(3000), [FAMILIES / name for name in SCHEMES]
    for name in SCHEMES:
        (folder := tmp_path / name).mkdir()
        Vocabulary.find(FAMILIES / name).for_words().write(str(folder / "vocab.txt"))
        folders.append(folder)
    theirs = json.loads(
        in_peers(IN_TRANSFORMERS, input=json.dumps([[str(f), texts] for f in folders]))
    )
    for folder, (ids, _) in zip(folders, theirs, strict=True):
        vocabulary = Vocabulary.find(folder)
        ours = tokenizer_of(vocabulary)(texts).ids.to_list()
        assert differing(zip(texts, ours, ids, strict=True), vocabulary) == [], folder


@pytest.mark.peers
@pytest.mark.real
@pytest.mark.parametrize(
    "name",
    [
        "distilbert/distilbert-base-uncased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "answerdotai/ModernBERT-base",
    ],
)
def test_released_tokenizers_agree_with_transformers(name):
    def contexts(file):
        articles = read_json(real_data(f"squad/{file}"))["data"]
        return [paragraph["context"] for article in articles for paragraph in article["paragraphs"]]

    prose = [*contexts("dev-v1.1.json"), *contexts("xquad.vi.json")]
    for split in ("train", "dev", "test"):
        lines = real_data(f"goemotions/{split}.tsv").read_text("utf-8").split("\n")
        prose += [line.split("\t")[0] for line in lines]
    rng = random.Random(0)
    runs = [
        "".join(rng.choices(letters, k=MAX_RUN))
        for letters in ("的一是不了人我", "การที่ได้", "ab", "=-")
    ]
    texts = [*prose, *read_json(FAMILIES / "roberta.json")["texts"], *runs, *random_texts(20_000)]
    vocabulary = Vocabulary.find(folder := released(name).folder)
    texts = [
        unicodedata.normalize("NFC", t) for t in texts if not any(r in t for r in vocabulary.roles)
    ]
    if not vocabulary.scheme:  # where WordPiece stays Google's
        texts = ["".join(filter(is_alike_in_transformers, text)) for text in texts]
        texts = [
            t for t in texts if "Σ" not in t and all(not 100 < len(w) <= 200 for w in t.split())
        ]
    ((ids, places),) = json.loads(
        in_peers(IN_TRANSFORMERS, input=json.dumps([[str(folder), texts]]))
    )
    tokens = Tokenizer(vocabulary)(texts)
    assert [t for t, a, b in zip(texts, tokens.ids.to_list(), ids, strict=True) if a != b] == []
    if "roberta" in name:  # ModernBERT's offsets keep the space before a word, and ours do not
        pairs = zip(texts[: len(prose)], offsets(tokens), places, strict=False)
        assert [t for t, a, b in pairs if a != b and (vocabulary.gap or t.isprintable())] == []
