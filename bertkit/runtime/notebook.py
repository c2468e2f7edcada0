"""Formats text as HTML for a notebook. The text is always escaped."""

import html
from collections.abc import Iterable

PLAIN = 'class="tex2jax_ignore mathjax_ignore"'  # keeps '$5 or $6' from becoming a formula
FOR, AGAINST = "0, 114, 178", "213, 94, 0"  # blue and orange, which suit colour-blind readers


def paragraph(text: str) -> str:
    return f"<p {PLAIN}>{html.escape(text)}</p>"


def shaded(parts: Iterable[tuple[str, float]]) -> str:
    """Returns a paragraph in which each part of a text is shaded by its weight, from -1 to 1."""
    spans = (
        f'<span style="background: rgba({FOR if share > 0 else AGAINST}, {0.6 * abs(share):.2f})">'
        f"{html.escape(text)}</span>"
        for text, share in parts
    )
    return f'<p {PLAIN} style="white-space: pre-wrap; line-height: 1.8">{"".join(spans)}</p>'
