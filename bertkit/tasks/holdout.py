"""The rows that stand in for a classifier's dev set. A trained model is scored on its own."""

from collections.abc import Mapping
from typing import Any

from ..data import Tokenizer, Vocabulary
from ..data.features import classification
from ..data.readers import glue, labelled
from ..data.readers.labelled import Labelled
from ..errors import UsageError
from ..modeling import BertClassifier, Pretrained
from ..reporting import log
from ..scoring import label_kinds
from ..training import Arrays, record


def split(
    data: Labelled, options: Any, stored: Mapping[str, Any], trained: Pretrained | None
) -> tuple[Labelled, Labelled]:
    """`stored` are the settings of the `trained` model. They decide, whatever --seed is now."""
    seeds = {**options.values(["seed", "holdout_seed"]), **stored}
    seed = seeds["seed"] if seeds["holdout_seed"] is None else seeds["holdout_seed"]
    if options.holdout_seed not in (None, seed):
        raise UsageError(
            f"This model's rows were held out by the seed {seed}, and it was trained on those that "
            f"--holdout_seed={options.holdout_seed} would choose. Leave the flag out."
        )
    are_scores = _kind(trained) is label_kinds.SCORE if trained else options.regression
    train, dev = labelled.hold_out(data, seed, keep_classes=not are_scores)
    if stored.get("held_out_checksum", dev.checksum) != dev.checksum:
        raise UsageError(
            f"{data.path} is not the file that this model was trained on, so the rows that were "
            "held out cannot be found in it. Give that file, or --eval_file."
        )
    if trained and "held_out_checksum" not in stored and _was_trained_otherwise(trained, train):
        log.warning(
            f"{data.path} does not give the rows that it gave when this model was trained: it has "
            "changed, or is now read more correctly. So the model may have seen the rows that are "
            "scored, and its scores may be too high. Give --eval_file for scores to rely on."
        )
    log.info(f"With no --eval_file, a random tenth of {data.path} is held out as the dev set.")
    return train, dev


def _kind(trained: Pretrained) -> label_kinds.LabelKind:
    return label_kinds.of_head(trained.head_size(BertClassifier.architecture) or 0)


def _was_trained_otherwise(trained: Pretrained, train: Labelled) -> bool:
    """For a model that has no checksum of its held-out rows, but whose run has one of the rest."""
    checksum = record.near(trained.name).get("data_checksum")
    if not checksum or not (vocabulary := Vocabulary.find(trained.folder)):
        return False
    length = trained.settings["max_seq_length"]
    features, _ = classification.encode(
        Tokenizer(vocabulary), train.texts, train.pairs, length, pad=True
    )
    gold = _kind(trained).gold(
        train, trained.labels(BertClassifier.architecture) or glue.REGRESSION
    )
    return bool(Arrays(features | {"label_ids": gold}).checksum != checksum)
