"""Search over passages in memory, by a mix of embeddings and keywords."""

import importlib.util

from ..errors import UsageError

# For English, and for any other language.
DEFAULT_EMBEDDERS = (
    "ibm-granite/granite-embedding-small-english-r2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
)


def require_extra() -> None:
    if not all(map(importlib.util.find_spec, ["bm25s", "Stemmer", "sentencex"])):
        raise UsageError(
            "Search needs the extra [search]. Run `pip install bm25s PyStemmer sentencex`."
        )
