"""BERT and its relatives, by model_type. Each file defines how a family differs from BERT."""

from ..embeddings import Embeddings
from ..encoder import EncoderLayer
from ..family import FAMILIES, Family
from .deberta import DEBERTA
from .distilbert import DISTILBERT
from .electra import ELECTRA
from .modernbert import MODERNBERT
from .mpnet import MPNET
from .roberta import ROBERTA

FAMILIES |= {
    "bert": Family("Bert", Embeddings, EncoderLayer, has_next_sentence=True),
    "distilbert": DISTILBERT,
    "roberta": ROBERTA,  # and PhoBERT
    "xlm-roberta": ROBERTA._replace(classes="XLMRoberta"),
    "camembert": ROBERTA._replace(classes="Camembert"),
    "mpnet": MPNET,
    "electra": ELECTRA,
    "deberta-v2": DEBERTA,  # DeBERTa-v3 has this model_type too
    "modernbert": MODERNBERT,  # and Ettin and mmBERT
}
