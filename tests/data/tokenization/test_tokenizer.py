import hashlib
import json
import random
import string
import sys
import unicodedata

import pytest
import tensorflow as tf
from helpers import ORIGINAL, PRETRAINED, read_json, real_data, released, run

from bertkit.data import DataError, Tokenizer, Vocabulary
from bertkit.data.features import classification
from bertkit.data.readers import corpus
from bertkit.data.tokenization.characters import CJK
from bertkit.data.tokenization.pretokenizer import WordSplitter
from bertkit.data.tokenization.tokenizer import count_pieces
from bertkit.data.tokenization.vocabulary import SPECIAL_TOKENS

STRINGS = [
    json.loads(line)
    for line in (ORIGINAL / "tokenization.jsonl").read_text("utf-8").strip().split("\n")
]
RELEASED = ["bert-base-uncased", "bert-base-cased", "bert-base-multilingual-cased"]
TONES = "ma má mà mả mã mạ"


def vocabulary(tokens, lower=False, strip=False):
    return Vocabulary((*SPECIAL_TOKENS, *tokens), lower, strip)


def words(splitter, text):
    return [word.decode() for word in splitter(tf.constant([text])).text.numpy()]


def plain_words(text, lower, strip):
    """The same rules, written the slow and obvious way."""
    spaced = ""
    for c in text:
        if c in "\t\n\r" or (c != "\ufffd" and unicodedata.category(c) not in ("Cc", "Cf")):
            spaced += f" {c} " if any(first <= ord(c) <= last for first, last in CJK) else c
    spaced = " ".join(word.lower() if lower else word for word in spaced.split())
    if strip:
        spaced = "".join(
            c for c in unicodedata.normalize("NFD", spaced) if unicodedata.category(c) != "Mn"
        )
    return "".join(
        f" {c} " if c in string.punctuation or unicodedata.category(c)[0] == "P" else c
        for c in spaced
    ).split()


@pytest.mark.parametrize("uncased", [True, False])
def test_googles_words(uncased):
    splitter = WordSplitter(uncased, uncased, normalize=False)
    for row in STRINGS:
        assert words(splitter, row["text"]) == row["words_uncased" if uncased else "words_cased"]


@pytest.mark.parametrize("name", RELEASED)
def test_googles_tokens_from_the_pieces_that_they_use(name):
    pieces = sorted({token for row in STRINGS for token in row[name]} - {"[UNK]"})
    tokenizer = Tokenizer(vocabulary(pieces, "uncased" in name, "uncased" in name), normalize=False)
    assert [tokenizer.tokenize(row["text"]) for row in STRINGS] == [row[name] for row in STRINGS]


@pytest.mark.real
@pytest.mark.parametrize("name", RELEASED)
def test_googles_tokens_and_digests(name):
    tokenizer = Tokenizer(released(f"google-bert/{name}").folder / "vocab.txt", normalize=False)
    assert Vocabulary.from_tokens(tokenizer.vocabulary.tokens) == tokenizer.vocabulary
    assert [tokenizer.tokenize(row["text"]) for row in STRINGS] == [row[name] for row in STRINGS]
    for file, digests in read_json(real_data("expected/tokenization_digests.json")).items():
        contexts = [
            p["context"] for a in read_json(real_data(file))["data"] for p in a["paragraphs"]
        ]
        text = "\n".join(" ".join(map(str, row)) for row in tokenizer(contexts).ids.to_list())
        assert hashlib.sha256(text.encode()).hexdigest() == digests[f"google-bert/{name}"]["sha256"]


@pytest.mark.parametrize(
    ("lower", "strip"), [(True, True), (True, False), (False, True), (False, False)]
)
def test_every_character_and_random_text(lower, strip):
    splitter, rng = WordSplitter(lower, strip, normalize=False), random.Random(0)
    assigned = (
        c
        for c in map(chr, range(sys.maxunicode + 1))
        if unicodedata.category(c) not in ("Cn", "Co", "Cs")
    )
    every = " ".join(f"a{c}b" for c in assigned)
    mixed = "".join(rng.choices("ΣΣσAa.'^ \t\u0301\u00ad\u0345İ한中é1\x00\u2028", k=20_000))
    for text in (every, mixed):
        assert words(splitter, text) == plain_words(text, lower, strip)


def test_decomposed_text_gives_the_same_tokens_with_offsets_into_itself():
    expected = ["Tiếng", "Việt", ",", "ở", "đây", *TONES.split()]
    tokenizer = Tokenizer(vocabulary(expected))
    composed = f"  Tiếng\tViệt, ở đây {TONES}"
    for text in (
        composed,
        unicodedata.normalize("NFD", composed),
        composed.replace("ệ", "ê\u0323"),
    ):
        assert tokenizer.tokenize(text) == expected
        _, starts, ends = (column.to_list()[1] for column in tokenizer(["first row", text]))
        assert [
            unicodedata.normalize("NFC", text[a:b]) for a, b in zip(starts, ends, strict=True)
        ] == expected


def test_offsets_take_in_stripped_accents_and_skip_dropped_characters():
    tokenizer = Tokenizer(vocabulary(["cafe", "##s", "ab", "中"], True, True))
    text = "\u200bCAFE\u0301s Cafe\u0301 a\u00adb中zz"
    _, starts, ends = (column.values.numpy() for column in tokenizer([text]))
    assert [text[a:b] for a, b in zip(starts, ends, strict=True)] == [
        "CAFE\u0301",
        "s",
        "Cafe\u0301",
        "a\u00adb",
        "中",
        "zz",
    ]


def test_bad_bytes_and_empty_rows_spoil_no_other_row():
    tokenizer = Tokenizer(vocabulary(["a", "b"]))
    assert tokenizer(tf.constant([b"a\xe1\x80", b"", b"\xcc\x81", b"\xff b"])).ids.to_list() == [
        [5],
        [],
        [1],
        [6],
    ]
    assert tokenizer([]).ids.to_list() == []


def test_settings_come_from_the_argument_then_the_file_then_the_tokens(tmp_path):
    def casing(tokens, stored=None, *given, **more):
        (tmp_path / "vocab.txt").write_text("\n".join([*SPECIAL_TOKENS, *tokens.split()]), "utf-8")
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(stored or {}))
        tokenizer = Tokenizer(tmp_path / "vocab.txt", *given, **more)
        return tokenizer.do_lower_case, tokenizer.strip_accents

    assert casing("Ma má") == (False, False)
    assert casing("ma má") == (True, False)
    assert casing("ma") == (True, True)
    assert casing("ma", {"do_lower_case": False}) == (False, False)
    assert casing("ma", {"do_lower_case": True, "strip_accents": False}) == (True, False)
    assert casing("Ma má", None, True) == (True, True)
    assert casing("Ma má", None, True, strip_accents=False) == (True, False)


def test_vocabulary_files(tmp_path):
    tokens = [*SPECIAL_TOKENS, "a", "##b"]
    (tmp_path / "tokenizer.json").write_text(
        json.dumps({"model": {"vocab": {t: i for i, t in enumerate(tokens)}}})
    )
    assert Vocabulary.find(tmp_path).tokens == tuple(tokens)
    (tmp_path / "vocab.txt").write_bytes(("\ufeff" + "\r\n".join([*tokens, "", ""])).encode())
    assert Vocabulary.find(tmp_path).tokens == tuple(tokens)
    (tmp_path / "vocab.txt").write_text("a\nb\n")
    with pytest.raises(DataError, match=r"vocab.txt has no \[UNK\]"):
        Vocabulary.find(tmp_path)


def test_two_vocabularies_in_one_folder_keep_their_own_casing(tmp_path):
    both = {"lower.txt": vocabulary(["a"], True, True), "cased.txt": vocabulary(["A"])}
    for name, written in both.items():
        written.write(str(tmp_path / name))
    assert {name: Vocabulary.read(tmp_path / name) for name in both} == both


def test_pairs_are_cut_a_token_at_a_time_from_the_longer_side():
    tokenizer = Tokenizer(vocabulary(["a", "b"]))
    sizes = [(a, b) for a in range(12) for b in range(12)]
    for length in (9, 10):
        features, cut = classification.encode(
            tokenizer, ["a " * a for a, _ in sizes], ["b " * b for _, b in sizes], length, pad=True
        )
        for row, (a, b) in enumerate(sizes):
            room = length - (3 if b else 2)
            assert cut[row] == (a + b > room)
            while a + b > room:
                a, b = (a - 1, b) if a > b else (a, b - 1)
            first, second = [2, *[5] * a, 3], [*[6] * b, 3] if b else []
            padding = [0] * (length - len(first + second))
            assert features["input_ids"][row].numpy().tolist() == first + second + padding
            assert (
                features["input_mask"][row].numpy().tolist() == [1] * len(first + second) + padding
            )
            assert (
                features["segment_ids"][row].numpy().tolist()
                == [0] * len(first) + [1] * len(second) + padding
            )


def test_a_typed_control_token_is_text():
    assert not {"[SEP]", "[CLS]", "[MASK]"} & set(
        Tokenizer(PRETRAINED / "vocab.txt").tokenize("[CLS] a [SEP] [MASK]")
    )


def test_only_lone_underscores_are_a_sign_of_segmented_text():
    vocabulary = Vocabulary((*SPECIAL_TOKENS, "a", "_"), False, False)
    ids = Tokenizer(vocabulary)(["a_a __a__ ___ a_a_a"]).ids.values.numpy()
    assert count_pieces(vocabulary, ids)["underscores"] == 3


def test_create_vocab_reaches_its_size_and_keeps_case_and_accents(tmp_path):
    text, path = tmp_path / "corpus.txt", tmp_path / "vocab" / "vocab.txt"
    corpus.write_documents(
        str(text), [*list(corpus.embedded_documents().values())[:8], [f"Ma {TONES}"] * 50]
    )
    assert "Wrote 700 tokens (cased, accents kept)" in run(
        "create_vocab", input_file=text, output_file=path, vocab_size=700
    )
    assert len(set(path.read_text("utf-8").splitlines())) == 700
    path.with_name("tokenizer_config.json").unlink()
    assert Tokenizer(path).tokenize(f"Ma {TONES}") == ["Ma", *TONES.split()]

    printed = run(
        "create_vocab", "--do_lower_case", input_file=text, output_file=path, vocab_size=30000
    )
    assert "A larger vocabulary needs more text" in printed
    assert Tokenizer(path).tokenize("MÁ") == ["má"]
