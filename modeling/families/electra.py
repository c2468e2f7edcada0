"""ELECTRA (Clark et al. 2020): BERT's layers, with embeddings that may be narrower.

Fine-tune the discriminator. Only the generator has a masked-LM head.
"""

from typing import Any

from ..config import BertConfig
from ..embeddings import Embeddings
from ..encoder import EncoderLayer
from ..family import CHOICES, CLASSES, Family, Readout
from ..padding import Tensor
from .roberta import CLASSIFIER


class ProjectedEmbeddings(Embeddings):
    def __init__(self, config: BertConfig, **kwargs: Any) -> None:
        super().__init__(config, **kwargs)
        sizes = config.embedding_size, config.hidden_size
        self.widen = self.make_dense("widen", *sizes) if sizes[0] != sizes[1] else None

    def call(self, input_ids: Tensor, segment_ids: Tensor, **how: Any) -> Tensor:
        x = super().call(input_ids, segment_ids, **how)
        return x if self.widen is None else self.widen(x)


ELECTRA = Family(
    "Electra",
    ProjectedEmbeddings,
    EncoderLayer,
    weights={
        "bert": "electra",
        "embeddings.projection": "embeddings_project",
        "cls.predictions": "generator_lm_head",
        "cls.predictions.transform": "generator_predictions",
    },
    in_encoder={"embeddings.projection": "embeddings.widen"},
    defaults={"intermediate_size": 1024},
    extras={"embedding_size": 128, "summary_last_dropout": 0.1},
    settings={
        "summary_type": ("first",),
        "summary_use_proj": (True,),
        "summary_activation": ("gelu",),
        "summary_proj_to_labels": (False, None),
        "summary_first_dropout": (0, None),
    },
    readouts={
        CLASSES: CLASSIFIER._replace(activation="gelu_erf"),
        CHOICES: Readout(
            "gelu_erf",
            weights={"pre_classifier": "sequence_summary.summary"},
            dropout_after=lambda config: config.own["summary_last_dropout"],
        ),
    },
    has_pooler=False,
    transform_activation="gelu_erf",
)
