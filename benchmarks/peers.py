"""The peers' side of each measurement: Transformers on PyTorch at its best, and ONNX Runtime.

It pads each batch only to its longest row, and uses SDPA, fused AdamW and the fast tokenizer, in a
plain loop without the Trainer's overhead. Grouped, it also keeps rows of like length together.
In bfloat16 it is grouped too, and trains under autocast.
It runs in the peers' environment.
"""

import csv
import functools
import importlib.metadata
import json
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from common import (
    BATCH,
    MINILM,
    PHOBERT,
    TINY,
    encoding_tasks,
    encodings,
    matmul_rate,
    read_sentences,
    requests,
    serve,
    take_turns,
    time_each,
)
from transformers.trainer_pt_utils import LengthGroupedSampler

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
HEADS = {
    "label_ids": transformers.AutoModelForSequenceClassification,
    "start_positions": transformers.AutoModelForQuestionAnswering,
    "masked_lm_ids": transformers.AutoModelForPreTraining,
}


def make_update(model: Any, rate: float, steps: int, loss_of: Any = None) -> Any:
    loss_of = loss_of or (lambda batch: model(**batch).loss)
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, rate, eps=1e-6, fused=True)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, steps // 10, steps)
    model.train()

    def update(*parts: dict[str, Any], bfloat16: bool = False) -> Any:
        """Returns the last loss as a tensor, without waiting for the device."""
        for part in parts:
            with torch.autocast(DEVICE, torch.bfloat16, enabled=bfloat16):
                loss = loss_of({name: value.to(DEVICE) for name, value in part.items()})
            (loss := loss / len(parts)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        return loss.detach()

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


def training_turns(tasks: dict[str, Any]) -> dict[str, Any]:
    def prepare(*arrays: np.ndarray) -> Any:
        a, b = (torch.tensor(array, device=DEVICE) for array in arrays)
        return lambda: (a @ b)[0, 0].item()

    take_turns(tasks | {"rate": matmul_rate(prepare)})
    return {"memory": torch.cuda.max_memory_allocated()} if DEVICE == "cuda" else {}


def steps(work: str, checkpoint: str, plain_parts: str, grouped_parts: str) -> dict[str, Any]:
    """Trains on the very batches that our side does, in so many micro-batches."""
    stored = dict(np.load(Path(work, "batches.npz")))
    head = next(head for name, head in HEADS.items() if name in stored)
    labels = max(int(np.max(stored.get("label_ids", 0))) + 1, 2)
    model = head.from_pretrained(checkpoint, attn_implementation="sdpa", num_labels=labels)
    update = make_update(model.to(DEVICE), 2e-5, 1000)

    def step(turn: int, grouped: bool = False, bfloat16: bool = False) -> float:
        lengths = stored["input_mask"][turn].sum(1)
        order = np.argsort(lengths) if grouped else np.arange(len(lengths))
        parts = np.array_split(order, int(grouped_parts if grouped else plain_parts))
        batches = (in_their_names({n: v[turn][rows] for n, v in stored.items()}) for rows in parts)
        return float(update(*batches, bfloat16=bfloat16))

    grouped = functools.partial(step, grouped=True)
    return training_turns(
        {"step": step, "grouped": grouped, "bfloat16": functools.partial(grouped, bfloat16=True)}
    )


def embedding_steps(work: str) -> dict[str, Any]:
    """With sentence-transformers' own model and loss, from ids as ours is."""
    from sentence_transformers import SentenceTransformer, losses

    stored, model = dict(np.load(Path(work, "batches.npz"))), SentenceTransformer(MINILM)
    loss = losses.MultipleNegativesRankingLoss(model)

    def loss_of(batch: dict[str, Any]) -> Any:
        ids, mask = batch["input_ids"], batch["input_mask"]
        longest = mask.sum(2).amax(0)
        return loss(
            [
                {"input_ids": ids[:, i, :n], "attention_mask": mask[:, i, :n]}
                for i, n in enumerate(longest)
            ],
            None,
        )

    update = make_update(model, 2e-5, 1000, loss_of)

    def step(turn: int, bfloat16: bool = False) -> float:
        batch = {name: torch.tensor(value[turn]).long() for name, value in stored.items()}
        return float(update(batch, bfloat16=bfloat16))

    return training_turns({"step": step, "bfloat16": functools.partial(step, bfloat16=True)})


def encode(work: str, squad: str, name: str, count: str) -> None:
    from sentence_transformers import SentenceTransformer

    exact, rounded = SentenceTransformer(name), SentenceTransformer(name).to(torch.bfloat16)
    tasks = encoding_tasks(squad, int(count), exact.encode)
    take_turns(tasks | encoding_tasks(squad, int(count), rounded.encode, " in bfloat16"))


def encode_exported(work: str, squad: str) -> None:
    """The hub's ONNX files of MiniLM, in batches of like length as sentence-transformers makes."""
    import onnxruntime
    import openvino
    from huggingface_hub import hf_hub_download
    from sentence_transformers import SentenceTransformer
    from tokenizers import Tokenizer

    model = SentenceTransformer(MINILM, device="cpu")
    tokenizer = Tokenizer.from_pretrained(MINILM)
    tokenizer.enable_padding()
    tokenizer.enable_truncation(model.max_seq_length)
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def encode(run: Any, texts: list[str]) -> np.ndarray:
        order, sums = np.argsort([*map(len, texts)]), []
        for at in range(0, len(texts), BATCH):
            rows = tokenizer.encode_batch_fast([texts[i] for i in order[at : at + BATCH]])
            inputs = {n: np.array([getattr(row, key) for row in rows]) for n, key in fields.items()}
            sums.append(inputs["attention_mask"][:, None].astype(np.float32) @ run(inputs)[0])
        vectors = np.concatenate(sums)[np.argsort(order), 0]
        return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True))

    exact, rounded = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
        for name in ("model", "model_quantized")
    )
    session = onnxruntime.InferenceSession(rounded, providers=["CPUExecutionProvider"])
    runs = {
        "hub": functools.partial(session.run, None),
        "OpenVINO": openvino.compile_model(exact, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}),
    }
    tasks = encodings(squad, model.encode, "PyTorch")
    for name, run in runs.items():
        tasks |= encodings(squad, functools.partial(encode, run), name)
    take_turns(tasks)


def epoch(work: str, folder: str, grouped: str = "", bfloat16: str = "") -> dict[str, Any]:
    """One SST-2 epoch of Tiny: read, tokenize, train, score and save."""
    tokenizer = transformers.BertTokenizer.from_pretrained(TINY)
    model = HEADS["label_ids"].from_pretrained(TINY, attn_implementation="sdpa").to(DEVICE)

    def loader(split: str) -> Any:
        with open(Path(folder, f"{split}.tsv"), encoding="utf-8") as file:
            _, *rows = csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
        ids = tokenizer([text for text, _ in rows], truncation=True, max_length=128)["input_ids"]
        examples = [(torch.tensor(row), int(r[1])) for row, r in zip(ids, rows, strict=True)]
        order: dict[str, Any] = {"shuffle": split == "train"}
        if grouped:  # the Trainer's own way, which changes which rows share an update
            order = {"sampler": LengthGroupedSampler(BATCH, lengths=[*map(len, ids)])}
        return torch.utils.data.DataLoader(examples, BATCH, collate_fn=collate, **order)

    def collate(examples: list[Any]) -> dict[str, Any]:
        rows, labels = zip(*examples, strict=True)
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
        return {"input_ids": ids, "attention_mask": ids != 0, "labels": torch.tensor(labels)}

    train = loader("train")
    update = make_update(model, 1e-4, len(train))
    for batch in train:
        update(batch, bfloat16=bool(bfloat16))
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


def classify(work: str) -> None:
    tokenizer, model = open_classifier(work)
    model.to(DEVICE)

    @torch.inference_mode()
    def respond(texts: list[str]) -> Any:
        inputs = tokenizer(texts, padding=True, return_tensors="pt").to(DEVICE)
        return model(**inputs).logits.softmax(1).cpu().numpy()

    take_turns(requests(work, respond, "PyTorch"))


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


def classify_onnx(work: str) -> None:
    """Transformers' export and our two, all with the one tokenizer, in the one runtime."""
    import onnxruntime

    tokenizer = transformers.BertTokenizer.from_pretrained(Path(work, "classifier", "model"))
    providers = (["CUDAExecutionProvider"] if DEVICE == "cuda" else []) + ["CPUExecutionProvider"]

    def respond(session: Any, texts: list[str]) -> Any:
        inputs = tokenizer(
            texts, padding=True, truncation=True, max_length=128, return_tensors="np"
        )
        kinds = {put.name: put.type.removeprefix("tensor(")[:-1] for put in session.get_inputs()}
        (logits,) = session.run(
            ["logits"], {n: inputs[n].astype(kind) for n, kind in kinds.items()}
        )
        return np.exp(logits) / np.exp(logits).sum(1, keepdims=True)

    tasks, unseen = dict[str, Any](), sorted(read_sentences(f"{work}/unseen.txt"), key=len)
    for label, name in {
        "theirs": "classifier.onnx",
        "float32": "float32/model.onnx",
        "int8": "int8/model.onnx",
    }.items():
        classify = functools.partial(
            respond, onnxruntime.InferenceSession(f"{work}/{name}", providers=providers)
        )
        tasks |= requests(work, classify, label)
        tasks[f"{label}: unseen"] = lambda _, classify=classify: np.concatenate(
            [classify(unseen[at : at + BATCH]).argmax(1) for at in range(0, len(unseen), BATCH)]
        )
    take_turns(tasks)


def machine(work: str) -> dict[str, Any]:
    names = {
        "PyTorch": "torch",
        "Transformers": "transformers",
        "sentence-transformers": "sentence-transformers",
        "ONNX Runtime": "onnxruntime",
        "OpenVINO": "openvino",
        "SetFit": "setfit",
    }
    return {
        "versions": {name: importlib.metadata.version(package) for name, package in names.items()}
    }


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    serve(globals())
