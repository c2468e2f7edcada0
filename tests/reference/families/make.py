"""Makes the stand-ins in this folder, and notes what Transformers computes with them.

.venv-peers/bin/python tests/reference/families/make.py
"""

import collections
import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers
from tokenizers import models, normalizers, pre_tokenizers, processors, trainers

HERE = Path(__file__).parent
ORIGINAL = HERE.parent / "original"
SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
VIETNAMESE = ["Hà_Nội là thủ_đô của Việt_Nam .", "Sông Hồng chảy qua Hà_Nội , và đổ ra biển_Đông ."]
CORPUS = [
    *(ORIGINAL / "corpus.txt").read_text().splitlines(),
    *VIETNAMESE * 4,
    *["aaaaa ....  "] * 9,
]
AWKWARD = [json.loads(line)["text"] for line in (ORIGINAL / "tokenization.jsonl").open()]
TEXTS = [
    *VIETNAMESE,
    *(unicodedata.normalize("NFC", text) for text in AWKWARD),
    *("It's  ok! we'll've 'd ''s x'S\n'm", " a  \n b\tc\nd\n\ne  ", "aaaaaaa aaaa ......."),
    *("x²\u0301, ² ﬁ\u200d ﬁ\u0301\u0301 q\u0301 a▁b ▁▁c\r\nd", "a[E1]b [E1] the [E1][E1]"),
]
PAIRS = [["The river leaves.", "It carries sand, toward the plain."], ["Bees", "Hà_Nội"]]
REPLACED = {
    "²": "2",
    "ﬁ": "fi",
    "\r": " ",
    "\u200d": "",
    "…": "...",
    "¨": " \u0308",
    "q\u0301": "Q",
}


def charsmap():
    """As Darts stores a trie, but with a block of 256 units for each node."""
    blocks, units, texts = {b"": 1}, collections.defaultdict(int, {0: 256 << 10}), b""
    for key, replacement in ((k.encode(), v.encode()) for k, v in REPLACED.items()):
        for size in range(1, len(key) + 1):
            place = 256 * blocks[key[: size - 1]] ^ key[size - 1]
            block = 256 * blocks.setdefault(key[:size], len(blocks) + 1)
            units[place] |= (place ^ block) << 10 | (size == len(key)) << 8 | key[size - 1]
        units[block] = 1 << 31 | len(texts)
        texts += replacement + b"\0"
    trie = np.array([units[i] for i in range(256 * (len(blocks) + 1))], "<u4").tobytes()
    return len(trie).to_bytes(4, "little") + trie + texts


def finish(tokenizer, folder):
    tokenizer.add_special_tokens([tokenizers.AddedToken("<mask>", lstrip=True, special=True)])
    tokenizer.add_tokens(["[E1]"])
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    return tokenizer.get_vocab_size()


def byte_pairs(folder):
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), True, False)
    how = {"special_tokens": SPECIAL, "initial_alphabet": pre_tokenizers.ByteLevel.alphabet()}
    tokenizer.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=600, **how))
    return finish(tokenizer, folder)


def unigram(folder):
    tokenizer = tokenizers.Tokenizer(models.Unigram())
    tokenizer.normalizer = normalizers.Precompiled(charsmap())
    steps = [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(steps)
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A </s>", "<s> $A </s> </s> $B </s>", [("<s>", 0), ("</s>", 2)]
    )
    how = {"special_tokens": SPECIAL, "unk_token": "<unk>", "initial_alphabet": [*"2Q"]}
    tokenizer.train_from_iterator(CORPUS, trainers.UnigramTrainer(vocab_size=300, **how))
    return finish(tokenizer, folder)


def phoberts(folder):
    tokenizer = tokenizers.Tokenizer(models.BPE(end_of_word_suffix="</w>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    trainer = trainers.BpeTrainer(vocab_size=400, end_of_word_suffix="</w>")
    tokenizer.train_from_iterator(CORPUS, trainer)
    model = json.loads(tokenizer.to_str())["model"]
    tokens = [t.removesuffix("</w>") if t.endswith("</w>") else f"{t}@@" for t in model["vocab"]]
    (folder / "vocab.txt").write_text("".join(f"{token} 1\n" for token in tokens))
    (folder / "bpe.codes").write_text("".join(f"{a} {b} 1\n" for a, b in model["merges"]))
    return len(tokens) + 5


def wordpiece(folder):
    return len(Path(shutil.copy(ORIGINAL / "pretrained/vocab.txt", folder)).read_text().split())


SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
ROBERTA = SIZES | {"intermediate_size": 16, "type_vocab_size": 1, "layer_norm_eps": 1e-5}
ROBERTA |= {"max_position_embeddings": 66}
for name, kind, vocabulary, sizes in [
    (
        "distilbert",
        "distilbert",
        wordpiece,
        SIZES | {"hidden_dim": 16, "max_position_embeddings": 64},
    ),
    ("roberta", "roberta", byte_pairs, ROBERTA),
    ("xlm-roberta", "xlm-roberta", unigram, ROBERTA),
    ("phobert", "roberta", phoberts, ROBERTA | {"tokenizer_class": "PhobertTokenizer"}),
]:
    (folder := HERE / name).mkdir(exist_ok=True)
    config = transformers.AutoConfig.for_model(kind, vocab_size=vocabulary(folder), **sizes)
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(config).eval()
    for weight_name, weight in model.named_parameters():  # so that every one matters
        weight.data += torch.randn_like(weight) * (
            0.01 if "embeddings.weight" in weight_name else 0.2
        )
    model.save_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    how = {"return_offsets_mapping": True} if name != "phobert" else {}
    texts = tokenizer(TEXTS, add_special_tokens=False, **how)
    inputs = tokenizer(*zip(*PAIRS, strict=True), padding=True, return_tensors="pt")
    outputs = model(**inputs, output_hidden_states=True)
    expected = {
        "texts": TEXTS,
        "ids": texts["input_ids"],
        "offsets": texts.get("offset_mapping"),
        "pairs": PAIRS,
        "input_ids": inputs["input_ids"].tolist(),
        "hidden": outputs.hidden_states[-1][:, :5].double().round(decimals=6).tolist(),
        "logits": outputs.logits[:, 1, :9].double().round(decimals=6).tolist(),
    }
    (HERE / f"{name}.json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")
