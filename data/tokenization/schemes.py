"""Plain values that describe a tokenizer other than WordPiece."""

from typing import NamedTuple

import regex

# The kinds of scheme.
BYTES = "byte-level BPE"  # RoBERTa's and ModernBERT's
LETTERS = "BPE with bytes to fall back on"  # Gemma's, as used by mmBERT
UNIGRAM = "Unigram"  # SentencePiece's, as used by XLM-R and DeBERTa
WORDS = "BPE on segmented words"  # PhoBERT's

WORD_MARK = "▁"  # starts a word in Unigram and in Gemma's BPE
NFC = "NFC"  # as a `charsmap`: normalize to NFC instead of using a table
WORD_END, GOES_ON = "</w>", "@@"  # PhoBERT's markers: in its merges, and in its vocabulary

# Byte-level BPE writes a printable byte as in Latin-1, and maps the others to U+0100 onward.
_HIDDEN = [byte for byte in range(256) if byte == 32 or not chr(byte).isprintable()]
BYTE_LETTERS = [chr(256 + _HIDDEN.index(b) if b in _HIDDEN else b) for b in range(256)]
SPACE_LETTER = BYTE_LETTERS[32]  # Ġ
BYTE_TOKENS = [f"<0x{byte:02X}>" for byte in range(256)]  # Gemma's
_TO_LATIN_1 = {ord(letter): byte for byte, letter in enumerate(BYTE_LETTERS)}
# A token that starts with one of these continues a word. Scripts without spaces are excluded.
_INSIDE = regex.compile(r"(?![\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=SA}])[\pL\pM\pN]")


class Scheme(NamedTuple):
    kind: str
    size: int  # of the vocabulary, without added tokens
    merges: tuple[str, ...] = ()  # two symbols separated by a space, in order of rank
    scores: tuple[float, ...] = ()  # Unigram's log-probability of each token
    charsmap: str = ""  # SentencePiece's normalization table in base64, or NFC
    prefix_space: bool = False  # byte-level BPE puts a space before each text

    def continues(self, token: str) -> bool:
        """Returns whether the token continues the word of the previous token."""
        return self.kind != WORDS and token[:1] != SPACE_LETTER and bool(_INSIDE.match(token))

    def is_continued(self, token: str) -> bool:
        """Returns whether the token is marked as continued by the next token."""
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
        """The number of special tokens in a pair. A single text has 2."""
        return 2 + self.separators


ROBERTAS_TEMPLATE = Template(2, False)
