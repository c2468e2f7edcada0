"""DeBERTa's spm.model, as the tokenizer.json that Transformers would make of it."""

import base64
import struct
from typing import Any

from google.protobuf import empty_pb2, message, unknown_fields

from ..io import files
from .schemes import WORD_MARK

NAME = "spm.model"
# The numbers of the fields in sentencepiece_model.proto, and of a piece's types.
PIECE, TRAINER, NORMALIZER = 1, 2, 3
TEXT, SCORE, TYPE = 1, 2, 3
MODEL_TYPE, CHARSMAP = 3, 2
UNIGRAM, UNKNOWN, CONTROL = 1, 2, 3


def _fields(content: bytes) -> list[tuple[int, Any]]:
    try:
        parsed = empty_pb2.Empty.FromString(content)
    except message.DecodeError:
        raise ValueError from None
    return [(field.field_number, field.data) for field in unknown_fields.UnknownFieldSet(parsed)]


def as_whole(path: str) -> dict[str, Any]:
    with files.gfile.GFile(path, "rb") as file:
        fields = _fields(file.read())
    pieces = [dict(_fields(content)) for number, content in fields if number == PIECE]
    trainer, normalizer = (dict(_fields(dict(fields)[number])) for number in (TRAINER, NORMALIZER))
    texts = [piece[TEXT].decode() for piece in pieces]
    scores = [struct.unpack("<f", struct.pack("<I", piece.get(SCORE, 0)))[0] for piece in pieces]
    types = [piece.get(TYPE) for piece in pieces]
    table = base64.b64encode(normalizer.get(CHARSMAP, b"")).decode()
    return {
        "added_tokens": [
            {"id": index, "content": text, "special": True}
            for index, text in enumerate(texts)
            if types[index] == CONTROL
        ],
        "normalizer": {"type": "Precompiled", "precompiled_charsmap": table},
        "pre_tokenizer": {"type": "Metaspace", "replacement": WORD_MARK},
        "model": {
            "type": "Unigram" if trainer.get(MODEL_TYPE, UNIGRAM) == UNIGRAM else "another",
            "unk_id": types.index(UNKNOWN),
            "vocab": [*zip(texts, scores, strict=True)],
        },
        "post_processor": {"type": "BertProcessing", "cls": ["[CLS]"], "sep": ["[SEP]"]},
    }
