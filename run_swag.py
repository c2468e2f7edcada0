"""Fine-tunes BERT to choose the most plausible ending of a sentence: SWAG (§4.4).

    python run_swag.py
    python run_swag.py --data_dir=swag --do_train --do_eval --do_predict

SWAG is downloaded, unless the files are named. Each example becomes four sequences, one for each
ending. The new weights are one vector, V, and the choice is the softmax of the four V·Cᵢ.
"""

import dataclasses
from collections.abc import Sequence

from bertkit import flags
from bertkit.flags import Tensors, UsageError


@dataclasses.dataclass
class Options(flags.FineTuningOptions):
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

    from bertkit.data import swag
    from bertkit.data.tokenizer import as_tensor
    from bertkit.modeling import BertMultipleChoice
    from bertkit.scoring.classifier_outputs import Predictions, in_googles_names
    from bertkit.training import Arrays, Run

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
        )
    gold = {split: np.array(data.labels, np.int32) for split, data in splits.items() if data.labels}

    examples = {}
    for split, data in splits.items():
        endings = tf.reshape(as_tensor([ending for row in data.endings for ending in row]), [-1, 4])
        features, cut = swag.encode(
            job.start.tokenizer, as_tensor(data.texts), endings, options.max_seq_length, pad=True
        )
        job.describe(split, features, cut, data.texts)
        examples[split] = Arrays(
            features | ({"label_ids": gold[split]} if split == "train" else {})
        )
    job.build(examples.get("train"))

    def predict(split: str) -> Predictions:
        logits = job.predict(examples[split], options.batch_size(split))["logits"]
        return Predictions(splits[split], gold.get(split), logits, swag.LABELS)

    def score(predictions: Predictions) -> dict[str, float]:
        return {
            n: v
            for n, v in predictions.scores().items()
            if n in ("accuracy", "loss", "eval_examples")
        }

    if options.do_train:
        job.fine_tune(examples["train"], loss, lambda: score(predict("dev")), best_by="accuracy")
    if options.do_eval:
        dev = predict("dev")
        metrics = score(dev)
        job.report(metrics, in_googles_names(metrics))
        job.write({"errors.tsv": dev.errors()})
    if options.do_predict:
        test = predict("test")
        job.report_test(score(test))
        job.write(test.files())
    job.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
