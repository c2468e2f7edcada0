"""The options of pre-training's data: the corpus, its vocabulary, and its examples."""

import dataclasses
import math
import re
from typing import Any

from ..errors import UsageError, flag
from .fields import Inherit, Options, data_option, option
from .reading import TableOptions, TextOptions

INPUT_FORMATS = ("auto", "sentences", "raw", "jsonl", "table", "parquet")
PER_SOURCE = ("input_format", "language", "text_key")
RATES = ("mask_rate", "keep_rate", "random_rate")
MASKING = ("masked_lm_prob", "do_whole_word_mask", *RATES)


@dataclasses.dataclass
class CorpusOptions(TextOptions, TableOptions):
    """How the text in --input_file is written."""

    input_format: str = data_option(
        "auto",
        "The layout of the text. sentences: one sentence per line, with blank lines between "
        "documents. raw: prose, one document per file. jsonl, table or parquet: one document per "
        "row. auto: detected. A .jsonl, .csv, .tsv, .xlsx or .parquet file is always read by its "
        "extension. Pass one value, or a comma-separated value for each source.",
        kept_on_rerun=True,
    )
    language: str = data_option(
        "en",
        "The language code for splitting prose into sentences, such as vi or zh. Give one value, "
        "or one per source.",
    )
    text_key: str = data_option(
        "text", "The JSON key or table column that has the text. Give one value, or one per source."
    )
    wikipedia: bool = data_option(
        False, "Remove the headings, lists and tables from Wikipedia articles."
    )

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
        return self.values([*PER_SOURCE, "wikipedia"]) | self.hints()

    def forms(self, sources: int, held_out: int = 0) -> list[dict[str, Any]]:
        """Returns the form of each training source, and then of each held-out source."""
        columns = [self._value_per_source(name, sources, held_out) for name in PER_SOURCE]
        rows = zip(*columns, strict=True)
        return [self.form() | dict(zip(PER_SOURCE, row, strict=True)) for row in rows]

    def _value_per_source(self, name: str, sources: int, held_out: int) -> list[str]:
        count = sources + held_out
        if name == "text_key" and count == 1:  # a column's name may contain a comma
            return [self.text_key]
        values = [value.strip() for value in getattr(self, name).split(",")]
        if len(values) == 1 or len(values) == sources == held_out:
            values *= count // len(values)
        if len(values) != count:
            of_eval_file = f" and {flag('eval_file')} {held_out}" if held_out else ""
            raise UsageError(
                f"{flag(name)} has {len(values)} values, but {flag('input_file')} names "
                f"{sources} sources{of_eval_file}. Give one value, or one for each."
            )
        return values


@dataclasses.dataclass
class VocabularyOptions(Options):
    """For learning a new vocabulary."""

    vocab_size: int = option(
        30000, "The number of tokens in a new vocabulary.", least=6, inherit=Inherit.NEVER
    )
    strip_accents: bool = option(
        False,
        "Make a new vocabulary that strips accents. Google's uncased models use this together "
        "with --do_lower_case.",
        inherit=Inherit.NEVER,
    )
    keep_underscores: bool = option(
        False,
        "Make a new vocabulary that does not split words at underscores, for word-segmented text "
        "such as con_chó của tôi.",
        inherit=Inherit.NEVER,
    )


@dataclasses.dataclass
class ObjectiveOptions(Options):
    """The ablations of §5.1. Pre-training takes their defaults from the records."""

    objective: str = option(
        "masked_lm",
        "What to predict: masked tokens, or each next token from the tokens before it.",
        choices=("masked_lm", "left_to_right"),
        required=True,
    )
    next_sentence: bool = option(
        True, "Also train next-sentence prediction (NSP). Always off for left_to_right."
    )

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

    input_weights: str | None = data_option(
        None,
        "Each source's share of the examples, such as 3,1. Default: proportional to its size.",
    )
    dynamic_masking: bool | None = option(
        None,
        "Store each example once without masks, and draw new masks at every training step. "
        "Default: true when run_pretraining.py is given text.",
    )
    pack_documents: bool = data_option(
        False,
        "Fill each sequence with whole documents, separated by [SEP]. Needs --next_sentence=false.",
    )
    trim_pairs: bool | None = option(
        None,
        "Discard the excess tokens of a pair that is too long, as Google's code does, instead of "
        "keeping them for the next pair. Default: true for records with static masks.",
        kept_on_rerun=True,
    )
    keep_repeats: bool | None = option(
        None,
        "Keep duplicate documents and paragraphs. Default: true only for Google-style records "
        "(one sentence per line, with static masks).",
        kept_on_rerun=True,
    )
    masked_lm_prob: float = option(0.15, "The fraction of the tokens to predict.", above=0, most=1)
    do_whole_word_mask: bool = option(False, "Mask all the pieces of a word together.")
    mask_rate: float = option(
        0.8, "The fraction of the predicted tokens that are replaced by [MASK].", least=0
    )
    keep_rate: float = option(
        0.1, "The fraction of the predicted tokens that are left unchanged.", least=0
    )
    random_rate: float = option(
        0.1, "The fraction of the predicted tokens that are replaced by a random token.", least=0
    )
    short_seq_prob: float = data_option(
        0.1, "The probability of making shorter sequences from a document.", least=0, most=1
    )
    dupe_factor: int = data_option(
        10,
        "The number of passes over the text, each with new pairs and masks. Default: 10, or 1 "
        "with --dynamic_masking.",
        least=1,
    )
    num_workers: int | None = option(
        None,
        "The number of processes that write records. Default: one per core.",
        least=1,
        free=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_rates_of_one()
        if self.objective == "left_to_right":
            self.require_no_masks()
        if self.pack_documents and self.is_given("short_seq_prob"):
            raise UsageError(
                f"{flag('pack_documents')} fills every row. Leave out {flag('short_seq_prob')}."
            )

    def require_rates_of_one(self) -> None:
        rates = self.values(RATES)
        if not math.isclose(total := sum(rates.values()), 1):
            given = ", ".join(flag(name, rate) for name, rate in rates.items())
            raise UsageError(f"{given} add up to {total:.10g}. Give three rates that add up to 1.")

    def changed(self, names: tuple[str, ...]) -> list[str]:
        """Returns those of the options that differ from their defaults."""
        return [name for name in names if getattr(self, name) != self.default(name)]

    def require_no_masks(self) -> None:
        unused = self.changed(MASKING)
        if self.dynamic_masking:
            unused.append("dynamic_masking")
        if unused:
            raise UsageError(
                f"{flag('objective', 'left_to_right')} masks nothing. Leave out {flag(unused[0])}."
            )

    @property
    def highest_masked_share(self) -> float:
        """The largest fraction of tokens that is masked at any step."""
        return self.masked_lm_prob

    def require_packable(self) -> None:
        if self.pack_documents and self.next_sentence:
            raise UsageError(
                f"{flag('pack_documents')} puts many documents in a row, so there is no next "
                f"sentence to predict. Add {flag('next_sentence', False)}."
            )

    def weights(self, sources: int) -> list[float]:
        """Returns each source's weight, or an empty list without --input_weights."""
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
