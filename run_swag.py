"""Fine-tunes BERT to choose the most plausible ending of a sentence: SWAG (§4.4).

    python run_swag.py
    python run_swag.py --data_dir=swag --do_train --do_eval --do_predict

SWAG is downloaded, unless the files are named. Each example becomes four sequences, one for each
ending. The new weights are one vector, V, and the choice is the softmax of the four V·Cᵢ.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors, UsageError


@dataclasses.dataclass
class Options(flags.FineTuningOptions, flags.TableOptions):
    learning_rate: float = 2e-5
    train_batch_size: int = 16
    eval_batch_size: int = 8
    predict_batch_size: int = 8


def loss(outputs: Tensors, batch: Tensors) -> Tensors:
    from bertkit.training import cross_entropy, weighted_sum

    return {
        "loss": weighted_sum(
            cross_entropy(outputs["logits"], batch["label_ids"]), batch["example_weights"]
        )
    }


def run(options: Options) -> None:
    import numpy as np
    import tensorflow as tf

    from bertkit.data.readers import swag
    from bertkit.data.readers.tables import Hints
    from bertkit.data.tokenization.tokenizer import as_tensor
    from bertkit.modeling import BertMultipleChoice
    from bertkit.scoring.classifier_outputs import Predictions, file_names, in_googles_names
    from bertkit.training import Arrays, Run
    from bertkit.training.run import ROWS_AT_ONCE

    job = Run(options, "swag", BertMultipleChoice)
    splits = {}
    for split, path in options.splits().items():
        if not path and options.train_file and not options.data_dir:
            raise UsageError(
                f"There is no {split} set. Give --{flags.SPLIT_FLAGS[split]}, or --do_train alone."
            )
        splits[split] = swag.read(
            path or swag.locate(split, options.data_dir),
            options.encoding,
            needs_labels=split != "test",
            hints=Hints(**options.hints()),
        )
    gold = {split: np.array(data.labels, np.int32) for split, data in splits.items() if data.labels}

    def encode(split: str, rows: slice) -> tuple[Tensors, Any]:
        data = splits[split]
        endings = tf.reshape(as_tensor([e for row in data.endings[rows] for e in row]), [-1, 4])
        texts = as_tensor(data.texts[rows])
        return swag.encode(job.start.tokenizer, texts, endings, options.max_seq_length, pad=True)

    examples, results = None, {"dev": ["errors.tsv"]}
    for split, data in splits.items():
        features, cut = encode(split, slice(None if split == "train" else ROWS_AT_ONCE))
        job.describe(split + ", at its start" * (len(cut) < len(data)), features, cut, data.texts)
        if split == "train":
            examples = Arrays(features | {"label_ids": gold[split]})
        elif split == "test":
            results[split] = [*file_names(data).values()]
    job.build(examples, splits=splits, results=results)

    def predict(split: str) -> Predictions:
        outputs = job.predict_in_turns(
            len(splits[split]), lambda rows: encode(split, rows)[0], options.batch_size(split)
        )
        return Predictions(splits[split], gold.get(split), outputs["logits"], swag.LABELS)

    def score(predictions: Predictions) -> dict[str, float]:
        return {
            n: v
            for n, v in predictions.scores().items()
            if n in ("accuracy", "loss", "eval_examples")
        }

    if examples:
        job.fine_tune(examples, loss, lambda: score(predict("dev")), best_by="accuracy")
    if options.do_eval:
        dev = predict("dev")
        metrics = score(dev)
        job.report(metrics, in_googles_names(metrics))
        job.write({"errors.tsv": dev.errors()})
    if options.do_predict:
        test = predict("test")
        job.report_test(score(test))
        job.write(test.streams())
    job.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
