"""--recipe=auto: the model to start from, by the task and by the language of its text."""

from collections.abc import Iterable
from typing import Any

from ...training import Plan
from ...training.recipes import Choice
from .language import is_english

E5, MINILM = "intfloat/e5-small-v2", "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_MINILM = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
BERT, ROBERTA = "google-bert/bert-base-cased", "FacebookAI/roberta-base"
XLM_R = "FacebookAI/xlm-roberta-base"
# By what the model must give: for English, and for any other text. The second keep accents, and
# have the letters of a hundred languages.
MODELS = {
    "a text's class from few rows": (E5, MULTILINGUAL_MINILM),
    "a text's class from many rows": (ROBERTA, XLM_R),
    "a text's vector": (MINILM, MULTILINGUAL_MINILM),
    "each word's tag": (BERT, XLM_R),
    "how texts relate": (ROBERTA, XLM_R),
}
MEGABYTES = {E5: 133, MINILM: 91, MULTILINGUAL_MINILM: 471, BERT: 436, ROBERTA: 499, XLM_R: 1116}


def best(need: str, texts: Iterable[str]) -> tuple[str, str]:
    """A model's name, and the reason for it. `need` is a key of MODELS."""
    english = is_english(texts)
    name, language = MODELS[need][not english], "English" if english else "any language"
    return name, f"for {need}, in {language} (a download of {MEGABYTES[name]} MB, the first time)"


def choose(plan: Plan[Any], need: str, texts: Iterable[str]) -> Plan[Any]:
    if not plan.may_choose_start:
        return plan
    return plan.but(init_checkpoint=None).chosen({"init_checkpoint": Choice(*best(need, texts))})
