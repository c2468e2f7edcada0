"""What a tokenizer other than WordPiece is made of, as plain values."""

from typing import NamedTuple

import regex

# The kinds of scheme.
BYTES = "byte-level BPE"  # RoBERTa's and ModernBERT's
LETTERS = "BPE with bytes to fall back on"  # Gemma's, as mmBERT has it
UNIGRAM = "Unigram"  # SentencePiece's, as XLM-R and DeBERTa have it
WORDS = "BPE on segmented words"  # PhoBERT's

WORD_MARK = "▁"  # in Unigram and in Gemma's BPE, it begins a word
NFC = "NFC"  # Unicode's normal form, in place of a table
WORD_END, GOES_ON = "</w>", "@@"  # in PhoBERT's merges, and in its vocabulary

# Byte-level BPE spells a printable byte as Latin-1 does, and the others from U+0100 on.
_HIDDEN = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
BYTE_LETTERS = [chr(256 + _HIDDEN.index(b) if b in _HIDDEN else b) for b in range(256)]
SPACE_LETTER = BYTE_LETTERS[32]  # Ġ
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]  # Gemma's
_TO_LATIN_1 = {ord(letter): byte for byte, letter in enumerate(BYTE_LETTERS)}
# A token that begins with one of these is inside a word, unless its script has no spaces.
_INSIDE = regex.compile(r"(?![\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}])[\pL\pM\pN]")


class Scheme(NamedTuple):
    kind: str
    size: int  # of the vocabulary, without the tokens that were added to it
    merges: tuple[str, ...] = ()  # each is two symbols with a space between, the first first
    scores: tuple[float, ...] = ()  # Unigram's log-probability of each token
    charsmap: str = ""  # SentencePiece's normalization table in base64, or NFC
    prefix_space: bool = False  # byte-level BPE puts a space before each text

    def continues(self, token: str) -> bool:
        """Whether it shows that it is in the word of the token before it."""
        return self.kind != WORDS and token[:1] != SPACE_LETTER and bool(_INSIDE.match(token))

    def is_continued(self, token: str) -> bool:
        """Whether it shows that the next token is in its word."""
        return self.kind == WORDS and token.endswith(GOES_ON)

    def readable(self, token: str) -> str:
        """ĠcafÃ© or ▁café → café"""
        if self.kind == BYTES:
            spelled = token.translate(_TO_LATIN_1).encode("latin-1", "replace")
            return spelled.decode("utf-8", "replace").removeprefix(" ") or " "
        return token.removeprefix(WORD_MARK) or " "


class Template(NamedTuple):
    """BERT frames a pair as [CLS] A [SEP] B [SEP], and RoBERTa as <s> A </s></s> B </s>."""

    separators: int = 1  # between A and B
    has_segments: bool = True  # B is segment 1

    @property
    def framing(self) -> int:
        """The special tokens of a pair. A single text has 2."""
        return 2 + self.separators


ROBERTAS_TEMPLATE = Template(2, False)
