import dataclasses

import pytest
from helpers import FAMILIES, run

from bertkit import modeling
from bertkit.data import Vocabulary
from bertkit.modeling.layers import seeded

HEADS = {  # the head, its arguments and its settings
    "topics": (modeling.BertClassifier, {"num_labels": 3}, {"pairs": False, "sure_above": 0.4}),
    "reranker": (modeling.BertClassifier, {"num_labels": 1}, {"pairs": True}),
    "vectors": (modeling.BertEmbedder, {"modules": modeling.SentenceModules("mean")}, {}),
    "tags": (modeling.BertTokenClassifier, {"labels": ["O", "B-A", "I-A", "B-B"]}, {}),
    "answers": (modeling.BertSpanLabeler, {}, {"doc_stride": 7, "max_query_length": 6}),
}


@pytest.fixture(scope="session")
def random_export(tmp_path_factory):
    """Gives an ONNX export of a head with random weights. Its `model/` lies beside it."""
    root = tmp_path_factory.mktemp("exports")

    def folder(name):
        if not (export := root / name / name).exists():
            (head, arguments, settings), model = HEADS[name], root / name / "model"
            config = modeling.Pretrained(FAMILIES / "electra").config()
            with seeded(0):
                made = head(dataclasses.replace(config, initializer_range=0.5), **arguments)
                made.save_pretrained(model, max_seq_length=24, **settings)
            Vocabulary.find(FAMILIES / "electra").write(str(model / "vocab.txt"))
            run("export", str(model), format="onnx", output_dir=export)
        return export

    return folder
