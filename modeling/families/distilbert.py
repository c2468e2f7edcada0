"""DistilBERT (Sanh et al. 2019): BERT's layers, with no segments and no pooler."""

from ..embeddings import Embeddings
from ..encoder import EncoderLayer
from ..family import CHOICES, CLASSES, HARMLESS, Family, Readout

DISTILBERT = Family(
    "DistilBert",
    Embeddings,
    EncoderLayer,
    weights={
        "bert": "distilbert",
        "encoder.layer": "transformer.layer",
        "attention.self.query": "attention.q_lin",
        "attention.self.key": "attention.k_lin",
        "attention.self.value": "attention.v_lin",
        "attention.output.dense": "attention.out_lin",
        "attention.output.LayerNorm": "sa_layer_norm",
        "intermediate.dense": "ffn.lin1",
        "output.dense": "ffn.lin2",
        "output.LayerNorm": "output_layer_norm",
        "cls.predictions": "vocab_projector",
        "cls.predictions.transform.dense": "vocab_transform",
        "cls.predictions.transform.LayerNorm": "vocab_layer_norm",
    },
    keys={
        "hidden_size": "dim",
        "num_hidden_layers": "n_layers",
        "num_attention_heads": "n_heads",
        "intermediate_size": "hidden_dim",
        "hidden_act": "activation",
        "hidden_dropout_prob": "dropout",
        "attention_probs_dropout_prob": "attention_dropout",
        "classifier_dropout": "seq_classif_dropout",
    },
    defaults={"seq_classif_dropout": 0.2},
    fixed={"type_vocab_size": 0, "layer_norm_eps": 1e-12},
    # Fixed positions are stored like learned ones, and the span head has no dropout.
    settings=dict.fromkeys(["sinusoidal_pos_embds", "qa_dropout"], HARMLESS),
    readouts=dict.fromkeys([CLASSES, CHOICES], Readout("relu")),
    has_pooler=False,
)
