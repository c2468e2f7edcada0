"""Text as HTML for a notebook. It is shown as text, and never as markup."""

import html
from collections.abc import Iterable

PLAIN = 'class="tex2jax_ignore mathjax_ignore"'  # or a notebook reads $5 or $6 as a formula
FOR, AGAINST = "0, 114, 178", "213, 94, 0"  # which the colour-blind can tell apart too


def paragraph(text: str) -> str:
    return f"<p {PLAIN}>{html.escape(text)}</p>"


def shaded(parts: Iterable[tuple[str, float]]) -> str:
    """Each part of a text has a strength from -1 to 1."""
    spans = (
        f'<span style="background: rgba({FOR if share > 0 else AGAINST}, {0.6 * abs(share):.2f})">'
        f"{html.escape(text)}</span>"
        for text, share in parts
    )
    return f'<p {PLAIN} style="white-space: pre-wrap; line-height: 1.8">{"".join(spans)}</p>'
