"""Makes the stand-ins that this folder lacks, and notes what Transformers computes with each.

.venv-peers/bin/python tests/reference/families/make.py
"""

import collections
import contextlib
import io
import json
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import sentencepiece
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


def framed(tokenizer, folder, roles):
    """As ModernBERT's and mmBERT's files are: the generic class, and no segments."""
    first, separator = roles["cls_token"], roles["sep_token"]
    tokenizer.post_processor = processors.TemplateProcessing(
        f"{first} $A {separator}",
        f"{first} $A {separator} $B {separator}",
        [(name, tokenizer.token_to_id(name)) for name in (first, separator)],
    )
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", **roles}
    settings["model_input_names"] = ["input_ids", "attention_mask"]
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return tokenizer.get_vocab_size()


def modernberts(folder):
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        CORPUS, trainers.BpeTrainer(vocab_size=500, initial_alphabet=alphabet)
    )
    tokenizer.add_tokens(["   ", "  ", "[E1]"])
    roles = {f"{role}_token": f"[{role.upper()}]" for role in ("unk", "cls", "sep", "pad", "mask")}
    tokenizer.add_special_tokens([*roles.values()])
    return framed(tokenizer, folder, roles)


def gemmas(folder):
    """Its merges are all the ways to make each token, as they are when SentencePiece made it."""
    tokenizer = tokenizers.Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.train_from_iterator(CORPUS, trainers.BpeTrainer(vocab_size=300))
    learned = sorted(tokenizer.get_vocab(), key=tokenizer.token_to_id)
    np.random.default_rng(0).shuffle(learned)
    cuts = ((token[:at], token[at:]) for token in learned for at in range(1, len(token)))
    merges = [pair for pair in cuts if {*pair} <= {*learned}]
    special = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>"]
    tokens = [*special, "\n", "\n\n", *(f"<0x{byte:02X}>" for byte in range(256)), *learned]
    ids = {token: index for index, token in enumerate(tokens)}
    tokenizer.model = models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.add_special_tokens(special)
    tokenizer.add_tokens([tokenizers.AddedToken(t, normalized=False) for t in ("\n", "\n\n")])
    keys = (f"{role}_token" for role in ("pad", "sep", "cls", "unk", "mask"))
    return framed(tokenizer, folder, dict(zip(keys, special, strict=True)))


def mpnets(folder):
    tokens = [*SPECIAL, *(ORIGINAL / "pretrained/vocab.txt").read_text().split(), "<mask>"]
    (folder / "vocab.txt").write_text("".join(f"{token}\n" for token in tokens))
    return len(tokens)


def debertas(folder):
    """Only spm.model, as Microsoft publishes it. The usual table would be 240 KB."""
    rules = [("\t", " "), ("\n", " "), *REPLACED.items()]
    rules += [(chr(p), " ") for p in range(11, 0x3001) if chr(p).isspace() and chr(p) not in " \r"]
    lines = ("\t".join(" ".join(f"{ord(c):X}" for c in side) for side in rule) for rule in rules)
    (table := folder / "rules.tsv").write_text("".join(f"{line}\n" for line in lines))
    names = {"pad": "[PAD]", "bos": "[CLS]", "eos": "[SEP]", "unk": "[UNK]"}
    with contextlib.chdir(folder):
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(CORPUS),
            model_writer=(model := io.BytesIO()),
            vocab_size=250,
            normalization_rule_tsv=table.name,
            minloglevel=2,
            **{f"{role}_piece": name for role, name in names.items()},
            **{f"{role}_id": index for index, role in enumerate(names)},
        )
    table.unlink()
    (folder / "spm.model").write_bytes(model.getvalue())
    return 256


SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
SMALL = SIZES | {"intermediate_size": 16, "max_position_embeddings": 64}
ROBERTA = SMALL | {"type_vocab_size": 1, "layer_norm_eps": 1e-5, "max_position_embeddings": 66}
DEBERTA = SMALL | {
    "relative_attention": True,
    "position_biased_input": False,
    "position_buckets": 8,
    "share_att_key": True,
    "pos_att_type": "p2c|c2p",
    "norm_rel_ebd": "layer_norm",
}
MODERN = SMALL | {"local_attention": 6, "num_hidden_layers": 3, "global_attn_every_n_layers": 2}
MODERN |= {f"{role}_token_id": None for role in ("pad", "bos", "eos", "cls", "sep")}
STAND_INS = {  # the model_type, what makes its vocabulary, and its config
    "distilbert": (
        "distilbert",
        wordpiece,
        SIZES | {"hidden_dim": 16, "max_position_embeddings": 64},
    ),
    "roberta": ("roberta", byte_pairs, ROBERTA),
    "xlm-roberta": ("xlm-roberta", unigram, ROBERTA),
    "phobert": ("roberta", phoberts, ROBERTA | {"tokenizer_class": "PhobertTokenizer"}),
    "camembert": ("camembert", unigram, ROBERTA),
    "mpnet": ("mpnet", mpnets, SMALL | {"max_position_embeddings": 66}),
    "electra": ("electra", wordpiece, SMALL | {"embedding_size": 6}),
    "deberta": ("deberta-v2", debertas, DEBERTA),
    "modernbert": ("modernbert", modernberts, MODERN | {"classifier_pooling": "mean"}),
    "mmbert": ("modernbert", gemmas, MODERN | {"num_hidden_layers": 2, "local_rope_theta": 100.0}),
}


def make(folder, kind, vocabulary, sizes):
    folder.mkdir()
    config = transformers.AutoConfig.for_model(kind, vocab_size=vocabulary(folder), **sizes)
    torch.manual_seed(0)
    model = transformers.AutoModelForMaskedLM.from_config(config).eval()
    for name, weight in model.named_parameters():  # so that every one matters
        weight.data += torch.randn_like(weight) * (0.01 if "embeddings.weight" in name else 0.2)
    model.save_pretrained(folder)


def waves(shape):
    """Numbers that the tests can make too, by which a tensor is summed to one."""
    return torch.cos(torch.arange(np.prod(shape), dtype=torch.float64)).reshape(shape).float()


def note(folder):
    model = transformers.AutoModelForMaskedLM.from_pretrained(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    how = {"return_offsets_mapping": True} if folder.name != "phobert" else {}
    texts = tokenizer(TEXTS, add_special_tokens=False, **how)
    inputs = tokenizer(*zip(*PAIRS, strict=True), padding=True, return_tensors="pt")
    outputs = model(**inputs, output_hidden_states=True)
    logits = outputs.logits[inputs["attention_mask"] == 1]
    (logits * waves(logits.shape)).sum().backward()
    expected = {
        "texts": TEXTS,
        "ids": texts["input_ids"],
        "offsets": texts.get("offset_mapping"),
        "pairs": PAIRS,
        "input_ids": inputs["input_ids"].tolist(),
        "segment_ids": inputs.get("token_type_ids", 0 * inputs["input_ids"]).tolist(),
        "hidden": outputs.hidden_states[-1][:, :5].double().round(decimals=6).tolist(),
        "logits": outputs.logits[:, 1, :9].double().round(decimals=6).tolist(),
        "gradients": {
            name: [float(f"{x:.6g}") for x in (w.grad.norm(), (w.grad * waves(w.shape)).sum())]
            for name, w in model.named_parameters()
        },
    }
    folder.with_suffix(".json").write_text(json.dumps(expected, separators=(",", ":")) + "\n")


for name, recipe in STAND_INS.items():
    if not (HERE / name).exists():
        make(HERE / name, *recipe)
    note(HERE / name)

# ELECTRA's weights in both of PyTorch's formats. Its tied ones share a storage, and one is a view.
weights = transformers.AutoModelForMaskedLM.from_pretrained(HERE / "electra").state_dict()
name = "generator_predictions.dense.weight"
weights[name] = torch.cat([0 * weights[name].T, weights[name].T], 1).T[len(weights[name]) :]
for name, is_zip in {"zip": True, "stream": False}.items():
    if not (path := HERE / f"electra-{name}.bin").exists():
        torch.save(weights, path, _use_new_zipfile_serialization=is_zip)
