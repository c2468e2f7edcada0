"""RoBERTa (Liu et al. 2019): BERT's layers, with no next-sentence task and one segment."""

from ..embeddings import Embeddings
from ..encoder import EncoderLayer
from ..family import CLASSES, Family, Readout, head_dropout

LM_HEAD = {
    "cls.predictions": "lm_head",
    "cls.predictions.transform.dense": "lm_head.dense",
    "cls.predictions.transform.LayerNorm": "lm_head.layer_norm",
}
CLASSIFIER = Readout(
    "tanh",
    weights={"pre_classifier": "classifier.dense", "classifier": "classifier.out_proj"},
    dropout_before=head_dropout,
)

ROBERTA = Family(
    "Roberta",
    Embeddings,
    EncoderLayer,
    weights={"bert": "roberta", **LM_HEAD},
    defaults={"pad_token_id": 1},
    readouts={CLASSES: CLASSIFIER},
    counts_from_padding=True,
    transform_activation="gelu_erf",
)
