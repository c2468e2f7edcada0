"""`make demo`: from a vocabulary to a served classifier, offline, on Python's built-in help text.

Each step runs one of the scripts, and prints its command line.
"""

import csv
import importlib
import os
import re
from collections.abc import Sequence

from . import process

# The classifier separates Python's help topics about statements from those about classes.
TOPICS = {
    "statements": (
        "assert assignment augassign break compound continue del for global if import raise "
        "return try while with yield"
    ),
    "classes": (
        "attribute-access callable-types class customization numeric-types sequence-types "
        "specialattrs"
    ),
}


def script(title: str, name: str, **flags: object) -> None:
    arguments = [f"--{flag}={value}" for flag, value in flags.items()]
    print(f"\n== {title}\n$ python {name}.py {' '.join(arguments)}", flush=True)
    importlib.import_module(f"bertkit.{name}").main(arguments)


def main(folder: str = os.path.join("output", "demo"), steps: int = 600) -> None:
    process.import_tensorflow()
    from ..data.readers import corpus

    text, vocab, records, table = (
        f"{folder}/{name}" for name in ("corpus.txt", "vocab.txt", "records.tfrecord", "topics.csv")
    )
    documents = corpus.embedded_documents()
    corpus.write_documents(text, list(documents.values()))
    write_table(table, documents)

    script(
        "Learn a vocabulary", "create_vocab", input_file=text, output_file=vocab, vocab_size=1000
    )
    # With so few steps, the model learns to use context only if the records are short. Without
    # bias correction, this learning rate can make it ignore its input.
    script(
        "Write records", "create_pretraining_data",
        input_file=text, vocab_file=vocab, output_file=records,
        max_seq_length=16, max_predictions_per_seq=3, holdout_fraction=0.1,
    )  # fmt: skip
    script(
        "Pre-train", "run_pretraining",
        input_file=records, eval_file=f"{folder}/records.holdout.tfrecord", model_size="tiny",
        num_train_steps=steps, num_warmup_steps=steps // 10, train_batch_size=128,
        learning_rate=2e-3, adam_bias_correction=True, eval_batch_size=256, eval_steps=200,
        output_dir=f"{folder}/pretrained", overwrite=True,
    )  # fmt: skip
    script(
        "Fine-tune: is a sentence about statements or about classes?", "run_classifier",
        init_checkpoint=f"{folder}/pretrained", train_file=table, max_seq_length=48,
        learning_rate=5e-4, adam_bias_correction=True, num_train_epochs=5,
        output_dir=f"{folder}/classifier", overwrite=True,
    )  # fmt: skip

    show_predictions(folder)


def show_predictions(folder: str) -> None:
    import tensorflow as tf

    print("\n== Load both SavedModels with TensorFlow alone, and run them on raw text")
    pretrained, classifier = (
        tf.saved_model.load(f"{folder}/{name}/saved_model") for name in ("pretrained", "classifier")
    )
    masked = "The function returns [MASK] value."
    guesses = pretrained.signatures["serving_default"](text=tf.constant([masked]))
    tokens, probabilities = guesses["tokens"][0, 0], guesses["probabilities"][0, 0]
    print(f"{masked}  →  {ranked(tokens.numpy(), probabilities.numpy())}")
    sentences = [
        'The "else" clause runs when the loop ends.',
        "This method is called on the instance.",
    ]
    answers = classifier.signatures["serving_default"](text=tf.constant(sentences))
    for row, sentence in enumerate(sentences):
        labels, probabilities = answers["labels"][row], answers["probabilities"][row]
        print(f"{sentence}  →  {ranked(labels.numpy(), probabilities.numpy())}")


def write_table(path: str, documents: dict[str, list[str]]) -> None:
    """Writes each sentence once. Topics overlap, and duplicates would leak into the dev set."""
    rows = {
        sentence: label
        for label, names in TOPICS.items()
        for name in names.split()
        for sentence in documents.get(name, [])
        if re.fullmatch(r"[A-Z].{30,}\.", sentence)
    }
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows.items()])


def ranked(names: Sequence[bytes], probabilities: Sequence[float]) -> str:
    return ", ".join(
        f"{name.decode()} {p:.2f}"
        for p, name in sorted(zip(probabilities, names, strict=True), reverse=True)
    )


if __name__ == "__main__":
    main()
