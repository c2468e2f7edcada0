"""BERT and its relatives, by their model_type. A file has what differs from the paper's BERT."""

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
    "deberta-v2": DEBERTA,  # which is what DeBERTa-v3 calls itself
    "modernbert": MODERNBERT,  # and Ettin and mmBERT
}
