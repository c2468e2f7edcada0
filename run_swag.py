"""Fine-tunes BERT to choose the most plausible ending of a sentence: SWAG (§4.4).

    python run_swag.py
    python run_swag.py --data_dir=swag --do_train --do_eval --do_predict

SWAG is downloaded, unless the files are named. Each example becomes four sequences, one for each
ending. The new weights are one vector, V, and the choice is the softmax of the four V·Cᵢ.
"""

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

from bertkit import flags
from bertkit.flags import Tensors


@dataclasses.dataclass
class Options(flags.FineTuningOptions, flags.TableOptions):
    learning_rate: float = 2e-5
    train_batch_size: int = 16
    eval_batch_size: int = 8
    predict_batch_size: int = 8

    @property
    def is_papers_task(self) -> bool:
        return not self.train_file


def loss(outputs: Tensors, batch: Tensors) -> Tensors:
    from bertkit.training import cross_entropy, weighted_sum

    return {
        "loss": weighted_sum(
            cross_entropy(outputs["logits"], batch["label_ids"]), batch["example_weights"]
        )
    }


def run(options: Options) -> Any:
    import numpy as np
    import tensorflow as tf

    from bertkit.data.features import choices
    from bertkit.data.readers import swag, tables
    from bertkit.data.tokenization.tokenizer import as_tensor
    from bertkit.modeling import BertMultipleChoice
    from bertkit.scoring import baselines
    from bertkit.scoring.classifier_outputs import Predictions, file_names, in_googles_names
    from bertkit.tasks import starting_models
    from bertkit.training import Arrays, make_plan

    plan = make_plan(options, "swag", BertMultipleChoice)
    read = partial(
        swag.read, encoding=plan.options.encoding, hints=tables.Hints(**plan.options.hints())
    )
    splits = {
        s: read(path, needs_labels=s != "test") for s, path in plan.paths(swag.PLACES).items()
    }
    gold = {split: np.array(data.labels, np.int32) for split, data in splits.items() if data.labels}
    if options.do_train:
        plan = plan.for_examples(len(splits["train"]))
        plan = starting_models.choose(plan, "how texts relate", splits["train"].texts)
    setup = plan.open()
    options = setup.options

    def encode(split: str, rows: slice) -> tuple[Tensors, Any]:
        data = splits[split]
        endings = tf.reshape(as_tensor([e for row in data.endings[rows] for e in row]), [-1, 4])
        texts = as_tensor(data.texts[rows])
        return choices.encode(setup.tokenizer, texts, endings, options.max_seq_length, pad=True)

    features = {s: setup.survey(s, data.texts, partial(encode, s)) for s, data in splits.items()}
    predictions = [*file_names(splits["test"]).values()] if options.do_predict else []
    built = setup.build(
        Arrays(features["train"] | {"label_ids": gold["train"]}) if options.do_train else None,
        splits=splits,
        results={"dev": ["errors.tsv"], "test": predictions},
    )

    def predict(split: str) -> Predictions:
        data = splits[split]
        outputs = built.predict_in_chunks(
            len(data), partial(encode, split), options.batch_size(split)
        )
        return Predictions(data, gold.get(split), outputs["logits"], swag.LABELS)

    def score(predictions: Predictions) -> dict[str, float]:
        scores = predictions.scores()
        return {name: scores[name] for name in ("accuracy", "loss", "eval_examples") if scores}

    trained = built.fine_tune(loss, lambda: score(predict("dev")), best_by="accuracy")
    if options.do_eval:
        dev = predict("dev")
        metrics = score(dev)
        trained.report(
            metrics, in_googles_names(metrics), baselines.of_labels(dev.gold, swag.LABELS)
        )
        trained.write({"errors.tsv": dev.errors()})
    if options.do_predict:
        test = predict("test")
        trained.report_test(score(test))
        trained.write(test.streams())
    return trained.finish()


def main(argv: Sequence[str] | None = None) -> None:
    flags.main(Options, run, argv)


if __name__ == "__main__":
    main()
