"""The options of pre-training's data: the corpus, its vocabulary, and its examples."""

import dataclasses
import math
import re
from typing import Any

from ..errors import UsageError, flag
from .fields import Options, option
from .shared import TableOptions, TextOptions

INPUT_FORMATS = ("auto", "sentences", "raw", "jsonl", "table", "parquet")
OF_EACH_SOURCE = ("input_format", "language", "text_key")
RATES = ("mask_rate", "keep_rate", "random_rate")
MASKING = ("masked_lm_prob", "do_whole_word_mask", *RATES)


@dataclasses.dataclass
class CorpusOptions(TextOptions, TableOptions):
    """How the text in --input_file is written."""

    input_format: str = option(
        "auto",
        "sentences: one a line, with blank lines between documents. raw: prose, a document a file. "
        "auto: whichever of those the text shows. jsonl, table or parquet: a document a row. A "
        "file named .jsonl, .csv, .tsv, .xlsx or .parquet is always read as that. This and the "
        "next two take one value, or one for each source, with commas between.",
        kept=True,
    )
    language: str = option("en", "For splitting prose into sentences: a code, such as vi or zh.")
    text_key: str = option("text", "The key of JSON, or the column of a table, that has the text.")
    wikipedia: bool = option(False, "Drop the headings, lists and tables of Wikipedia's articles.")

    def __post_init__(self) -> None:
        formats = [name.strip() for name in (self.input_format or "auto").lower().split(",")]
        codes = [re.split("[-_]", c)[0].strip() for c in (self.language or "en").lower().split(",")]
        self.input_format, self.language = ",".join(formats), ",".join(codes)
        self.text_key = self.text_key or "text"
        super().__post_init__()
        for name in formats:
            if name not in INPUT_FORMATS:
                raise UsageError(
                    f"{flag('input_format')} must be one of {', '.join(INPUT_FORMATS)}, not {name}."
                )
        for code in codes:
            if not re.fullmatch("[a-z]{2,3}", code):
                raise UsageError(
                    f"{flag('language')} must be a code, such as vi or zh, not {code}."
                )

    def form(self) -> dict[str, Any]:
        return self.values([*OF_EACH_SOURCE, "wikipedia"]) | self.hints()

    def forms(self, sources: int, held_out: int = 0) -> list[dict[str, Any]]:
        """Of each source, and then of each held-out one. As many of those share their forms."""
        columns = {}
        for name in OF_EACH_SOURCE:
            values = [value.strip() for value in getattr(self, name).split(",")]
            if name == "text_key" and sources + held_out == 1:  # a column's name may have a comma
                values = [self.text_key]
            if len(values) == 1 or len(values) == sources == held_out:
                values *= (sources + held_out) // len(values)
            if len(values) != sources + held_out:
                raise UsageError(
                    f"{flag(name)} has {len(values)} values, but {flag('input_file')} names "
                    f"{sources} sources"
                    + (f" and {flag('eval_file')} {held_out}" if held_out else "")
                    + ". Give one value, or one for each."
                )
            columns[name] = values
        rows = zip(*columns.values(), strict=True)
        return [self.form() | dict(zip(columns, row, strict=True)) for row in rows]


@dataclasses.dataclass
class VocabularyOptions(Options):
    """For a vocabulary that is to be learned."""

    vocab_size: int = option(30000, "Tokens in a new vocabulary.", least=6)
    strip_accents: bool = option(
        False, "It strips accents. Google's uncased models do this and --do_lower_case."
    )
    keep_underscores: bool = option(
        False, "It does not split words at underscores, for word-segmented text: con_chó của tôi."
    )


@dataclasses.dataclass
class ObjectiveOptions(Options):
    """The ablations of §5.1. run_pretraining takes its defaults from the records."""

    objective: str = option(
        "masked_lm",
        "Predict masked tokens, or each next token from those before it.",
        choices=("masked_lm", "left_to_right"),
        required=True,
    )
    next_sentence: bool = option(True, "Also predict whether B follows A. Off for left_to_right.")

    def __post_init__(self) -> None:
        self.objective = self.objective and self.objective.lower().replace("-", "_")
        super().__post_init__()
        if self.objective == "left_to_right":
            if self.next_sentence and "next_sentence" in self.given:
                raise UsageError(
                    f"{flag('objective', 'left_to_right')} has no next-sentence task. Leave out "
                    f"{flag('next_sentence')}."
                )
            self.next_sentence = False


@dataclasses.dataclass
class ExampleOptions(CorpusOptions, ObjectiveOptions):
    """How text becomes examples, and how they are masked (§3.1)."""

    input_weights: str | None = option(
        None,
        "Each source's share of the examples, such as 3,1. Default: in proportion to its size.",
    )
    dynamic_masking: bool | None = option(
        None,
        "Write each example once, unmasked, and draw new masks at every step of training. "
        "Default: for text that run_pretraining.py is given.",
    )
    pack_documents: bool = option(
        False, "Fill each row with documents, with [SEP] between. It needs --next_sentence=false."
    )
    trim_pairs: bool | None = option(
        None,
        "Drop the tokens by which a pair is too long, as Google does, or else keep them for the "
        "next. Default: for records that are written with their masks.",
        kept=True,
    )
    keep_repeats: bool | None = option(
        None,
        "Keep the documents and paragraphs that repeat an earlier one. Default: for Google's "
        "records, which are made of a sentence a line and have their masks.",
        kept=True,
    )
    masked_lm_prob: float = option(0.15, "The share of the tokens to predict.", above=0, most=1)
    do_whole_word_mask: bool = option(False, "Choose all pieces of a word together.")
    mask_rate: float = option(0.8, "The share of the chosen tokens shown as [MASK].", least=0)
    keep_rate: float = option(0.1, "The share that are shown as they are.", least=0)
    random_rate: float = option(0.1, "The share that are shown as a random token.", least=0)
    short_seq_prob: float = option(
        0.1, "The share of documents that aim for a shorter length.", least=0, most=1
    )
    dupe_factor: int = option(
        10,
        "Passes over the text, each with new pairs and masks. With --dynamic_masking: 1.",
        least=1,
    )
    num_workers: int | None = option(
        None, "Processes that write records. Default: one for each core.", least=1, free=True
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        rates = self.values(RATES)
        if not math.isclose(total := sum(rates.values()), 1):
            given = ", ".join(flag(name, rate) for name, rate in rates.items())
            raise UsageError(f"{given} add up to {total:.10g}. Give three rates that add up to 1.")
        if self.objective == "left_to_right":
            self.require_no_masks()
        if self.pack_documents and self.is_given("short_seq_prob"):
            raise UsageError(
                f"{flag('pack_documents')} fills every row. Leave out {flag('short_seq_prob')}."
            )

    def changed(self, names: tuple[str, ...]) -> list[str]:
        fields = self.__dataclass_fields__
        return [name for name in names if getattr(self, name) != fields[name].default]

    def require_no_masks(self) -> None:
        for name in self.changed(MASKING) + (["dynamic_masking"] if self.dynamic_masking else []):
            raise UsageError(
                f"{flag('objective', 'left_to_right')} masks nothing. Leave out {flag(name)}."
            )

    def require_packable(self) -> None:
        if self.pack_documents and self.next_sentence:
            raise UsageError(
                f"{flag('pack_documents')} puts many documents in a row, so there is no next "
                f"sentence to predict. Add {flag('next_sentence', False)}."
            )

    def weights(self, sources: int) -> list[float]:
        """Empty if none are given."""
        weights = self.numbers("input_weights", float, "3,1") if self.input_weights else []
        if weights and len(weights) != sources:
            raise UsageError(
                f"{flag('input_weights')} has {len(weights)} values, but {flag('input_file')} "
                f"names {sources} sources. Give one for each."
            )
        if not all(math.isfinite(w) and w > 0 and w >= sum(weights) / 1000 for w in weights):
            raise UsageError(
                f"{flag('input_weights')} must be above 0, and each a thousandth of their sum or "
                f"more, not {self.input_weights}."
            )
        return weights
