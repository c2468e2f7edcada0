"""The peers' side of each measurement: Transformers on PyTorch at its best, and ONNX Runtime.

It pads each batch only to its longest row, and uses SDPA, fused AdamW and the fast tokenizer, in a
plain loop without the Trainer's overhead. It runs in the peers' environment.
"""

import csv
import functools
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from common import (
    BATCH,
    PHOBERT,
    TINY,
    matmul_rate,
    read_sentences,
    serve,
    time_each,
    time_requests,
)

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HEADS = {
    "label_ids": transformers.BertForSequenceClassification,
    "start_positions": transformers.BertForQuestionAnswering,
    "masked_lm_ids": transformers.BertForPreTraining,
}


def make_update(model: Any, rate: float, steps: int) -> Any:
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, rate, eps=1e-6, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    model.train()

    def update(batch: dict[str, Any]) -> float:
        loss = model(**{name: value.to(DEVICE) for name, value in batch.items()}).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        return float(loss.item())

    return update


def in_their_names(ours: dict[str, np.ndarray]) -> dict[str, Any]:
    longest = ours["input_mask"].sum(1).max()
    batch = {
        "input_ids": ours["input_ids"][:, :longest],
        "attention_mask": ours["input_mask"][:, :longest],
        "token_type_ids": ours["segment_ids"][:, :longest],
    }
    if "label_ids" in ours:
        batch["labels"] = ours["label_ids"]
    elif "masked_lm_ids" in ours:
        batch["labels"] = np.full_like(batch["input_ids"], -100)
        answers = np.where(ours["masked_lm_weights"] > 0, ours["masked_lm_ids"], -100)
        np.put_along_axis(batch["labels"], ours["masked_lm_positions"], answers, 1)
        batch["next_sentence_label"] = ours["next_sentence_labels"]
    else:
        batch |= {name: ours[name] for name in ("start_positions", "end_positions")}
    return {name: torch.tensor(value, dtype=torch.long) for name, value in batch.items()}


def steps(work: str, checkpoint: str) -> dict[str, Any]:
    """Trains on the very batches that our side has just trained on."""
    stored = dict(np.load(Path(work, "batches.npz")))
    head = next(head for name, head in HEADS.items() if name in stored)
    model = head.from_pretrained(checkpoint, attn_implementation="sdpa").to(DEVICE)
    batches = [
        in_their_names({name: value[step] for name, value in stored.items()})
        for step in range(len(stored["input_ids"]))
    ]
    seconds = time_each(make_update(model, 2e-5, 1000), batches)
    result = {"seconds": np.mean(seconds[len(seconds) // 4 :])}
    if DEVICE == "cuda":
        result["device_memory"] = torch.cuda.max_memory_allocated()
    return result


def epoch(work: str, folder: str) -> dict[str, Any]:
    """One SST-2 epoch of Tiny: read, tokenize, train, score and save."""
    tokenizer = transformers.BertTokenizer.from_pretrained(TINY)
    model = HEADS["label_ids"].from_pretrained(TINY, attn_implementation="sdpa").to(DEVICE)

    def loader(split: str) -> Any:
        with open(Path(folder, f"{split}.tsv"), encoding="utf-8") as file:
            _, *rows = csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        ids = tokenizer([text for text, _ in rows], truncation=True, max_length=128)["input_ids"]
        examples = [(torch.tensor(row), int(r[1])) for row, r in zip(ids, rows, strict=True)]
        return torch.utils.data.DataLoader(examples, BATCH, split == "train", collate_fn=collate)

    def collate(examples: list[Any]) -> dict[str, Any]:
        rows, labels = zip(*examples, strict=True)
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return {"input_ids": ids, "attention_mask": ids != 0, "labels": torch.tensor(labels)}

    train = loader("train")
    update = make_update(model, 1e-4, len(train))
    for batch in train:
        update(batch)
    model.eval()
    right: list[bool] = []
    with torch.inference_mode():
        for batch in loader("dev"):
            logits = model(**{name: value.to(DEVICE) for name, value in batch.items()}).logits
            right += (logits.argmax(1).cpu() == batch["labels"]).tolist()
    model.save_pretrained(Path(work, "their-model"))
    tokenizer.save_pretrained(Path(work, "their-model"))
    return {"accuracy": np.mean(right)}


def tokenize(work: str, corpus: str, model: str) -> dict[str, Any]:
    """The Rust tokenizer itself, which is faster than calling it through Transformers."""
    texts = read_sentences(corpus)
    if model == PHOBERT:
        fast = train_phoberts_tokenizer(Path(work, model), texts)
    else:
        tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        tokenizer.save_pretrained(Path(work, model))
        fast = tokenizer.backend_tokenizer
    encode = functools.partial(fast.encode_batch, add_special_tokens=False)
    seconds = time_each(encode, [texts] * 4)
    return {"seconds": np.median(seconds[1:]), "tokens": sum(map(len, encode(texts)))}


def train_phoberts_tokenizer(folder: Path, texts: list[str]) -> Any:
    """Transformers has PhoBERT's only in Python. This is the same algorithm in Rust."""
    import tokenizers

    fast = tokenizers.Tokenizer(tokenizers.models.BPE(end_of_word_suffix="</w>"))
    fast.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    how = {"vocab_size": 16_000, "end_of_word_suffix": "</w>", "show_progress": False}
    fast.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(**how))
    model = json.loads(fast.to_str())["model"]
    tokens = {f"{token}@@".replace("</w>@@", "") for token in model["vocab"]} - {"<unk>"}
    folder.mkdir(exist_ok=True)
    for name, lines in {"vocab.txt": tokens, "bpe.codes": map(" ".join, model["merges"])}.items():
        (folder / name).write_text("".join(f"{line} 1\n" for line in lines), "utf-8")
    return fast


def open_classifier(work: str) -> tuple[Any, Any]:
    folder = Path(work, "classifier", "model")
    model = HEADS["label_ids"].from_pretrained(folder, attn_implementation="sdpa")
    return transformers.BertTokenizer.from_pretrained(folder), model.eval()


def answer(work: str) -> dict[str, Any]:
    tokenizer, model = open_classifier(work)
    model.to(DEVICE)

    @torch.inference_mode()
    def respond(texts: list[str], pairs: list[str] | None) -> Any:
        inputs = tokenizer(texts, pairs, padding=True, return_tensors="pt").to(DEVICE)
        return model(**inputs).logits.softmax(1).cpu().numpy()

    return time_requests(work, respond)


def export_onnx(work: str) -> dict[str, Any]:
    """Exports the classifier, with ONNX Runtime's own fusions for BERT."""
    from onnxruntime.transformers import optimizer

    tokenizer, model = open_classifier(work)
    model.set_attn_implementation("eager")  # the form that those fusions know
    example = dict(tokenizer(["A text", "Another, longer text"], padding=True, return_tensors="pt"))
    names, path = ["input_ids", "attention_mask", "token_type_ids"], f"{work}/classifier.onnx"
    torch.onnx.export(
        model,
        tuple(example[name] for name in names),
        path,
        input_names=names,
        dynamic_axes=dict.fromkeys(names, {0: "batch", 1: "length"}),
        dynamo=False,
    )
    fused = optimizer.optimize_model(path, "bert", 12, 768)
    fused.save_model_to_file(path)
    return {"fused": {name: n for name, n in fused.get_fused_operator_statistics().items() if n}}


def answer_onnx(work: str) -> dict[str, Any]:
    import onnxruntime

    tokenizer = transformers.BertTokenizer.from_pretrained(Path(work, "classifier", "model"))
    providers = ["CUDAExecutionProvider"] * (DEVICE == "cuda") + ["CPUExecutionProvider"]
    session = onnxruntime.InferenceSession(f"{work}/classifier.onnx", providers=providers)
    kinds = {put.name: put.type.removeprefix("tensor(")[:-1] for put in session.get_inputs()}

    def respond(texts: list[str], pairs: list[str] | None) -> Any:
        inputs = tokenizer(texts, pairs, padding=True, return_tensors="np")
        (logits,) = session.run(None, {n: inputs[n].astype(kind) for n, kind in kinds.items()})
        return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)

    return time_requests(work, respond)


def machine(work: str) -> dict[str, Any]:
    import onnxruntime

    def prepare(*arrays: np.ndarray) -> Any:
        a, b = (torch.tensor(array, device=DEVICE) for array in arrays)
        return lambda: (a @ b)[0, 0].item()

    versions = {"PyTorch": torch, "Transformers": transformers, "ONNX Runtime": onnxruntime}
    return {
        "rate": matmul_rate(prepare),
        "versions": {n: m.__version__ for n, m in versions.items()},
    }


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    serve(globals())
