"""The token ids that text-embeddings-inference needs in a config, taken from the vocabulary."""

import json

import pytest
from helpers import FAMILIES, read_json

from bertkit.data import Vocabulary
from bertkit.export.bundle import add_for_other_servers
from bertkit.modeling import BertConfig


@pytest.mark.parametrize("name", ["modernbert", "mmbert"])
def test_a_new_modernbert_gets_the_ids_of_its_special_tokens(name, tmp_path):
    theirs = read_json(FAMILIES / name / "config.json")
    new = {key: value for key, value in theirs.items() if not key.endswith("_token_id")}
    fields = BertConfig.from_dict(new | {"eos_token_id": 7}).to_transformers()
    (tmp_path / "config.json").write_text(json.dumps(fields))
    vocabulary = Vocabulary.find(FAMILIES / name)
    add_for_other_servers(str(tmp_path), vocabulary)
    written, special = read_json(tmp_path / "config.json"), vocabulary.special
    ids = [written[f"{role}_token_id"] for role in ("pad", "bos", "cls", "sep", "eos")]
    assert ids == [special.padding, special.first, special.first, special.separator, 7]
